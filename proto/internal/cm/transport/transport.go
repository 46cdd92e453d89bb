// Package transport carries the messages of a handshake over TCP, rdma_cm or DAPL's socket CM, and then
// makes a link of the connection.
package transport

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/secure"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A Party is the side of a handshake that a Conn serves. Its methods are that machine's inputs.
type Party interface {
	handler
	// HandleProgress is called for each step of TLS, if the Conn has TLS.
	HandleProgress(p secure.Progress)
	// HandleSecured is called once TLS is up, before the first message. If a listener with TLS gets a message
	// without this call, the dialer has no TLS and must be rejected.
	HandleSecured(peer *core.Credentials)
}

// A handler is the part of a Party that every kind of Conn calls.
type handler interface {
	// HandleConnected is called on the dialing side, once it can send.
	HandleConnected()
	// HandleMessage must copy the bytes of m that it keeps.
	HandleMessage(m *wire.CM)
	// HandleFinished is called after Finish, once the last message has gone. The Party must then call Link.
	HandleFinished()
	// HandleFailure is called when the Conn has failed, and closed itself.
	HandleFailure(err *core.Error)
	// HandleMismatch is called when the two sides cannot agree on TLS. The Party must Close the
	// Conn, or Reject with the answer, which may be nil.
	HandleMismatch(err *core.Error, answer *wire.CM)
}

// A Conn moves the messages of one handshake, reliably and in order.
type Conn interface {
	SetParty(p Party)
	// Start begins to read, or to wait for the connection.
	Start()
	Send(m *wire.CM)
	// Pause leaves input unread until the next Send. A hang-up is still noticed.
	Pause()
	// Notify sends m, and leaves the Conn paused.
	Notify(m *wire.CM)
	// Commit is like Send, but a later reset or failed system call counts as finishing the handshake.
	// Link then returns a link that is already broken.
	Commit(m *wire.CM)
	// Reject sends a last message. The Conn fails once the peer has closed.
	Reject(m *wire.CM)
	// Hint sends m if the connection takes it at once, and reports no failure. Only Close may follow.
	Hint(m *wire.CM)
	// Finish ends the handshake, and first sends last unless it is nil.
	Finish(last *wire.CM)
	// Link turns the connection into a link for frames, or takes the offer's link if there is an
	// offer. The receives are those that a Go peer on rdma_cm has announced.
	Link(codec wire.Codec, offer link.Offer, theirs wire.Receives) link.Opener
	// Stay promises that the link will be opened on this engine.
	Stay()
	Close()

	// Detach takes a paused Conn to a Go peer from its engine, and MoveTo gives it to another.
	Detach()
	MoveTo(env *link.Env)

	LocalAddr() netip.AddrPort
	Peer() netip.AddrPort
	// Heard reports whether the peer has sent anything.
	Heard() bool
}

// ErrHungUp is the failure of a Conn whose peer has closed.
var ErrHungUp = &core.Error{Code: core.Reset, Detail: "the peer closed the connection during the handshake"}
