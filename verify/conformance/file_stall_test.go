//go:build linux

package conformance

import (
	"context"
	"testing"

	"github.com/fabric/fabric"
)

// A stalledFile returns from no call until resume is closed.
type stalledFile struct{ entered, resume chan struct{} }

func newStalledFile() *stalledFile {
	return &stalledFile{entered: make(chan struct{}, 1), resume: make(chan struct{})}
}

func (f *stalledFile) ReadAt(b []byte, _ int64) (int, error) {
	select {
	case f.entered <- struct{}{}:
	default:
	}
	<-f.resume
	return len(b), nil
}

func (f *stalledFile) WriteAt(b []byte, at int64) (int, error) { return f.ReadAt(b, at) }

// giveUpOn starts a long read of a file that stalls. It cancels that once a short read of a
// healthy file, which has come after it, has succeeded.
func giveUpOn(t *testing.T, c *fabric.Conn, stalled, healthy *fabric.Region) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := start(func() error { return c.Read(ctx, stalled.Key(), 0, make([]byte, 8<<20)) })
	for n := range 4 {
		check(t, c.Read(testContext(t), healthy.Key(), 0, make([]byte, n+1)))
	}
	cancel()
	wantErr(t, <-done, context.Canceled)
}

func TestStalledFileHoldsUpNoOtherFile(t *testing.T) {
	for _, chunk := range []int{0, 1 << 20} {
		file := newStalledFile()
		defer close(file.resume)
		server, clients := open(t, fabric.Config{Loops: 1, ChunkSize: chunk}), open(t, fabric.Config{})
		stalled := must(server.RegisterFile(file, 64<<20, readAndWrite))
		healthy := must(server.RegisterFile(tempFile(t, make([]byte, 16)), 16, readAndWrite))
		for range 80 {
			c, _ := join(t, sideOn(clients), sideOn(server))
			giveUpOn(t, c.Conn, stalled, healthy)
			check(t, c.Read(testContext(t), healthy.Key(), 0, make([]byte, 16)))
			c.Close()
		}
		<-file.entered
		check(t, healthy.Close())
	}
}
