package loop

import (
	"sync"

	"github.com/fabric/fabric/internal/core"
)

// A directory is a core.Directory.
type directory struct {
	mu    sync.Mutex
	loops map[core.Token]int
}

func newDirectory() *directory { return &directory{loops: map[core.Token]int{}} }

func (d *directory) Put(session core.Token, loop int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loops[session] = loop
}

func (d *directory) Find(session core.Token) (loop int, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	loop, ok = d.loops[session]
	return loop, ok
}

func (d *directory) Delete(session core.Token) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.loops, session)
}
