package verbs

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/fabric/fabric/internal/core"
)

const (
	// firstHubDepth is the least depth of a shared completion queue. It doubles as pairs join.
	firstHubDepth = 1 << 11
	// maxSharedReceives bounds a shared receive queue.
	maxSharedReceives = 1 << 12
)

// completions is a completion queue with its channel.
type completions struct {
	channel core.CQChannel
	cq      core.CQ
	events  watch
	handler core.Handler
	err     *core.Error // the first failure, after which the queues are in an unknown state
}

// open is slow. Loops take the device's interrupts in turn.
func (c *completions) open(d *device, loop, depth int) *core.Error {
	channel, errno := d.nic.NewCQChannel()
	if errno != 0 {
		return d.stack.failure("create a completion channel", errno)
	}
	cq, errno := d.nic.NewCQ(depth, channel, loop%max(d.info.Vectors, 1))
	if errno != 0 {
		channel.Close()
		return d.stack.failure("create a completion queue", errno)
	}
	c.channel, c.cq = channel, cq
	return nil
}

// close is slow.
func (c *completions) close() {
	if c.cq != nil {
		c.cq.Close()
		c.channel.Close()
		c.cq, c.channel = nil, nil
	}
}

func (c *completions) noteFailure(verb string, errno core.Errno) *core.Error {
	if errno != 0 {
		c.err = cmp.Or(c.err, failure(verb, errno))
	}
	return c.err
}

func (c *completions) Poll(into []core.WorkCompletion) (int, *core.Error) {
	if c.cq == nil {
		return 0, c.err
	}
	n, errno := c.cq.Poll(into)
	if n > 0 {
		return n, nil
	}
	return 0, c.noteFailure("poll for completions", errno)
}

func (c *completions) Arm() { c.noteFailure("arm a completion queue", c.cq.Arm()) }

// handleEvent takes one event, since the queue is armed only when none is due.
func (c *completions) handleEvent() {
	if errno := c.channel.NextEvent(); errno != 0 && errno != core.EAGAIN && errno != core.EINTR {
		c.noteFailure("take an event", errno)
		c.events.stop() // a broken channel is ready for ever
	}
	c.handler.HandleReady(core.Readable)
}

// A hub is a core.SharedQueues. A loop has one on each device, and opens another only when the
// device will not let that grow.
type hub struct {
	completions
	device  *device
	driver  *driver
	retired atomic.Bool // it has failed or lost too many receives, and takes no more pairs

	// Under device.setup.
	srq              core.SRQ
	mrs              []core.MR
	pairs, receivers int
	depth, needed    int // of the completion queue
	fixed            bool
}

func (d *device) recvDepth() int { return min(d.info.MaxSRQDepth, maxSharedReceives) }

func (h *hub) RecvDepth() int { return h.device.recvDepth() }

// workOf returns how many completions a pair can have waiting. A failure completes even the sends that did not ask for that.
func workOf(sharedReceives bool, ownWork int) int {
	if sharedReceives {
		return core.DeepSendDepth
	}
	return ownWork
}

// joinHub returns a hub that has room for one more pair, and whether that gets shared receives.
// It returns nil if the pair must have a completion queue of its own. It is slow.
func (d *device) joinHub(on *driver, receives bool, ownWork int) (*hub, bool) {
	d.setup.Lock()
	defer d.setup.Unlock()
	receives = receives && d.sharesReceives()
	depth := firstHubDepth
	if receives {
		depth = max(depth, 2*d.recvDepth())
	}
	for _, h := range slices.Backward(d.hubs) {
		if h.driver == on && !h.retired.Load() {
			if joined, shares := h.join(receives, ownWork); joined {
				return h, shares
			}
			if h.fixed { // and not merely short of shared receives
				depth = max(depth, 2*h.depth) // so that there are few
			}
		}
	}
	h := &hub{device: d, driver: on, depth: min(depth, d.info.MaxCQDepth)}
	if h.depth < firstHubDepth || h.open(d, on.Index, h.depth) != nil {
		return nil, false
	}
	joined, shares := h.join(receives, ownWork)
	if !joined {
		h.close()
		return nil, false
	}
	d.hubs = append(d.hubs, h)
	return h, shares
}

func (h *hub) join(receives bool, ownWork int) (joined, shares bool) {
	more := workOf(receives, ownWork)
	if receives && h.srq == nil {
		more = max(more+h.RecvDepth(), ownWork) // it may not be made
	}
	if receives && 2*(h.receivers+1) > h.RecvDepth() || !h.makeRoom(h.needed+more) {
		return false, false
	}
	if receives && h.srq == nil {
		srq, errno := h.device.domain.NewSRQ(h.RecvDepth())
		receives = errno == 0
		if receives {
			h.srq, h.needed = srq, h.needed+h.RecvDepth()
		}
	}
	h.pairs, h.receivers, h.needed = h.pairs+1, h.receivers+oneIf(receives), h.needed+workOf(receives, ownWork)
	return true, receives
}

func (h *hub) makeRoom(needed int) bool {
	if needed <= h.depth {
		return true
	}
	depth := min(max(2*h.depth, needed), h.device.info.MaxCQDepth)
	h.fixed = h.fixed || depth < needed || h.cq.Resize(depth) != 0
	if !h.fixed {
		h.depth = depth
	}
	return !h.fixed
}

// leave is called when a pair has been destroyed, and closes h after the last. It is slow.
func (h *hub) leave(receives bool, ownWork int) {
	d := h.device
	d.setup.Lock()
	defer d.setup.Unlock()
	h.pairs, h.receivers, h.needed = h.pairs-1, h.receivers-oneIf(receives), h.needed-workOf(receives, ownWork)
	if h.pairs > 0 {
		return
	}
	d.hubs = slices.DeleteFunc(d.hubs, func(other *hub) bool { return other == h })
	if h.srq != nil {
		h.srq.Close()
	}
	for _, mr := range h.mrs {
		mr.Close()
	}
	h.close()
}

func (h *hub) Register(memory []byte, done func(core.MR, *core.Error)) {
	var mr core.MR
	d, err := h.device, errPairClosed
	h.driver.Background(func() {
		d.setup.Lock()
		defer d.setup.Unlock()
		if h.pairs == 0 {
			return
		}
		var errno core.Errno
		if mr, errno = d.register(d.domain, memory, core.LocalWrite); errno == 0 {
			h.mrs = append(h.mrs, mr)
		}
		err = d.stack.failure("register memory", errno)
	}, func() { done(mr, err) })
}

func (h *hub) Poll(into []core.WorkCompletion) (int, *core.Error) {
	n, err := h.completions.Poll(into)
	if err != nil {
		h.retired.Store(true)
	}
	return n, err
}

func (h *hub) PostRecv(work []core.RecvWork) *core.Error {
	_, errno := h.srq.PostRecv(work)
	return h.noteFailure("post a receive", errno)
}

func (h *hub) Watch(handler core.Handler) *core.Error {
	if handler == nil {
		h.events.stop()
		return nil
	}
	h.handler = handler
	return h.events.start(h.driver, h.channel.FD(), h.handleEvent)
}

func (h *hub) Retire() { h.retired.Store(true) }

func (h *hub) Handler() core.Handler { return h.handler }
