package proto

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/session"
	"github.com/fabric/fabric/proto/internal/timer"
)

// A dialer whose links keep breaking pauses before it redials. The pause doubles from firstRedialShare to maxRedialShare,
// and is reset once a link has lasted for steadyShare. All are shares of the shorter of the two sides' PeerTimeouts.
const (
	firstRedialShare = 1000
	maxRedialShare   = 20
	steadyShare      = 10
)

// answerShare is the share of that PeerTimeout for which a dialer waits for the first answer on a new link, before it makes
// another beside it. The peer may not have had the handshake's last message, and gives up before TCP would repeat that.
const answerShare = 20

// A resumer gets a session its next link. On the dialing side it redials, and on the accepting side it waits for the redial.
type resumer struct {
	conn    *Conn
	session *session.Session
	news    core.Task

	token core.Token // at the accepting side
	epoch uint64

	redial  *cm.Redial // at the dialer
	dial    *cm.Dial
	timer   timer.Timer
	linked  core.Time // when the last link was made
	pause   time.Duration
	refused core.Time // after a failed redial, the earliest time for another while the old link is still open
}

// newResumer returns nil for a session that cannot be resumed.
func (c *Conn) newResumer(s *session.Session, made *cm.Established) *resumer {
	if made.Session == (core.Token{}) {
		return nil
	}
	e := c.engine
	r := &resumer{conn: c, session: s, redial: made.Redial, epoch: made.Epoch}
	r.news.Run = r.advance
	r.timer.Fire = r.news.Run
	if r.redial == nil {
		r.token, e.resumers[made.Session] = made.Session, r
		e.cfg.Sessions.Put(r.token, e.cfg.Loop)
	}
	return r
}

func (r *resumer) advance() {
	e, s := r.conn.engine, r.session
	due := r.linked.Add(r.pause)
	if !s.Detached() {
		due = max(due, r.refused)
	}
	if r.redial != nil && s.Unanswered() {
		due = max(due, r.linked.Add(r.redial.Timeout/answerShare))
	}
	switch {
	case r.redial == nil:
		if s.Closed() {
			delete(e.resumers, r.token)
			e.cfg.Sessions.Delete(r.token)
		}
	case !s.WantsLink() && !s.Unanswered():
		e.env.Clock.Stop(&r.timer)
		if dial := r.dial; dial != nil {
			r.dial = nil
			dial.Cancel(errClosed)
		}
	case r.dial != nil:
	case e.env.Clock.Now < due:
		e.env.Clock.Set(&r.timer, due)
	default:
		var dial *cm.Dial
		dial = cm.Resume(&e.cm, r.redial, func(outcome cm.Event) {
			if r.dial == dial { // otherwise we have cancelled it
				r.dialed(outcome)
			}
		})
		r.dial = dial
	}
}

// dialed takes the outcome of a dial. A failure ends nothing while the old link is open.
func (r *resumer) dialed(outcome cm.Event) {
	env := &r.conn.engine.env
	now, timeout := env.Clock.Now, r.redial.Timeout
	r.dial = nil
	switch {
	case outcome.Err == nil:
		r.pause = min(2*r.pause+timeout/firstRedialShare, timeout/maxRedialShare)
		if r.linked == 0 || now.Sub(r.linked) > timeout/steadyShare {
			r.pause = 0
		}
		r.linked = now
		r.resume(outcome.Established)
	case r.session.Detached():
		r.session.GiveUp()
	default:
		r.refused = now.Add(env.PeerTimeout / steadyShare)
		r.news.Queue(&env.Due)
	}
}

// handleResumed takes a link that a dialer has made to one of this engine's listeners.
func (e *Engine) handleResumed(arrival cm.Event) {
	made := arrival.Established
	if loop, ok := e.cfg.Sessions.Find(made.Session); ok && loop != e.cfg.Loop && loop != core.NoLoop {
		e.forward(loop, func(owner *Engine) { owner.resume(made) })
	} else {
		e.resume(made)
	}
}

func (e *Engine) resume(made *cm.Established) {
	r := e.resumers[made.Session]
	if r == nil || made.Epoch <= r.epoch {
		made.Open(&e.env.Env).Close()
		return
	}
	r.epoch = made.Epoch
	r.resume(made)
}

func (r *resumer) resume(made *cm.Established) {
	c, s := r.conn, r.session
	env := &c.engine.env
	next := made.Open(&env.Env)
	if !s.Resumable() {
		next.Close()
		return
	}
	s.Resume(next)
	if c.session == s {
		if c.Terms.Transport != s.Terms().Transport {
			cause := s.Cause()
			detail := "the connection has moved to TCP"
			if cause.Detail != "" {
				detail += ": " + cause.Detail
			}
			c.Fallback = &core.Error{Code: cause.Code, Errno: cause.Errno, Detail: detail}
		}
		c.Terms, c.Credentials = s.Terms(), made.Credentials
	}
	if !s.Renewing() {
		env.Stats.Resumptions++
		c.Resumptions++
	}
	c.observe(core.Resumed, s.Terms().LinkID, nil)
}
