package prototest

import (
	"bytes"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

// A File is a registered file whose calls return when the test says so. A read takes effect as
// it starts, and a write as it returns.
type File struct {
	Key   core.Key
	Bytes []byte
	Err   error // what the calls that start from now on fail with

	host    *Host
	running []*fileCall
	stalled bool
}

type fileCall struct {
	to, from []byte // of a write
	then     func()
}

// NewFile registers a file that has the given bytes.
func (h *Host) NewFile(content []byte) *File {
	f := &File{Bytes: content, host: h}
	f.Key = h.expose(core.Exposure{File: core.FileRange{Storage: f, Len: int64(len(content))}}, nil)
	h.files = append(h.files, f)
	return f
}

// startFileIO is a core.Background. It runs the slow part at once, which only leaves a call with
// a File, and so needs no goroutine.
func (h *Host) startFileIO(slow, then func()) {
	slow()
	h.started.then = then
}

func (f *File) start() *fileCall {
	f.host.started = new(fileCall)
	f.running = append(f.running, f.host.started)
	return f.host.started
}

// ReadAt implements core.Storage.
func (f *File) ReadAt(buf []byte, offset int64) (int, error) {
	f.start()
	if f.Err != nil {
		return 0, f.Err
	}
	return copy(buf, f.Bytes[min(int(offset), len(f.Bytes)):]), nil
}

// WriteAt implements core.Storage.
func (f *File) WriteAt(buf []byte, offset int64) (int, error) {
	call := f.start()
	if f.Err != nil {
		return 0, f.Err
	}
	call.to, call.from = f.Bytes[offset:], bytes.Clone(buf)
	return len(buf), nil
}

// Stall keeps calls from returning, except by Release.
func (f *File) Stall() { f.stalled = true }

// Resume ends a stall.
func (f *File) Resume() { f.stalled = false }

// Running returns how many calls have started and not returned.
func (f *File) Running() int { return len(f.running) }

// Release makes one of those return. The oldest is 0.
func (f *File) Release(i int) {
	call := f.running[i]
	f.running = slices.Delete(f.running, i, i+1)
	copy(call.to, call.from)
	call.then()
}

// poll makes the newest call return, since that order is the likelier to show a mistake.
func (f *File) poll() bool {
	if f.stalled || len(f.running) == 0 {
		return false
	}
	f.Release(len(f.running) - 1)
	return true
}
