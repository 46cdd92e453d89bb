package session

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/link"
)

// The state of a Session follows its link. Its operations are ended apart from that, by Fail,
// because a connection may first want to learn why the link was lost.
type state uint8

const (
	unlinked state = iota // operations can be posted, and wait for Start
	open
	leaving // our goodbye is due
	left    // the link has taken it
	parting // the peer has said goodbye, and our answer is due
	parted  // the link has taken that
	closed
)

// Wake implements agenda.Prober. It has s flushed before the engine is let go of.
func (s *Session) Wake() {
	if s.state != unlinked && s.state != closed {
		s.out.task.Queue(&s.env.Output)
	}
}

// flush sends what it can, and resumes input that was paused.
func (s *Session) flush() {
	in, out := &s.in, &s.out
	if in.paused && !in.mustPause() {
		// The rest is left to the poller, or a peer that pauses us again and again would
		// keep the loop to itself.
		in.read(link.Buffered)
		if s.lost != nil {
			return
		}
	}
	out.transmit()
	if out.state == dead && s.broken == nil && s.listening() && !in.hungUp {
		// The peer's last words, a goodbye perhaps, count for more than our failed write.
		s.env.Marks.Hit(mark.DrainAfterFailedWrite)
		in.read(link.Drain)
		if s.lost == nil && !in.paused {
			s.abort(out.err)
		}
	}
	if in.paused && (in.hungUp || out.state == dead) {
		in.hungUp = true
		out.stop(s.hangUpCause())
		s.stopSending(out.err)
	}
	switch {
	case s.state == closed:
	case s.broken != nil:
		s.lose(s.broken)
	case s.state >= parting && s.saidGoodbye():
		s.close()
	case s.state >= leaving && s.saidGoodbye() && in.paused && in.hungUp && !s.native():
		s.lose(ErrShutdown)
	default:
		s.lose(s.link.Watch(s.env.Hot.Interest(s, s.interest()), s))
	}
}

// listening reports whether s takes input.
func (s *Session) listening() bool { return s.state < parting && !s.in.paused }

// interest returns the events that s waits for.
func (s *Session) interest() (events core.Events) {
	switch {
	case s.state >= parting:
	case !s.in.paused:
		events = core.Readable
	case s.in.hungUp:
		return 0 // the link would be ready for ever
	default:
		events = core.PeerClosed
	}
	if s.out.state == blocked {
		events |= core.Writable
	}
	return events
}

// hangUpCause says why nothing more can be sent to a peer that has closed behind its unread input.
func (s *Session) hangUpCause() *core.Error {
	if s.native() {
		return core.EOF // a Go peer stays until its goodbye is answered
	}
	return ErrShutdown
}

// ErrShutdown is what a Session is lost with when the peer says goodbye.
var ErrShutdown = &core.Error{Code: core.Shutdown}

// Leave says goodbye once the replies that are due have gone. Nothing follows it.
func (s *Session) Leave() {
	if s.state == open {
		s.state = leaving
		s.Wake()
	}
}

// saidGoodbye reports whether our goodbye has gone, or never will.
func (s *Session) saidGoodbye() bool {
	return s.out.state == dead || (s.state == left || s.state == parted) && s.out.state == flowing
}

// abort has the link dropped at the next flush. It is safe in the middle of anything.
func (s *Session) abort(err *core.Error) {
	s.broken = cmp.Or(s.broken, err)
	s.Wake()
}

// lose gives up the link because of err, unless that is nil, and tells the connection.
func (s *Session) lose(err *core.Error) {
	if err == nil || s.state == closed {
		return
	}
	if s.lost == nil {
		s.lost = err
		s.peer.Changed.Queue(&s.env.Due)
	}
	if err != ErrShutdown || !s.native() || s.saidGoodbye() {
		s.close()
		return
	}
	s.env.Marks.Hit(mark.GoodbyeAnswered)
	if s.state == left {
		s.state = parted
	} else {
		s.state = parting
	}
	s.closer.Run = s.close
	s.closer.Queue(&s.env.Open)
	s.Wake()
}

// Lost returns why the link has ended by itself, or nil. The connection must then call Fail.
func (s *Session) Lost() *core.Error { return s.lost }

func (s *Session) close() {
	s.state = closed
	s.link.Close()
	s.out.stop(core.EOF)
	s.out.task.Cancel()
	s.closer.Cancel()
	s.env.linked--
	s.env.Clock.Stop(&s.live.timer)
	s.env.Hot.Forget(s)
}
