// Package rdm holds the rules of connectionless endpoints, libfabric's FI_EP_RDM. It decides which connection survives when two connectionless endpoints
// dial each other, or when one comes back.
package rdm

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

// A Request comes from that peer's address.
type Request struct {
	From, To core.Addr
	Instance uint64
	Native   bool // its sender speaks our own protocol
	Moved    bool // it comes from another host than the connection does
}

// Accepts reports whether the request is accepted, in place of whatever s has. If not,
// its sender is told to try again.
func Accepts(s State, r Request) bool {
	same := s.Instance == r.Instance
	switch {
	case s.Accepting:
		return !same
	case s.Dialing:
		// The dial of the higher address survives, as in libfabric.
		return cmp.Or(r.From.IP.Compare(r.To.IP), cmp.Compare(r.From.Lane, r.To.Lane)) > 0
	case !s.Connected:
		return true
	case !r.Native:
		return !s.Dialed || !same
	default:
		// From the same instance it is either the loser of a crossing, or the connection
		// is dead and a heartbeat will show that. Another host must wait for that too,
		// or anybody could end a connection by claiming its address.
		return !same && !r.Moved
	}
}
