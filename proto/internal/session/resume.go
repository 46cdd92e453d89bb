package session

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// acceptorsPatience is the share of PeerTimeout for which the accepting side waits after its
// link has ended. A dialer that lives has seen that end too, and is back within a few round trips.
const acceptorsPatience = 5

// The dialer tries to replace a worn link between these ticks. They lie well within the time for which the accepting
// side also counts the link as worn, so that it does not take the link's end for a reset.
const firstRenewalTick, lastRenewalTick = 2, 6

type linkPhase uint8

const (
	attached linkPhase = iota
	detached           // there is no link
	draining           // there is a new link, but the old link's NIC may still touch memory
	greeted            // we have told the peer our position
	rewound            // the peer has told us its position, and its replay is about to begin
)

// A linkState tracks a session's link, and the move to the next. link.Framing describes how the next link takes over.
type linkState struct {
	state  linkPhase
	dialer bool
	// missedFirst says that the dialer's first link broke before the handshake was over on this side. What the
	// dialer has sent on it comes in the replay.
	missedFirst bool
	renewing    bool  // the last link was worn when it ended, so its end was no fault
	wornTicks   uint8 // for how long the link has been worn

	framing *link.Framing // nil unless the session can be resumed
	news    *core.Task
	cause   *core.Error // why the last link ended
}

func (s *Session) startLinkState(with Agreement) {
	t := &s.linkState
	t.news, t.dialer = with.News, with.Dialer
	if with.News == nil || s.terms.Framing == nil {
		return
	}
	t.framing = s.terms.Framing
	t.framing.Keep()
	if with.Resumed {
		s.in.freeze()
		t.framing.Succeed(t.framing)
		t.state, t.missedFirst, s.out.state = draining, true, stalled
	}
}

func (s *Session) releaseJournal() {
	if t := &s.linkState; t.framing != nil {
		t.framing.Release()
	}
	s.tellNews()
}

func (s *Session) tellNews() {
	if news := s.linkState.news; news != nil {
		news.Queue(&s.env.Due)
	}
}

// dropLink is called when the link has failed. The session ends, unless it can be resumed.
func (s *Session) dropLink(err *core.Error) {
	t := &s.linkState
	switch {
	case !s.hasLink():
		return
	case t.framing == nil || err.Code == core.Protocol || err.Code == core.Fault:
		s.out.stop(err)
		s.lose(err)
		return
	}
	s.detach(err)
	if !t.dialer && err.Code == core.Reset && !t.renewing { // an outage, a renewal or a failure of our own NIC says nothing of the dialer
		s.live.limit(&s.live.resumeBy, s.env.PeerTimeout/acceptorsPatience)
	}
	s.tellNews()
}

// detach closes the link, and keeps what the next one needs.
func (s *Session) detach(cause *core.Error) {
	t := &s.linkState
	t.cause, t.renewing, t.wornTicks = cause, t.framing.Worn, 0
	if s.state < ending && !t.renewing {
		s.env.Life.Tell(core.Observation{Step: core.LinkLost, Conn: s.peer.ID, Link: s.terms.LinkID, Local: s.terms.Local, Peer: s.terms.Remote, Err: cause})
	}
	s.in.freeze()
	if s.hasNIC() { // the next link repeats the last sends, and cannot start until this NIC has let go
		s.terms.NIC.Abandon()
	}
	s.link.Close()
	s.env.Hot.Forget(s)
	t.state, s.out.state, s.out.err, s.in.paused, s.in.hungUp = detached, stalled, nil, false, false
	s.retireNIC()
}

// tickWear has the dialer replace a worn link. If no other is to be had, as when the listener has
// closed, the link is used until it is worn again.
func (s *Session) tickWear() {
	t := &s.linkState
	if t.framing == nil || !t.framing.Worn {
		return
	}
	t.wornTicks++
	if t.wornTicks > ticks {
		t.framing.Worn, t.wornTicks = false, 0
	}
	s.tellNews()
}

// Renewing reports whether the last link of s has only made way for one with fresh keys.
func (s *Session) Renewing() bool { return s.linkState.renewing }

// WantsLink reports whether s is the dialer of a link that has ended, fallen silent or worn out.
func (s *Session) WantsLink() bool {
	t := &s.linkState
	worn := firstRenewalTick <= t.wornTicks && t.wornTicks <= lastRenewalTick
	return t.framing != nil && t.dialer && s.state != closed && (t.state == detached || s.live.doubtful || worn)
}

// Unanswered reports whether s has told the peer its position on a new link, and has not had the peer's.
func (s *Session) Unanswered() bool { return s.state != closed && s.linkState.state == greeted }

// Resumable reports whether s can go on over another link. A session that started in shared
// memory has kept nothing for that.
func (s *Session) Resumable() bool { return s.linkState.framing != nil && s.state != closed }

// Detached reports whether s is between two links.
func (s *Session) Detached() bool { return s.state != closed && s.linkState.state == detached }

// Cause returns why the last link of s has ended.
func (s *Session) Cause() *core.Error { return s.linkState.cause }

// GiveUp ends a Detached session for which no link is to be had.
func (s *Session) GiveUp() { s.lose(s.linkState.cause) }

var errReplaced = &core.Error{Code: core.Unreachable, Detail: "the link fell silent, or the dialer found it broken"}

// Resume makes s go on over l, in place of any link that it still has.
func (s *Session) Resume(l link.Link) {
	t, info := &s.linkState, l.Info()
	if s.hasLink() {
		s.env.Marks.Hit(mark.ResumedBesideOldLink)
		s.detach(errReplaced)
	}
	s.env.Marks.HitIf(s.state >= ending, mark.ResumedToClose)
	info.Framing.Succeed(t.framing)
	s.terms.forgetLink()
	s.terms = new(*s.terms)
	s.link, s.terms.Info, t.framing, t.state = l, info, info.Framing, draining
	s.live.resumed()
	s.Wake()
}

// announce tells the peer our position, so that it can go on. An epoch does not stop a NIC, so the old link's NIC must
// first have released our memory. Otherwise one of its late writes could land on top of a newer one.
func (s *Session) announce() {
	if s.nic == nil || s.nic.Drained() {
		s.linkState.state = greeted
		s.linkState.framing.Announce(s.in.position)
		s.tellNews()
	}
}

// handleResumption takes the first two frames of a link that resumes s.
func (s *Session) handleResumption(f *wire.Frame) *core.Error {
	t, in := &s.linkState, &s.in
	switch {
	case t.state == greeted && f.Type == wire.Resume:
		if f.Taken < s.out.confirmed {
			return violation("it resumes at %d, having confirmed %d", f.Taken, s.out.confirmed)
		}
		if err := s.out.confirm(f.Taken); err != nil {
			return err
		}
		s.window.resumed()
		s.tellNews()
		t.state, s.out.written = rewound, t.framing.Rewind(f.Taken)
	case t.state == rewound && f.Type == wire.Replay:
		position, rest := in.position, in.rest
		s.env.Marks.HitIf(rest > 0, mark.ResumedInMidFrame)
		if f.Flags&wire.Void != 0 {
			position, rest, in.void = position+rest, 0, max(f.Status, wire.BadKey)
		}
		t.framing.Continue(position, rest)
		t.state, in.frozen = attached, s.state >= ending
	default:
		return violation("a %v frame where a link was being resumed", f.Type)
	}
	s.Wake()
	return nil
}
