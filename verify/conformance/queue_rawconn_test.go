//go:build linux

package conformance

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

func TestCollectingInsideRawConnRead(t *testing.T) {
	f := must(fabric.Open(over.secure(fabric.Config{}))) // closed only on success, since a deadlock would hang that too
	client, server := join(t, newSide(t, fabric.Config{}), sideOn(f))
	raw, ctx := must(server.queue.SyscallConn()), testContext(t)
	for id := range uint64(10) {
		server.post(t, fabric.Op{Kind: fabric.Recv, ID: id})
		done := make([]fabric.Completion, 1)
		read := start(func() error {
			return raw.Read(func(uintptr) bool { return must(server.queue.Wait(ctx, done, 0)) > 0 })
		})
		check(t, client.Send(ctx, nil))
		select {
		case err := <-read:
			check(t, errors.Join(err, done[0].Err))
			wantEqual(t, "ID", done[0].ID, id)
		case <-ctx.Done():
			t.Fatal("deadlock inside RawConn.Read")
		}
	}
	check(t, f.Close())
}

func TestQueueCloseWakesAPollInsideRawConnControl(t *testing.T) {
	q := newSide(t, fabric.Config{}).queue
	var closed <-chan error
	check(t, must(q.SyscallConn()).Control(func(fd uintptr) {
		closed = start(q.Close)
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		var err error = unix.EINTR
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(fds, int(patience.Milliseconds()))
		}
		check(t, err)
		wantEqual(t, "woken by Close", fds[0].Revents != 0, true)
	}))
	check(t, <-closed)
}
