package rdma

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
)

const (
	// A dialer nudges up to maxNudges times, at intervals that double.
	firstNudge = 10 * time.Millisecond
	maxNudges  = 10
	// maxSinks bounds the reads of a connection whose buffers are registered.
	maxSinks = 32
)

// nudge probes until the peer has been heard. Soft-iWARP overlooks what arrives while it
// is still accepting, until something more arrives.
func (l *base) nudge() {
	if l.nudges > 0 && l.err == nil && !l.closed {
		l.pump()
		if l.nudged <= l.done { // so that they take one place in the queue
			l.probe()
			l.nudged = l.posted
		}
		l.nudges = max(l.nudges-1, 0)
		l.awaitNudge()
		l.notify()
	}
}

func (l *base) awaitNudge() {
	if l.nudges > 0 && !l.nudgeTimer.Running() {
		l.env.Clock.Set(&l.nudgeTimer, l.env.Clock.Now.Add(firstNudge<<(maxNudges-l.nudges)))
	}
}

// sendEmptyRead is send for a read of nothing, on iWARP. That has one segment, though
// empty: with none, Soft-iWARP takes the length from an earlier request.
func (l *base) sendEmptyRead() *core.SendWork {
	work := l.send(core.VerbRead, l.memory[:1], l.key)
	work.Segments[0].Buf = l.memory[:0]
	return work
}

// confirm follows the last piece of a write, which completes when it has been sent. A read
// cannot overtake it. That reads a byte, since Soft-iWARP answers an empty one wrongly
// while it is sending.
func (c *Channel) confirm(t *link.Transfer, write *core.SendWork) {
	t.Unconfirmed = !t.Readable
	if t.Readable {
		write.Flags &^= core.SendSignaled
		read := c.send(core.VerbRead, c.word(c.posted + 1)[:1], c.key)
		read.RemoteAddr, read.RemoteKey = t.Addr-1, t.RemoteKey
		c.track(read, t, 0)
	}
}

// A sink stands between a read on iWARP and its owner. There the peer answers a read by
// writing, with a key that we show it. So that key covers one buffer, for one read.
type sink struct {
	c                 *Channel
	owner             link.Owner
	mr                core.MR
	registering, over bool
}

// startSinks gives the reads that wait their turn.
func (c *Channel) startSinks() {
	for c.sinks < maxSinks && c.sinkless.Len() > 0 {
		c.startSink(c.sinkless.Pop())
	}
}

func (c *Channel) startSink(t *link.Transfer) {
	s := &sink{c: c, owner: t.Owner, registering: true}
	t.Owner = s
	c.sinks++
	c.registering++
	c.Register(t.Local, core.MayWrite, func(mr core.MR) {
		c.registering--
		s.mr, s.registering = mr, false
		t.Declined = mr == nil
		if t.Declined || s.over || c.closed {
			s.over = true
			s.release()
			return
		}
		t.LocalKey = mr.LocalKey()
		c.enqueue(t)
	})
}

// HandleTransferred implements link.Owner.
func (s *sink) HandleTransferred() {
	if s.over {
		return // a Stop has crossed the release
	}
	s.over = true
	if !s.registering {
		s.release()
	}
}

func (s *sink) release() {
	if s.mr == nil {
		s.released()
	} else {
		s.c.Deregister(s.mr, s.released)
	}
}

func (s *sink) released() {
	s.c.sinks--
	s.owner.HandleTransferred()
	s.c.startSinks()
}
