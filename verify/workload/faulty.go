package workload

import (
	"slices"
	"sync"

	"github.com/fabric/fabric"
)

// inaccessible is address space that faults at any access, and takes no memory.
var inaccessible = sync.OnceValue(func() []byte {
	memory, err := reserve(2 * maxSize)
	if err != nil {
		panic(err) // the process is out of address space
	}
	return memory
})

// Noise returns n bytes that depend on id. They must not be changed.
func Noise(id uint64, n int) []byte { return noise(id, n) }

// Inaccessible returns n bytes that fault at any access.
func Inaccessible(n int) []byte { return inaccessible()[:n] }

// spoilBuffer makes the last piece of a Faulty step's buffer inaccessible. The checks go on
// looking at the piece that it replaces, so bytes that are said to have passed through it
// show up as wrong.
func (o *op) spoilBuffer() {
	last := &o.request.Buf
	if n := len(o.request.Bufs); n > 0 {
		last = &o.request.Bufs[n-1]
	}
	o.Faulty = o.Faulty && len(*last) > 0 && o.end.node.run.env.Simulated()
	if o.Faulty {
		*last = Inaccessible(len(*last))
	}
}

// metFault reports whether o's own buffer, or that of a possible partner, is faulty.
func (o *op) metFault() bool {
	peer := o.end.peer
	return o.Faulty || peer != nil && slices.ContainsFunc(peer.ops, func(p *op) bool {
		partner := o.Kind == fabric.Recv && o.takes(p) || p.Kind == fabric.Recv && p.takes(o)
		return partner && p.Faulty && p.began.before(o.ended)
	})
}
