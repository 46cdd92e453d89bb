package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/callout"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/wire"
)

// ask has the program judge a dialer before anything else is done for it, and then calls next.
func (ep *Endpoint) ask(r *cm.Request, claimed core.Addr, next func()) {
	admit := ep.cfg.Admit
	if admit == nil {
		next()
		return
	}
	applicant := core.Applicant{Claimed: claimed, Source: core.Addr{IP: r.Peer()}, Credentials: r.Agreed().Credentials}
	var refusal *core.Error
	call := &callout.Call{Slow: func() { refusal = admit(applicant) }}
	call.Then = func() {
		r.Gone = nil
		switch {
		case r.Err() != nil:
		case !ep.closer.Queued():
			r.Abort(ep.err)
		case refusal != nil:
			r.RefuseBecause(refusal, wire.NotAdmitted)
		default:
			next()
		}
	}
	r.Gone = func(cm.Event) { call.Cancel() }
	ep.engine.cm.Callouts.Add(call, true)
}

// otherIdentity reports whether a new connection has shown another certificate than p's last. Instances
// are public, so one does not prove that it is the same peer. A dialer need not have been asked for one.
func (p *peer) otherIdentity(shown *core.Credentials, dialed bool) bool {
	last := p.conn.Credentials
	if last == nil || dialed != p.dialed && (last.Anonymous() || shown.Anonymous()) {
		return false
	}
	return !last.Same(shown)
}
