//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	ringBytes   = 512 << 10 // as in the library
	ringPiece   = 64 << 10
	ringControl = 4096
	cacheLine   = 64
)

// A bareRing carries pieces of one size through shared memory, with no framing, matching, credit or
// sleeping, and so shows what the caches alone cost. Each slot starts with its number, which is stored last.
type bareRing struct {
	memory       []byte
	stride       int
	slots        uint64
	count, known uint64 // slots that this side has passed, and that the reader was last seen to have
}

func newBareRing(memory []byte, piece int) *bareRing {
	stride := (8 + piece + cacheLine - 1) / cacheLine * cacheLine
	return &bareRing{memory: memory, stride: stride, slots: uint64((len(memory) - ringControl) / stride)}
}

func wordAt(b []byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&b[0])) }

func (r *bareRing) next() []byte {
	slot := r.memory[ringControl+int(r.count%r.slots)*r.stride:][:r.stride]
	r.count++
	return slot
}

func (r *bareRing) send(buf []byte) error {
	for len(buf) > 0 {
		for r.count-r.known == r.slots {
			r.known = wordAt(r.memory).Load()
		}
		slot := r.next()
		buf = buf[copy(slot[8:], buf[:min(len(buf), ringPiece)]):]
		wordAt(slot).Store(r.count)
	}
	return nil
}

func (r *bareRing) receive(buf []byte) error {
	for len(buf) > 0 {
		slot := r.next()
		for wordAt(slot).Load() != r.count { //nolint:revive // it spins
		}
		buf = buf[copy(buf[:min(len(buf), ringPiece)], slot[8:]):]
		if r.count-r.known >= r.slots/8 {
			r.known = r.count
			wordAt(r.memory).Store(r.count)
		}
	}
	return nil
}

// onBareRing plays pingpong, or else sends one way. The server closes such a round with one byte.
func (g *game) onBareRing() (round, error) {
	const each = ringControl + ringBytes + ringControl
	memory, err := g.shareMemory(2 * each)
	if err != nil {
		return nil, err
	}
	piece := min(len(g.buf), ringPiece)
	out, in := newBareRing(memory[:each], piece), newBareRing(memory[each:], piece)
	move, finish := out.send, in.receive
	if g.serving {
		out, in = in, out
		move, finish = in.receive, out.send
	}
	if g.work == pingpong {
		received := bytes.Clone(g.buf)
		return func(n int) error {
			return g.rally(n, func() error { return out.send(g.buf) }, func() error { return in.receive(received) })
		}, nil
	}
	return func(n int) (err error) {
		for ; n > 0 && err == nil; n-- {
			err = move(g.buf)
		}
		return errors.Join(err, finish(g.buf[:1]))
	}, nil
}

// shareMemory maps a file that the server makes, and that the client removes.
func (g *game) shareMemory(size int) ([]byte, error) {
	name, flags := "/dev/shm/fabric-compare-"+g.addr, os.O_RDWR
	if g.serving {
		flags |= os.O_CREATE | os.O_EXCL
	}
	file, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if g.serving {
		err = file.Truncate(int64(size))
		ready()
	} else {
		err = os.Remove(name)
	}
	if err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}
