// Package peer decides which connection survives when two connectionless endpoints
// dial each other, or when one comes back.
package peer

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
)

// State is what an endpoint has with one peer.
type State struct {
	Dialing   bool // and the peer may have seen it
	Accepting bool
	Connected bool
	Dialed    bool   // the connection is one that we made
	Instance  uint64 // of the peer that is connected, or being accepted
}

// A Call is a request from that peer's address.
type Call struct {
	From, To core.Addr
	Instance uint64
	Extended bool
	Moved    bool // it comes from another host than the connection does
}

// Accepts reports whether the call is accepted, in place of whatever s has. If not,
// the caller is told to try again.
func Accepts(s State, c Call) bool {
	same := s.Instance == c.Instance
	switch {
	case s.Accepting:
		return !same
	case s.Dialing:
		// The dial of the higher address survives, as in libfabric.
		return cmp.Or(c.From.IP.Compare(c.To.IP), cmp.Compare(c.From.Lane, c.To.Lane)) > 0
	case !s.Connected:
		return true
	case !c.Extended:
		return !s.Dialed || !same
	default:
		// From the same instance it is either the loser of a crossing, or the connection
		// is dead and a heartbeat will show that. Another host must wait for that too,
		// or anybody could end a connection by claiming its address.
		return !same && !c.Moved
	}
}
