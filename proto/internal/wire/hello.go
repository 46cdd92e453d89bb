package wire

import (
	"encoding/binary"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

// A Hello is what a Go peer says of itself, in a CM message's extension. It is a
// list of fields, each a number, a length and a value. A field that is absent is
// zero, and one that is unknown is skipped, so a later release can add more.
type Hello struct {
	Nonce       [2]uint64
	HasSecret   uint64
	Incarnation uint64
	Timeout     uint64 // in nanoseconds, after which it takes silence for death
	Credit      uint64 // the window that the receiver of the Hello starts with
	Eager       uint64
	Requests    uint64

	// Of a connectionless endpoint.
	Instance     uint64 // tells it from others that had its address
	Lane, ToLane uint64
	Name         netip.AddrPort

	// The TCP link that an accept offers, when the handshake goes over UDP.
	Port  uint64
	Token [2]uint64

	Verbs    uint64         // 1 if it may be able to move to a queue pair
	Datagram uint64         // 1 if it is an unreliable endpoint on one
	Seen     netip.AddrPort // the receiver's address, in a handshake over UDP that may lead to one

	Dial uint64 // in a dial's later attempts, Nonce[0] of its first
}

// firstAddress is the number of the first field that holds an address.
const firstAddress = 0x40

func (h *Hello) addresses() []*netip.AddrPort { return []*netip.AddrPort{&h.Name, &h.Seen} }

// words lists the 64-bit fields. A field's number is its place here, plus one.
func (h *Hello) words() []*uint64 {
	return []*uint64{
		&h.Nonce[0], &h.Nonce[1], &h.HasSecret, &h.Incarnation, &h.Timeout, &h.Credit, &h.Eager, &h.Requests,
		&h.Instance, &h.Lane, &h.ToLane, &h.Port, &h.Token[0], &h.Token[1], &h.Verbs, &h.Datagram, &h.Dial,
	}
}

// Append appends h's bytes to b.
func (h *Hello) Append(b []byte) []byte {
	for i, word := range h.words() {
		if *word != 0 {
			b = binary.LittleEndian.AppendUint64(append(b, byte(i+1), 8), *word)
		}
	}
	for i, addr := range h.addresses() {
		ip := addr.Addr().AsSlice()
		if addr.IsValid() {
			b = binary.BigEndian.AppendUint16(append(append(b, byte(firstAddress+i), byte(len(ip)+2)), ip...), addr.Port())
		}
	}
	return b
}

var errHello = &core.Error{Code: core.Protocol, Detail: "a malformed handshake message"}

// Merge sets the fields that b has.
func (h *Hello) Merge(b []byte) *core.Error {
	words, addresses := h.words(), h.addresses()
	for len(b) > 0 {
		if len(b) < 2 || len(b)-2 < int(b[1]) {
			return errHello
		}
		field, value := int(b[0]), b[2:2+int(b[1])]
		b = b[2+len(value):]
		switch {
		case field >= 1 && field <= len(words):
			if len(value) != 8 {
				return errHello
			}
			*words[field-1] = binary.LittleEndian.Uint64(value)
		case field >= firstAddress && field < firstAddress+len(addresses):
			port := max(len(value)-2, 0)
			ip, ok := netip.AddrFromSlice(value[:port])
			if !ok {
				return errHello
			}
			*addresses[field-firstAddress] = netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(value[port:]))
		}
	}
	return nil
}
