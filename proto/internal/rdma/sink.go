package rdma

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/data"
)

// A sink stands between a read on iWARP and its owner. There the peer answers a read by
// writing, with a key that we show it. So that key covers one buffer, for one read.
type sink struct {
	c                 *Channel
	owner             data.Owner
	mr                core.MR
	registering, over bool
}

func (c *Channel) startSink(t *data.Transfer) {
	s := &sink{c: c, owner: t.Owner, registering: true}
	t.Owner = s
	c.sinks++
	c.Register(t.Local, core.MayWrite, func(mr core.MR) {
		c.sinks--
		s.mr, s.registering = mr, false
		if t.Declined = mr == nil; t.Declined || s.over || c.closed {
			s.over = true
			s.release()
			return
		}
		t.LocalKey = mr.LocalKey()
		c.enqueue(t)
	})
}

// Transferred implements data.Owner.
func (s *sink) Transferred() {
	if s.over {
		return // a Stop has crossed the release
	}
	if s.over = true; !s.registering {
		s.release()
	}
}

func (s *sink) release() {
	if s.mr == nil {
		s.owner.Transferred()
	} else {
		s.c.Deregister(s.mr, s.owner.Transferred)
	}
}
