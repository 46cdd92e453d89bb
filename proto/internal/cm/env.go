// Package cm makes connections.
//
// A handshake is the conversation, as messages in and messages out. A carrier moves
// those over TCP or UDP. A Dial makes attempts, which may overlap, until it has one
// outcome, and a Listener keeps its pending handshakes few and short.
package cm

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// Env is what the dials and listeners of one engine have in common.
type Env struct {
	*core.Config
	Clock  *timer.Clock
	Stats  *core.Stats
	Links  *rdma.Env
	Credit int // the window that each peer starts with

	dials    list.List[Dial]
	requests list.List[Request]
}

// Close ends every handshake.
func (env *Env) Close(err *core.Error) {
	for env.dials.Len() > 0 {
		env.dials.Front().Cancel(err)
	}
	for env.requests.Len() > 0 {
		env.requests.Front().Abort(err)
	}
}

// Adopt takes over an unwatched stream from any engine.
func (env *Env) Adopt(s core.Stream) {
	if link, ok := s.(rdma.Movable); ok {
		link.MoveTo(env.Links)
	} else {
		env.IO.Adopt(s)
	}
}

// jitter returns between a half and one and a half of d, so that peers that failed
// together do not try again together.
func (env *Env) jitter(d time.Duration) time.Duration {
	return d/2 + time.Duration(env.Random()%uint64(d))
}

// ErrMaxConns refuses a connection for which Config.Conns has no room.
var ErrMaxConns = &core.Error{Code: core.Limit, Detail: "there are Config.MaxConns connections already"}

// Agreed is what a handshake has learnt.
type Agreed struct {
	Version   int // 0 with a libfabric peer
	BigEndian bool
	Data      []byte     // the peer's private data
	Hello     wire.Hello // of a Go peer
	Link      uint32     // with a Go peer, what both ends call this link in a trace
}

// Established is a finished handshake. Its socket is not watched.
type Established struct {
	Agreed
	Socket   core.Stream
	Bare     bool        // the peer is libfabric on verbs
	Fallback *core.Error // why the socket is not a queue pair, if it might have been
}

// Peer implements core.Handoff.
func (e *Established) Peer() netip.AddrPort { return e.Socket.RemoteAddr() }

// Done is told, once, how a dial or an accept has ended.
type Done func(*Established, *core.Error)
