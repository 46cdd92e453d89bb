package proto

import (
	"math"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/stream"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// A session ticks ten times in a PeerTimeout, so that a peer can pause for most of
	// one. In a crowd that costs too much, and it takes only every fourth.
	ticks       = 10
	crowdStride = 4
	// deadRetries is how many of TCP's own retries a dead host has not answered.
	deadRetries = 2
)

// A session is a data machine on a socket, and the watch on the peer's life.
type session struct {
	engine  *engine
	conn    *conn
	machine *data.Machine
	link    *stream.Link
	socket  core.Stream
	nic     rdma.Movable // the socket, if that is a queue pair
	flusher task
	closer  task
	timer   timer.Timer
	closed  bool
	parting bool // the conn has let go of it, and it only has to answer a goodbye

	heartbeats   bool
	keptAlive    bool          // without them, the kernel probes
	pace         time.Duration // the shorter of the two peers' timeouts
	heard, spoke core.Time
	ticked       core.Time
	stuck        time.Duration
}

func newSession(c *conn, machine *data.Machine, made *cm.Established) *session {
	e := c.engine
	now := e.clock.Now
	s := &session{
		engine: e, conn: c, machine: machine, socket: rdma.Unwrap(made.Socket),
		heartbeats: made.Version > 0, pace: e.cfg.PeerTimeout, heard: now, spoke: now, ticked: now,
	}
	limits := data.Limits{Eager: math.MaxInt, Chunk: math.MaxInt, Requests: e.cfg.MaxRequests, Tags: c.member != nil}
	hello := &made.Hello
	if s.heartbeats {
		s.pace = min(s.pace, time.Duration(hello.Timeout))
		limits = data.Limits{
			Eager: int(min(uint64(e.cfg.EagerLimit), hello.Eager)), Chunk: e.cfg.ChunkSize,
			Requests: int(min(uint64(e.cfg.MaxRequests), hello.Requests)),
			Credit:   int(hello.Credit), Incarnation: hello.Incarnation,
			Offers: data.MaxAwaited, Tags: true, Atomics: true, Refusals: true,
		}
	} else {
		s.keptAlive = s.socket.KeepAlive(e.cfg.PeerTimeout)
		if rdm, _ := wire.ParseRDM(made.Data); c.member != nil && rdm.AllowsOffers(c.member.dialed) {
			limits.Offers = wire.MaxRDMOffers
		}
	}
	s.nic, _ = s.socket.(rdma.Movable)
	limits.NIC, _ = s.socket.(data.NIC)
	if made.Bare {
		limits.Longest, limits.Tags, limits.NoData = e.cfg.MaxBareMessage, false, rdma.OnIWARP(s.socket)
	}
	dialect := wire.LibfabricTCP
	if s.heartbeats {
		dialect = wire.Native
	}
	s.flusher.run, s.timer.Fire = s.flush, s.handleTimeout
	s.link = stream.New(&e.streams, s.socket, wire.Codec{Dialect: dialect, BigEndian: made.BigEndian}, machine, s.wake)
	s.link.Conn, s.link.ID = c.ID(), made.Link
	machine.Start(s.link, limits)
	s.wake()
	s.schedule()
	return s
}

func (s *session) wake() {
	if !s.closed {
		s.flusher.queue(&s.engine.dirty)
	}
}

// HandleReady implements core.Handler.
func (s *session) HandleReady(events core.Events) { s.check(s.link.HandleReady(events)) }

func (s *session) probe() bool {
	err := s.link.HandleReady(core.Readable)
	heard := s.link.Heard
	s.check(err)
	return heard
}

func (s *session) flush() {
	s.check(s.link.Flush())
	if s.closed {
		return
	}
	switch {
	case s.parting && s.link.Left():
		s.close()
	case s.conn.leaving && s.link.Left() && s.link.HungUp() && !s.heartbeats:
		s.check(data.ErrShutdown)
	default:
		s.check(s.socket.Watch(s.engine.hot.interest(s, s.link.Interest()), s))
	}
}

// check follows every use of the link.
func (s *session) check(err *core.Error) {
	e := s.engine
	if s.link.Heard {
		lagged := s.lagging()
		s.heard, s.link.Heard = e.clock.Now, false
		if lagged {
			s.schedule()
		}
		e.hot.heat(s)
	}
	if s.link.Spoke {
		s.spoke, s.link.Spoke = e.clock.Now, false
		e.hot.heat(s)
	}
	switch {
	case err == nil:
		return
	case s.parting:
		s.close()
		return
	case err == data.ErrShutdown && s.heartbeats && !s.link.Left():
		e.cfg.Marks.Hit(mark.GoodbyeAnswered)
		s.parting, s.closer.run = true, s.close
		s.closer.queue(&e.open)
		if channel, ok := s.socket.(*rdma.Channel); ok {
			channel.Part()
		}
		s.link.Deafen()
		s.machine.Leave()
	default:
		s.close()
	}
	s.conn.lost(s, err)
}

