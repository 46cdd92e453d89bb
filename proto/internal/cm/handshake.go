package cm

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"hash"
	"math"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A handshake is one side of this conversation:
//
//	dialer            listener
//	request     ->                 marked, with private data
//	            <-    challenge    version and hello
//	proof       ->                 hello; the program now sees the request
//	            <-    accept       or reject, with private data
//
// Then they agree on the link, which ends in the dialer's ready.
//
// A libfabric peer knows only request, accept and reject. With a secret, proof and
// the answer to it end in an HMAC of all that has been said.
type handshake struct {
	Agreed
	env        *Env
	peer       netip.AddrPort
	local      wire.Hello
	expect     wire.CMType
	transcript hash.Hash // nil without a secret
	proven     bool      // the dialer has shown the secret, or needs none
	udp        bool
	bigEndian  bool // a libfabric peer's frames are

	ours     link.Offer  // nil unless it is being tried
	theirs   []byte      // describes the peer's end of it, or a datagram endpoint's port
	fallback *core.Error // why the frames stay on TCP, if an offer was wanted
	excuse   []byte      // the same, if the peer is to be told
}

// nothing is what a handshake expects on its own turn.
const nothing wire.CMType = 0xff

// expects reports whether m is a Go peer's next message. A dialer that has nothing
// to offer says so in its ready.
func (h *handshake) expects(m *wire.CM) bool {
	declines := h.expect == wire.PairOffer && m.Type == wire.Ready && len(m.Data) > 0
	return m.Native && h.expect != nothing && (m.Type == h.expect || declines)
}

// newHandshake adds this engine's limits to an endpoint's part of the hello. The dialect is
// libfabric's until the peer has shown our marker.
func newHandshake(env *Env, local wire.Hello, transport core.Transport, peer netip.AddrPort) handshake {
	local.Nonce = [2]uint64{env.Random(), env.Random()}
	local.Incarnation, local.Timeout = env.Incarnation, uint64(env.PeerTimeout)
	local.Credit, local.Eager, local.Requests = uint64(env.Credit.Reserve()), uint64(env.EagerLimit), uint64(env.MaxRequests)
	h := handshake{env: env, peer: peer, local: local, expect: wire.Request}
	switch transport {
	case core.OnlyRDMA:
		h.Dialect = wire.LibfabricVerbs
	case core.AnyTransport:
		var applies bool
		if applies, h.fallback = env.Offerer.Applies(peer.Addr()); applies {
			h.local.Verbs = 1
		}
	}
	if len(env.Secret) > 0 {
		h.local.HasSecret, h.transcript = 1, hmac.New(sha256.New, env.Secret)
	}
	return h
}

func (h *handshake) observe(step core.Step, t wire.CMType) {
	if observe := h.env.Life; observe != nil {
		observe(core.Observation{Step: step, Name: t.String(), Link: h.Link, Peer: h.peer})
	}
}

// message returns one to send, in the agreed version.
func (h *handshake) message(t wire.CMType, data, extension []byte) *wire.CM {
	h.observe(core.HandshakeSent, t)
	if h.Dialect != wire.Native {
		return &wire.CM{Type: t, Data: data}
	}
	return &wire.CM{Type: t, Data: data, Native: true, Oldest: uint8(h.Version), Newest: uint8(h.Version), Extension: extension}
}

// record adds m to the transcript. Each message has its sender's magic, so a proof
// cannot be reflected.
func (h *handshake) record(m *wire.CM) *wire.CM {
	if h.transcript != nil {
		h.transcript.Write(m.Append(nil))
	}
	return m
}

// sign records m and appends the HMAC.
func (h *handshake) sign(m *wire.CM) *wire.CM {
	h.record(m)
	if h.transcript != nil {
		m.Extension = h.transcript.Sum(m.Extension)
	}
	return m
}

// verify undoes sign, and reports whether the HMAC was right.
func (h *handshake) verify(m *wire.CM) bool {
	if h.transcript == nil {
		return true
	}
	cut := len(m.Extension) - sha256.Size
	if cut < 0 {
		return false
	}
	sum := m.Extension[cut:]
	m.Extension = m.Extension[:cut]
	h.record(m)
	return hmac.Equal(sum, h.transcript.Sum(nil))
}

// meet takes the peer's hello, and checks its limits.
func (h *handshake) meet(extension []byte) *core.Error {
	p := &h.Hello
	if err := p.Merge(extension); err != nil {
		return err
	}
	if p.Incarnation == 0 || p.Timeout < uint64(core.MinPeerTimeout) || p.Timeout > math.MaxInt64 || p.Eager == 0 || p.Requests == 0 ||
		p.Credit > core.MaxWindow || p.Lane|p.ToLane > math.MaxUint16 {
		return core.Errorf(core.Protocol, "a handshake with limits that are out of range")
	}
	h.Link = uint32(h.local.Nonce[0]+p.Nonce[0]) | 1 // this reveals nothing, since nonces travel in the clear
	return nil
}

func outOfTurn(m *wire.CM) *core.Error {
	return core.Errorf(core.Protocol, "a handshake message of %v, out of turn", m.Type)
}

