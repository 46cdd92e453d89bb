package cm

import "github.com/fabric/fabric/internal/core"

// A Redial is what a dialer needs to come back to its session. It can move between engines.
type Redial struct{}

// ErrSessionGone ends a Resume whose listener does not know the session.
var ErrSessionGone = &core.Error{Code: core.Reset, Detail: "the peer no longer has the session"}

// Resume dials a new link, over TCP, for a session. Each call has a higher epoch than the last.
// It has no deadline: it goes on until it has a link, is refused, or is cancelled.
func Resume(env *Env, to *Redial, done Handler) *Dial {
	return StartDial(env, DialConfig{}, done)
}
