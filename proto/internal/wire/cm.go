package wire

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

// The versions of the protocol between Go peers that this release speaks.
const (
	MinVersion = 2
	MaxVersion = 2
)

// The bounds of a CM message.
const (
	CMHeader     = 32
	maxExtension = 768
	MaxCM        = CMHeader + core.MaxPrivateData + maxExtension
)

// A CMType is a kind of connection-management message.
type CMType uint8

// libfabric's messages, then those that pass only between Go peers.
const (
	Request CMType = 0
	Accept  CMType = 1
	Reject  CMType = 6

	Challenge  CMType = 0x80
	Proof      CMType = 0x81
	Ready      CMType = 0x82
	LinkOffer  CMType = 0x83
	LinkAnswer CMType = 0x84
	Linked     CMType = 0x85
	Confirm    CMType = 0x86 // the listener's proof of the secret
	Disclose   CMType = 0x87 // the private data that the request has withheld
	Pending    CMType = 0x88 // the listener's program has the request, and has not answered yet
	Withdraw   CMType = 0x89 // the dialer has given up, and will not come back
)

var cmNames = map[CMType]string{
	Request: "request", Accept: "accept", Reject: "reject", Challenge: "challenge", Proof: "proof", Ready: "ready",
	LinkOffer: "offer", LinkAnswer: "answer", Linked: "linked", Confirm: "confirm", Disclose: "disclose", Pending: "pending",
	Withdraw: "withdraw",
}

func (t CMType) String() string {
	if name, ok := cmNames[t]; ok {
		return name
	}
	return fmt.Sprintf("type %#x", uint8(t))
}

// A Reason says why a Go listener rejects.
type Reason uint8

// The reasons.
const (
	ByProgram Reason = iota
	NoVersion
	NoSecret
	AtLimit
	Crossed // try again: the listener has, or is making, a connection to the dialer
	WrongKind
	NoLane
	Resolved // a datagram endpoint makes no connection; its queue pair is in the private data
	Busy     // try again: the listener has no room yet
	NoSession
	NoTLS       // the listener needs TLS
	NotAdmitted // by the hook of an endpoint
)

// RequestFlags tell a listener what it must know before it has the dialer's Hello. Unknown flags are ignored.
type RequestFlags uint8

// The flags.
const (
	WantsChallenge RequestFlags = 1 << iota // the dialer's Hello is to come before the program sees the request
	Withheld                                // the private data follows the listener's proof
	Resumable                               // the dialer has FeatureResume
	MayOffer                                // its Hello has Links
)

// DialMask has the bits of CM.Dial that fit into a header.
const DialMask = 1<<48 - 1

const (
	dialerMagic   = "GOFABREQ"
	listenerMagic = "GOFABRSP"
)

// A CM is a connection-management message.
type CM struct {
	Type      CMType
	BigEndian bool // the sender is big-endian, and so are its frames
	Data      []byte

	// The rest is only in a message with our marker.
	Native         bool
	Oldest, Newest uint8 // the range of versions offered; both are the chosen version in later messages
	Reason         Reason
	Flags          RequestFlags
	Dial           uint64 // random, and the same in all the requests of one dial
	Extension      []byte // a request has one only if it resumes a session, since libfabric would take it for frames
}

func (t CMType) magic() string {
	if t == Request || t == Proof || t == Ready || t == LinkOffer || t == Disclose || t == Withdraw {
		return dialerMagic
	}
	return listenerMagic
}

// Append appends m's bytes to b.
func (m *CM) Append(b []byte) []byte {
	var h [CMHeader]byte
	h[0], h[1] = libfabricVersion, byte(m.Type)
	binary.BigEndian.PutUint16(h[2:], uint16(len(m.Data)))
	if m.Native {
		h[4], h[5], h[6], h[7] = m.Oldest, m.Newest, byte(m.Reason), byte(m.Flags)
		copy(h[8:], m.Type.magic())
		binary.BigEndian.PutUint64(h[16:], uint64(len(m.Extension))<<48|m.Dial&DialMask)
	}
	if m.Type != Reject {
		h[24] = 1
	}
	b = slices.Grow(b, CMHeader+len(m.Data)+len(m.Extension))
	return append(append(append(b, h[:]...), m.Data...), m.Extension...)
}

func marked(h []byte) bool { return string(h[8:16]) == CMType(h[1]).magic() }

// maxLibfabricVersion is the highest first byte that is taken for a version of libfabric's.
// Text, which may begin with a tab or a newline, and TLS records begin above it.
const maxLibfabricVersion = 8

// ErrForeign says that the peer's bytes are not of this protocol, in any version.
var ErrForeign = &core.Error{Code: core.Version, Detail: "the peer does not speak libfabric's protocol; is it another kind of service?"}

func wrongVersion(first byte) *core.Error {
	if first == 0 || first > maxLibfabricVersion {
		return ErrForeign
	}
	return core.Errorf(core.Version, "the peer's first byte is %#x, not libfabric's version %d; is it another kind of service?", first, libfabricVersion)
}

// CMSize returns the size of the message that starts b, or CMHeader if b is shorter than a
// header. It fails as early as it can.
func CMSize(b []byte) (int, *core.Error) {
	if len(b) > 0 && b[0] != libfabricVersion {
		return 0, wrongVersion(b[0])
	}
	if len(b) < CMHeader {
		return CMHeader, nil
	}
	data, extension := int(binary.BigEndian.Uint16(b[2:])), 0
	if marked(b) {
		extension = int(binary.BigEndian.Uint16(b[16:]))
	}
	if data > core.MaxPrivateData || extension > maxExtension {
		return 0, core.Errorf(core.Protocol, "a handshake message with %d bytes of private data and %d more", data, extension)
	}
	return CMHeader + data + extension, nil
}

// ParseCM decodes exactly one message. The result points into b.
func ParseCM(b []byte) (*CM, *core.Error) {
	size, err := CMSize(b)
	if err != nil {
		return nil, err
	}
	if size != len(b) {
		return nil, core.Errorf(core.Protocol, "a handshake message of %d bytes that should have %d", len(b), size)
	}
	end := CMHeader + int(binary.BigEndian.Uint16(b[2:]))
	m := &CM{Type: CMType(b[1]), Data: b[CMHeader:end:end], BigEndian: binary.LittleEndian.Uint64(b[24:]) != 1}
	if marked(b) {
		m.Native, m.Oldest, m.Newest, m.Reason, m.Flags = true, b[4], b[5], Reason(b[6]), RequestFlags(b[7])
		m.Dial, m.Extension = binary.BigEndian.Uint64(b[16:])&DialMask, b[end:]
	}
	return m, nil
}
