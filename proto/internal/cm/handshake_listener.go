package cm

import (
	"bytes"
	"cmp"
	"crypto/sha256"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/cm/transport"
	"github.com/fabric/fabric/proto/internal/wire"
)

// expectsFromDialer reports whether a Go dialer may send a message of type t now.
func (h *handshake) expectsFromDialer(t wire.CMType) bool {
	offers := t == wire.LinkOffer && h.expect == wire.Ready && h.flags&wire.MayOffer != 0
	return h.expect != nothing && t == h.expect || offers
}

// handleFromDialer handles a dialer's message, and returns the reply, if there is one. A
// reply that comes with an error is a reject.
func (h *handshake) handleFromDialer(m *wire.CM) (reply *wire.CM, _ *core.Error) {
	m.Native = m.Native && !h.env.Plain
	h.observe(core.HandshakeReceived, m.Type)
	switch {
	case m.Type == wire.Request && h.expect == wire.Request:
		return h.takeRequest(m)
	case m.Type == wire.Withdraw && m.Native && h.proven:
		return nil, transport.ErrHungUp
	case !m.Native || !h.expectsFromDialer(m.Type):
		return nil, outOfTurn(m)
	}
	switch verified := h.verify(m); {
	case !verified && m.Type == wire.Proof:
		return h.reject(wire.NoSecret, nil), errSecretsDiffer
	case !verified:
		return nil, errSecretsDiffer
	}
	fields, err := h.parse(m.Extension)
	if err != nil {
		return nil, err
	}
	h.expect = nothing
	switch m.Type {
	case wire.Proof:
		h.proven = true
		if h.flags&wire.Withheld != 0 {
			h.expect = wire.Disclose
			return h.sign(h.message(wire.Confirm, nil, nil)), nil
		}
	case wire.Disclose:
		h.Data = bytes.Clone(m.Data)
	case wire.LinkOffer:
		h.takeOffer(&fields)
	case wire.Ready:
		if h.epoch == 0 { // a dialer that resumes has already repeated its first credit, in the request
			h.Hello.Credit = fields.Credit
		}
		return nil, h.takeChoice(m.Data, fields.Offered)
	}
	return nil, nil
}

var errNoEpoch = &core.Error{Code: core.Protocol, Detail: "a request with an extension, and no epoch"}

func (h *handshake) takeRequest(request *wire.CM) (*wire.CM, *core.Error) {
	h.Data, h.expect = bytes.Clone(request.Data), nothing
	if h.needsTLS && h.Credentials == nil {
		reject := h.reject(wire.NoTLS, []byte("this listener needs TLS"))
		reject.Native = request.Native
		return reject, errPeerNoTLS
	}
	if !request.Native && h.needsTLS {
		return nil, outOfTurn(request) // only Go peers have TLS
	}
	if !request.Native {
		if h.transcript != nil {
			return h.reject(wire.NoSecret, []byte("this listener needs a secret")), errPeerNoSecret
		}
		h.bigEndian, h.proven = request.BigEndian, true
		return nil, nil
	}
	h.Dialect, h.Version = wire.Native, int(min(request.Newest, wire.MaxVersion))
	if h.Version < int(max(request.Oldest, wire.MinVersion)) {
		reject := h.reject(wire.NoVersion, nil)
		reject.Oldest, reject.Newest = wire.MinVersion, wire.MaxVersion
		return reject, noVersion("dialer", request)
	}
	h.flags, h.dial = h.record(request).Flags, request.Dial
	if h.flags&wire.MayOffer != 0 {
		h.untried = h.local.Links
	}
	if len(request.Extension) > 0 {
		fields, err := h.parse(request.Extension)
		if err != nil || fields.Epoch == 0 {
			return nil, cmp.Or(err, errNoEpoch)
		}
		h.session, h.epoch = h.own(fields.Session), fields.Epoch
	}
	if h.flags&wire.WantsChallenge != 0 || h.transcript != nil || h.needsChallenge() && !h.met {
		h.expect = wire.Proof
		return h.record(h.greeting(wire.Challenge, nil, wire.Hello{})), nil
	}
	h.proven = true
	return nil, nil
}

// greeting returns a message that may be the first to have the listener's hello.
func (h *handshake) greeting(t wire.CMType, data []byte, fields wire.Hello) *wire.CM {
	m := h.message(t, data, h.introduce(fields))
	h.Link = linkName(&h.local)
	return m
}

// resumable reports whether both sides want the session to outlive its link.
func (h *handshake) resumable() bool {
	return h.flags&wire.Resumable != 0 && h.local.Features&wire.FeatureResume != 0
}

func (h *handshake) pending() *wire.CM { return h.greeting(wire.Pending, nil, wire.Hello{}) }

// accept returns the accept message. It has the given fields, the credit and the session's token.
func (h *handshake) accept(data []byte, fields wire.Hello) *wire.CM {
	if h.Dialect != wire.Native {
		return h.message(wire.Accept, data, nil)
	}
	h.expect, fields.Credit = wire.Ready, h.grant()
	fresh := h.resumable() && h.epoch == 0
	if fresh && h.transcript == nil {
		h.session = core.Token{h.env.Random(), h.env.Random()}
		fields.Session = h.session
	}
	m := h.sign(h.greeting(wire.Accept, data, fields))
	if fresh && h.transcript != nil {
		h.session = h.deriveSession()
	}
	if fresh {
		h.session = h.own(h.session)
	}
	return m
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

// linked returns the listener's last message, or nil unless the handshake began over UDP.
func (h *handshake) linked() *wire.CM {
	if !h.udp {
		return nil
	}
	return h.sign(h.message(wire.Linked, nil, nil))
}

// tokenIn returns the token of a ready whose handshake is still to be found.
func (env *Env) tokenIn(ready *wire.CM) [2]uint64 {
	fields := ready.Extension
	if len(env.Secret) > 0 {
		fields = fields[:max(len(fields)-sha256.Size, 0)]
	}
	var hello wire.Hello
	_ = hello.Merge(fields) // a malformed extension has no token, and so finds no handshake
	return hello.Token
}
