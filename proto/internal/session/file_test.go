package session_test

import (
	"syscall"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
)

// A disk that stands still for many timeouts costs nothing but time, and that only to those who use it.
func TestStalledFileHoldsUpOnlyItsUsers(t *testing.T) {
	const size = 6 << 20 // more than a session buffers
	forKinds(t, accesses, func(t *testing.T, kind core.Kind) {
		a, b := prototest.Pair(t, config{})
		other, bystander := b.Connect(b.NewHost(config{}))
		content, buf := noise(size), make([]byte, size)
		if kind == core.Write {
			content, buf = buf, content
		}
		file := b.NewFile(content)
		file.Stall()
		op := a.Do(spec{Kind: kind, Key: file.Key}, buf)
		a.Sleep(3 * peerTimeout)
		op.Waits()
		other.Works(bystander)
		if kind == core.Read {
			a.Works(b)
		}
		file.Resume()
		op.Holds(noise(size))
		wantBytes(t, "the file", file.Bytes, op.Bytes)
		a.Works(b)
	})
}

// Reads of the stalled files have taken all of the session's buffers.
func TestStalledFilesHoldUpNoOtherFile(t *testing.T) {
	const files, reads, callsPerFile = 5, 20, 8
	a, b := prototest.Pair(t, config{})
	var stalled []*prototest.File
	var waiting []*prototest.Op
	for range files {
		file := b.NewFile(hello)
		file.Stall()
		stalled = append(stalled, file)
		for range reads {
			waiting = append(waiting, a.Read(file.Key, len(hello)).Waits())
		}
		wantCount(t, "calls on one file", file.Running(), 1, callsPerFile)
	}
	wantCount(t, "calls on the file that found no buffers", stalled[files-1].Running(), 1, 1)
	sound := b.NewFile(make([]byte, bulk))
	a.Write(sound.Key, noise(bulk)).Succeeds()
	a.Read(sound.Key, bulk).Holds(noise(bulk))
	for _, file := range stalled {
		file.Resume()
	}
	for _, read := range waiting {
		read.Holds(hello)
	}
}

func TestPeerThatWaitsForAFileGetsItWhenAnotherHasGone(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	_, second := b.Connect(b.NewHost(config{}))
	file := b.NewFile(noise(8))
	file.Stall()
	for range 20 {
		a.Read(file.Key, 8).Waits()
	}
	read, write := second.Read(file.Key, 8).Waits(), second.Write(file.Key, noise(8)).Waits()
	a.Abort()
	b.EndsWithin(0, core.Reset)
	file.Resume()
	read.Holds(noise(8))
	write.Succeeds()
}

func TestDeadPeerIsNoticedBehindAStalledFile(t *testing.T) {
	const size = 6 << 20
	a, b := prototest.Pair(t, config{})
	file := b.NewFile(make([]byte, size))
	file.Stall()
	a.Write(file.Key, make([]byte, size))
	a.Sleep(peerTimeout)
	b.Lives()
	a.Partition()
	b.EndsWithin(peerTimeout, core.Unreachable)
}

// A write that has timed out on a slow disk must not land on top of the one that replaces it.
func TestAbandonedFileWriteDoesNotOvertakeTheNext(t *testing.T) {
	for _, size := range []int{3, 100 << 10} { // only the longer is aborted
		a, b := prototest.Pair(t, config{})
		file := b.NewFile(make([]byte, size))
		file.Stall()
		a.Write(file.Key, poisoned(size)).Waits().Cancel()
		next := a.Write(file.Key, noise(size)).Waits()
		wantCount(t, "calls on the same bytes", file.Running(), 1, 1)
		file.Resume()
		next.Succeeds()
		wantBytes(t, "the file", file.Bytes, noise(size))
	}
}

func TestWithdrawnFileIsReachableUntilItsCallReturns(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	file := b.NewFile(make([]byte, 8))
	file.Stall()
	write := a.Write(file.Key, noise(8)).Waits()
	b.Withdraw(file.Key)
	write.Fails(core.BadKey)
	during := b.Env.Reachable(file.Key.ID, 0, false)
	file.Release(0)
	if after := b.Env.Reachable(file.Key.ID, 0, false); !during || after {
		t.Fatalf("reachable during the call: %t, and after it: %t", during, after)
	}
}

func TestFailingFileFailsOnlyItsOperation(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	file := b.NewFile(noise(bulk))
	for err, want := range map[error]core.Errno{syscall.ENOSPC: core.ENOSPC, syscall.EIO: core.EIO} {
		file.Err = err
		if got := a.Write(file.Key, noise(bulk)).Fails(core.File).Err.Errno; got != want {
			t.Errorf("%v became %s", err, got.Name())
		}
	}
	file.Err, file.Bytes = nil, file.Bytes[:bulk/2]
	a.Read(file.Key, bulk).Fails(core.File)
	a.Read(file.Key, bulk/2).Holds(file.Bytes)
}