var (
	errSecretsDiffer = &core.Error{Code: core.Auth, Detail: "the secrets differ"}
	errPeerNoSecret  = &core.Error{Code: core.Auth, Detail: "the peer has no secret"}
	errWeNoSecret    = &core.Error{Code: core.Auth, Detail: "the peer wants a secret, and none is set"}

	errNoVersion = &core.Error{Code: core.Version, Detail: "the peer is of a release too far from this one"}
	errResolved  = &core.Error{Code: core.Rejected, Detail: "the datagram endpoint has told where it receives"}
	errCrossed   = &core.Error{Code: core.Rejected, Detail: "the peer has another connection to this endpoint"}
	rejections   = map[wire.Reason]*core.Error{
		wire.NoVersion: errNoVersion,
		wire.NoSecret:  errSecretsDiffer,
		wire.AtLimit:   {Code: core.Limit, Detail: "the peer is at its Config.MaxConns, or has no room until it receives our earlier messages"},
		wire.Crossed:   errCrossed,
		wire.WrongKind: {Code: core.Rejected, Detail: "the two sides are different kinds of endpoint"},
		wire.NoLane:    {Code: core.Rejected, Detail: "the endpoint has no such lane"},
	}
)

// request opens the conversation.
func (h *handshake) request(data []byte) *wire.CM {
	h.expect = wire.Challenge
	h.observe(core.HandshakeSent, wire.Request)
	return h.record(&wire.CM{Type: wire.Request, Data: data, Native: !h.env.Plain, Oldest: wire.MinVersion, Newest: wire.MaxVersion})
}

// handleFromListener takes a listener's message. It returns the proof for a challenge, and no
// reply to the others, whose next step is the attempt's to take.
func (h *handshake) handleFromListener(m *wire.CM) (reply *wire.CM, _ *core.Error) {
	m.Native = m.Native && !h.env.Plain
	h.observe(core.HandshakeReceived, m.Type)
	switch {
	case m.Type == wire.Reject && (h.expect == wire.Challenge || h.expect == wire.Accept):
		return nil, h.rejection(m)
	case m.Type == wire.Accept && !m.Native && h.expect == wire.Challenge:
		if h.transcript != nil {
			return nil, errPeerNoSecret
		}
		h.Data, h.bigEndian = bytes.Clone(m.Data), m.BigEndian
		return nil, nil
	case !h.expects(m):
		return nil, outOfTurn(m)
	case m.Type == wire.Challenge:
		return h.prove(m)
	}
	return nil, h.recordLinkMessage(m)
}

func (h *handshake) prove(challenge *wire.CM) (*wire.CM, *core.Error) {
	if challenge.Newest < wire.MinVersion || challenge.Newest > wire.MaxVersion {
		return nil, errNoVersion
	}
	switch err := h.meet(h.record(challenge).Extension); {
	case err != nil:
		return nil, err
	case h.Hello.HasSecret == 0 && h.transcript != nil:
		return nil, errPeerNoSecret
	case h.Hello.HasSecret != 0 && h.transcript == nil:
		return nil, errWeNoSecret
	}
	h.Dialect, h.Version, h.expect = wire.Native, int(challenge.Newest), wire.Accept
	return h.sign(h.message(wire.Proof, nil, h.local.Append(nil))), nil
}

// rejection says why m rejects. With a secret, an unsigned reject could be anybody's, so
// its reason is ignored unless that is the version.
func (h *handshake) rejection(m *wire.CM) *core.Error {
	switch {
	case m.Native && m.Reason == wire.NoVersion:
		return errNoVersion
	case h.transcript != nil && h.expect != wire.Accept:
		return errPeerNoSecret
	case !h.verify(m):
		return errSecretsDiffer
	case m.Native && m.Reason == wire.Resolved && h.local.Datagram != 0:
		h.theirs = bytes.Clone(m.Data)
		return errResolved
	case m.Native && rejections[m.Reason] != nil:
		return rejections[m.Reason]
	}
	return &core.Error{Code: core.Rejected, Data: bytes.Clone(m.Data)}
}

// handleFromDialer takes a dialer's message. It returns the reply, if there is one; with
// an error that is a reject.
func (h *handshake) handleFromDialer(m *wire.CM) (reply *wire.CM, _ *core.Error) {
	m.Native = m.Native && !h.env.Plain
	h.observe(core.HandshakeReceived, m.Type)
	switch {
	case m.Type == wire.Request && h.expect == wire.Request:
		return h.challenge(m)
	case !h.expects(m):
		return nil, outOfTurn(m)
	case m.Type != wire.Proof:
		return nil, h.recordLinkMessage(m)
	case !h.verify(m):
		return h.reject(wire.NoSecret, nil), errSecretsDiffer
	}
	err := h.meet(m.Extension)
	h.proven = err == nil
	return nil, err
}

func (h *handshake) challenge(request *wire.CM) (*wire.CM, *core.Error) {
	h.Data = bytes.Clone(request.Data)
	if !request.Native {
		if h.transcript != nil {
			return h.reject(wire.NoSecret, []byte("this listener needs a secret")), errPeerNoSecret
		}
		h.bigEndian, h.proven = request.BigEndian, true
		return nil, nil
	}
	version := min(request.Newest, wire.MaxVersion)
	if version < max(request.Oldest, wire.MinVersion) {
		h.Dialect, h.Version = wire.Native, wire.MaxVersion
		return h.reject(wire.NoVersion, nil), errNoVersion
	}
	h.record(request)
	h.Dialect, h.Version, h.expect = wire.Native, int(version), wire.Proof
	return h.record(h.message(wire.Challenge, nil, h.local.Append(nil))), nil
}

func (h *handshake) accept(data []byte, tcp wire.Hello) *wire.CM {
	h.expect = wire.Ready
	if h.offering() {
		h.expect = wire.PairOffer
	}
	return h.sign(h.message(wire.Accept, data, tcp.Append(nil)))
}

// reject signs only for a dialer that has proved the secret, so that a stranger
// gets nothing to test guesses against.
func (h *handshake) reject(reason wire.Reason, data []byte) *wire.CM {
	m := h.message(wire.Reject, data, nil)
	m.Reason = reason
	if h.proven {
		h.sign(m)
	}
	return m
}
