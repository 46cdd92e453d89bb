package cm

import (
	"bytes"
	"cmp"
	"crypto/sha256"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/cm/transport"
	"github.com/fabric/fabric/proto/internal/wire"
)

// After the accept, Go peers agree on the link that their frames take:
//
//	offer   ->            describes the dialer's end, if both sides have an Offerer that applies
//	        <-  answer    describes the listener's end, which is ready to receive
//	        =>  <=        the dialer's end proves the path, unseen by the handshake
//	ready   ->            after UDP, on the TCP connection that the accept has named
//	        <-  linked    only after UDP, since that connection may be waiting in a backlog
//
// Private data in the answer or in ready says why the frames stay on TCP. With a
// secret, each message continues the HMAC.

var errPeerNoOffer = &core.Error{Code: core.Unsupported, Detail: "the peer does not offer RDMA"}

// useUDP comes before the first message. A UDP socket does not know its own address,
// which an offer needs, so each side tells the other.
func (h *handshake) useUDP() {
	h.udp = true
	if h.local.Verbs != 0 {
		h.local.Seen = h.peer
	}
}

// offering reports whether the frames may yet take an offered link.
func (h *handshake) offering() bool {
	return h.local.Verbs != 0 && h.Hello.Verbs != 0 && h.fallback == nil
}

// prepareOffer makes our end, and then calls next. If that fails it declines first.
func (h *handshake) prepareOffer(t cmTransport, dialer bool, next func()) {
	local := t.LocalIP()
	if local.IsUnspecified() {
		local = h.Hello.Seen.Addr()
	}
	h.ours = h.env.Offerer.Prepare(local, dialer, h.declineOr(next))
}

// connectOffer joins our end to the peer's, unless either side has declined. Then it calls next.
func (h *handshake) connectOffer(next func()) {
	if h.offering() {
		h.ours.Connect(h.theirs, h.declineOr(next))
	} else {
		next()
	}
}

// declineOr returns what ends a step of the offer. After a failure the frames stay on TCP, and
// our next message says why.
func (h *handshake) declineOr(next func()) func(*core.Error) {
	return func(err *core.Error) {
		if err != nil {
			text := cmp.Or(err.Detail, "the RDMA device has failed")
			h.fallback, h.excuse = err, []byte(text[:min(len(text), core.MaxPrivateData)])
			h.closeOffer()
		}
		next()
	}
}

func (h *handshake) closeOffer() {
	if h.ours != nil {
		h.ours.Close()
		h.ours = nil
	}
}

func (h *handshake) offer() *wire.CM {
	h.expect = wire.PairAnswer
	return h.sign(h.message(wire.PairOffer, nil, h.ours.Describe()))
}

func (h *handshake) answer() *wire.CM {
	h.expect = wire.Ready
	if h.excuse != nil {
		return h.sign(h.message(wire.PairAnswer, h.excuse, nil))
	}
	return h.sign(h.message(wire.PairAnswer, nil, h.ours.Describe()))
}

// ready returns nil for libfabric, which has no such message.
func (h *handshake) ready() *wire.CM {
	if h.Dialect != wire.Native {
		return nil
	}
	h.expect = wire.Linked
	return h.sign(h.message(wire.Ready, h.excuse, (&wire.Hello{Token: h.Hello.Token}).Append(nil)))
}

// linked returns nil unless the handshake began over UDP.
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
	_ = hello.Merge(fields) // a malformed one has no token, and so finds no handshake
	return hello.Token
}

// recordLinkMessage verifies an accept, or any message after it, and notes what that says.
func (h *handshake) recordLinkMessage(m *wire.CM) (err *core.Error) {
	if !h.verify(m) {
		return errSecretsDiffer
	}
	h.expect = nothing
	switch {
	case m.Type == wire.Accept:
		var tcp wire.Hello
		err = tcp.Merge(m.Extension)
		h.Data, h.Hello.Port, h.Hello.Token = bytes.Clone(m.Data), tcp.Port, tcp.Token
	case len(m.Data) > 0 && h.offering() && (m.Type == wire.PairAnswer || m.Type == wire.Ready):
		h.fallback = core.Errorf(core.Unsupported, "the peer says: %q", m.Data)
		h.closeOffer()
	case m.Type == wire.PairOffer || m.Type == wire.PairAnswer:
		h.theirs = bytes.Clone(m.Extension)
	}
	return err
}

// established ends a handshake whose last message has passed on conn.
func (h *handshake) established(conn transport.Conn) *Established {
	made := &Established{Granted: int(h.local.Credit), Agreed: h.Agreed, Fallback: h.fallback, peer: conn.Peer()}
	if h.local.Verbs != 0 && h.Hello.Verbs == 0 {
		made.Fallback = errPeerNoOffer
	}
	made.Open = conn.Link(wire.Codec{Dialect: h.Dialect, BigEndian: h.bigEndian}, h.ours)
	h.ours = nil
	return made
}
