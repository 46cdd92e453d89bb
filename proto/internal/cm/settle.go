package cm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// After the accept, Go peers settle which link their data takes:
//
//	offer   ->            the dialer's queue pair, if both sides may have verbs
//	        <-  answer    the listener's, ready to receive
//	probe   =>  <=        there and back, on the queue pairs
//	ready   ->            after UDP, on the TCP link that the accept has offered
//	        <-  linked    only after UDP, since that link may be waiting in a backlog
//
// Private data in the answer or in ready says why the data stays on TCP. With a
// secret, each message continues the HMAC.

var errPeerNoVerbs = &core.Error{Code: core.Unsupported, Detail: "the peer does not offer RDMA"}

// useUDP comes before the first message. A UDP socket does not know its own address,
// which picks the NIC, so each side tells the other.
func (h *handshake) useUDP() {
	h.udp = true
	if h.local.Verbs != 0 {
		h.local.Seen = h.peer
	}
}

// triesVerbs reports whether the data may yet take a queue pair.
func (h *handshake) triesVerbs() bool {
	return h.local.Verbs != 0 && h.Hello.Verbs != 0 && h.fallback == nil
}

// decline keeps the data on TCP. Our next message says why.
func (h *handshake) decline(why *core.Error) {
	text := cmp.Or(why.Detail, "the RDMA device has failed")
	h.fallback, h.excuse = why, []byte(text[:min(len(text), core.MaxPrivateData)])
}

func (h *handshake) offer(ours core.PairAddr) *wire.CM {
	h.expect = wire.PairAnswer
	return h.sign(h.message(wire.PairOffer, nil, wire.AppendPair(nil, ours)))
}

// answer ignores ours once we have declined.
func (h *handshake) answer(ours core.PairAddr) *wire.CM {
	h.expect = wire.Ready
	if h.excuse != nil {
		return h.sign(h.message(wire.PairAnswer, h.excuse, nil))
	}
	return h.sign(h.message(wire.PairAnswer, nil, wire.AppendPair(nil, ours)))
}

// ready returns nil for libfabric, which has no such message.
func (h *handshake) ready() *wire.CM {
	if h.Version == 0 {
		return nil
	}
	h.expect = wire.Linked
	return h.sign(h.message(wire.Ready, h.excuse, (&wire.Hello{Token: h.Hello.Token}).Append(nil)))
}

// linked returns nil unless the link is a new one.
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
	_ = hello.Merge(fields) // without its token it belongs to nobody
	return hello.Token
}

// settle takes an accept, or any message after it. Then it is our turn.
func (h *handshake) settle(m *wire.CM) (err *core.Error) {
	if !h.verify(m) {
		return errSecretsDiffer
	}
	h.expect = nothing
	switch {
	case m.Type == wire.Accept:
		var link wire.Hello
		err = link.Merge(m.Extension)
		h.Data, h.Hello.Port, h.Hello.Token = bytes.Clone(m.Data), link.Port, link.Token
	case len(m.Data) > 0 && h.triesVerbs() && (m.Type == wire.PairAnswer || m.Type == wire.Ready):
		h.fallback = core.Errorf(core.Unsupported, "the peer says: %q", m.Data)
	case m.Type == wire.PairOffer || m.Type == wire.PairAnswer:
		h.pair, err = wire.ParsePair(m.Extension)
	}
	return err
}

// localIP returns our address on the path to the peer.
func (h *handshake) localIP(c carrier) netip.Addr {
	if ip := c.localIP(); !ip.IsUnspecified() {
		return ip
	}
	return h.Hello.Seen.Addr()
}