// close lets go of the socket. The conn fails the machine.
func (s *session) close() {
	s.closed = true
	s.link.Close()
	s.flusher.cancel()
	s.closer.cancel()
	s.engine.clock.Stop(&s.timer)
	s.engine.hot.cool(s)
}

func (s *session) period() time.Duration {
	period := s.pace / ticks
	if s.lagging() {
		period = s.engine.cfg.PeerTimeout / ticks
	}
	if s.engine.data.Crowded() {
		return period * crowdStride
	}
	return period
}

// lagging reports whether the peer has asked for a faster pace than ours and does not
// keep it. It then loses its claim, or silence alone could keep us busy.
func (s *session) lagging() bool {
	return s.pace < s.engine.cfg.PeerTimeout && s.engine.clock.Now.Sub(s.heard) > s.pace
}

// quiet returns how long s may have been silent at a tick without a heartbeat.
func (s *session) quiet() time.Duration {
	if s.machine.Paced() {
		return s.period()*crowdStride + s.period()/2 // the peer's own is overdue
	}
	return s.period() / 2
}

// schedule aligns the ticks of all sessions, so that they share one wake-up.
func (s *session) schedule() {
	e, period := s.engine, core.Time(s.period())
	next := (e.clock.Now - e.clock.Now%period).Add(time.Duration(period))
	if s.heartbeats {
		next = min(next, s.heard.Add(e.cfg.PeerTimeout))
	}
	e.clock.Set(&s.timer, next)
}

func (s *session) handleTimeout() {
	e := s.engine
	if s.heartbeats && s.link.Paused() && !s.link.HungUp() {
		// The peer's heartbeats wait in the socket, behind writes to a slow file. Its kernel
		// acknowledges ours, which has to do for now.
		s.heard = max(s.heard, e.clock.Now.Add(-s.socket.Silence().For))
	}
	if s.heartbeats && e.clock.Now.Sub(s.heard) >= e.cfg.PeerTimeout {
		s.HandleReady(core.Readable) // the silence may be our own
	}
	if !s.closed {
		s.check(s.tick())
	}
	if !s.closed {
		s.schedule()
	}
}

// tick returns an error if the peer is dead or stuck.
func (s *session) tick() *core.Error {
	now, timeout, period := s.engine.clock.Now, s.engine.cfg.PeerTimeout, s.period()
	if s.heartbeats && now.Sub(s.heard) >= timeout {
		s.engine.cfg.Marks.Hit(mark.PeerSilent)
		return core.Errorf(core.Unreachable, "nothing heard for %v, the PeerTimeout", timeout)
	}
	if s.parting {
		return nil
	}
	s.machine.Age(period, timeout)
	stuck := s.machine.Tick(s.link.Blocked() && s.spoke < s.ticked)
	if !s.heartbeats {
		// A libfabric peer moves data only when its program does, so it is never stuck.
		stuck = s.link.Left() && s.conn.leaving
		s.keptAlive = s.keptAlive || s.socket.KeepAlive(timeout)
		if silence := s.socket.Silence(); silence.For >= timeout-period && silence.Retries >= deadRetries {
			s.engine.cfg.Marks.Hit(mark.PlainPeerDead)
			return core.Errorf(core.Unreachable, "its host has not answered for %v, the PeerTimeout", timeout)
		}
	} else if now.Sub(s.spoke) >= s.quiet() {
		s.machine.Heartbeat()
	}
	// Count ticks, not time, so that a pause of our own is not held against the peer.
	s.stuck += min(now.Sub(s.ticked), period)
	if !stuck {
		s.stuck = 0
	}
	s.ticked = now
	if s.stuck > timeout {
		s.engine.cfg.Marks.Hit(mark.PeerStuck)
		return core.Errorf(core.Unreachable, "it is there, but has made no progress for %v, the PeerTimeout", timeout)
	}
	return nil
}

func (s *session) waiting() string {
	switch reason := s.machine.Waiting(); {
	case reason != "":
		return reason
	case s.link.Blocked():
		return "output waits for room in the socket"
	case s.conn.leaving:
		return "a shutdown waits for the peer"
	}
	return ""
}
