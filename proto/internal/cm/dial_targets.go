package cm

import (
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// The pause between look-ups of a name doubles from firstLookupPause to maxLookupPause.
	firstLookupPause = 50 * time.Millisecond
	maxLookupPause   = 400 * time.Millisecond
	// maxTargets bounds the addresses of one name that a dial tries.
	maxTargets = 256
)

// A target is one of the listener's addresses, and what its attempts have shown.
type target struct {
	addr    netip.AddrPort
	due     core.Time // of its next attempt; Never if none is planned
	backoff time.Duration
	silence time.Duration // how long a request may go unanswered before another is made
	resets  int
	failure *core.Error // of its last attempt
	reached bool        // that attempt reached the listener
	gone    bool        // the name has lost it, so its attempts get no others beside them
}

// resolve asks for the name's addresses. Attempts at those already known go on meanwhile,
// and also if the look-up fails.
func (d *Dial) resolve() {
	d.cfg.Resolve(func(addrs []netip.AddrPort) {
		if d.state == dialEnded {
			return
		}
		if len(addrs) > 0 {
			d.setTargets(addrs)
		}
		d.env.Clock.Set(&d.lookup, d.env.Clock.Now.Add(d.env.jitter(d.lookupPause)))
		d.lookupPause = min(2*d.lookupPause, maxLookupPause)
		d.schedule()
	})
}

// setTargets replaces d's addresses, and keeps what is known of those that stay. An address that has gone is kept too while
// an attempt there may yet be answered, since a resolver may give a different part of a pool each time.
func (d *Dial) setTargets(addrs []netip.AddrPort) {
	old := d.targets
	d.targets = nil
	for _, addr := range addrs[:min(len(addrs), maxTargets)] {
		same := func(t *target) bool { return t.addr == addr }
		switch i := slices.IndexFunc(old, same); {
		case slices.ContainsFunc(d.targets, same):
		case i >= 0:
			old[i].gone = false
			d.targets = append(d.targets, old[i])
		default:
			d.targets = append(d.targets, &target{addr: addr, backoff: firstBackoff, silence: silenceRedial})
		}
	}
	for _, a := range slices.Clone(d.attempts) {
		switch {
		case slices.Contains(d.targets, a.target):
		case a.stage == shown || d.env.Clock.Now.Sub(a.since) < silenceRedial:
			a.target.gone = true
			d.targets = append(d.targets, a.target)
		default:
			d.drop(a)
		}
	}
}

func (d *Dial) attemptsAt(t *target) (running []*attempt) {
	for _, a := range d.attempts {
		if a.target == t {
			running = append(running, a)
		}
	}
	return running
}

// hopeful reports whether a later attempt at t may succeed.
func (d *Dial) hopeful(t *target) bool {
	err := t.failure
	switch {
	case err == nil || !d.cfg.WaitForListener:
		return t.due != core.Never
	case err == errCrossed, err.Errno == core.EADDRNOTAVAIL: // this host has no address or port to spare yet
		return true
	case err == wire.ErrForeign, err.Code == core.Protocol: // a proxy answers for a server that is not up
		return true
	case err.Errno == core.EAFNOSUPPORT: // the name may gain an address of the other family
		return d.cfg.Resolve != nil
	}
	return err.Code == core.Refused || err.Code == core.Reset || err.Code == core.Unreachable || err.Code == core.Timeout
}
