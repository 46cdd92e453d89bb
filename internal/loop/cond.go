package loop

import (
	"context"
	"sync"

	"github.com/fabric/fabric/internal/core"
)

// A Cond is a mutex and a condition variable that also work in the simulator.
type Cond struct {
	sync.Mutex
	group   *Group
	member  member
	waiters waitList
}

// Init prepares c. Until Release, closing g calls closed, which is to end the waits.
func (c *Cond) Init(g *Group, closed func()) *core.Error {
	c.group = g
	return g.join(&c.member, closed)
}

// Release makes the Group forget c.
func (c *Cond) Release() { c.group.leave(&c.member) }

// Wait returns once ready reports true. The caller has locked c, and has it locked again
// on return, also when the simulator unwinds the task.
func (c *Cond) Wait(ready func() bool) {
	for !ready() {
		c.sleep()
	}
}

func (c *Cond) sleep() {
	w := c.waiters.add(c.group.host.Runtime, 0, nil)
	defer c.waiters.remove(w)
	c.Unlock()
	defer c.Lock()
	c.group.await(context.Background(), w.waiter, 0, 0)
}

// Broadcast makes every Wait look again. The caller has locked c.
func (c *Cond) Broadcast() { c.waiters.wakeAll() }
