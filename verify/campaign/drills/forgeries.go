package drills

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// A request is a dialer's first message, or another message of a handshake, as docs/wire-protocol.md has it.
type request struct {
	first, kind    byte
	oldest, newest byte
	marked         bool
	reason, flags  byte // the flags are toggled from those of a dialer that can resume
	dial           byte
	data           []byte
	hello          map[byte]uint64 // by the fields' numbers
	tail           []byte          // follows the hello
	halfClose      bool            // the end of the stream comes right behind it
}

// The numbers of a hello's fields.
const (
	incarnationField, timeoutField, creditField, eagerField, requestsField = 4, 5, 6, 7, 8
	laneField, toLaneField, sessionField, epochField                       = 10, 11, 18, 20
	secretField, instanceField, portField, tokenField                      = 3, 9, 12, 13
	linksField, featuresField, offeredField, lastField                     = 15, 17, 21, 26
	addressField, unknownField                                             = 0x40, 0x7f
)

// The kinds of message, and the flags of a request.
const (
	cmRequest, cmAccept, cmReject                         = 0, 1, 6
	cmChallenge, cmProof, cmReady, cmOffer, cmAnswer      = 0x80, 0x81, 0x82, 0x83, 0x84
	cmLinked, cmConfirm, cmPending, cmWithdraw            = 0x85, 0x86, 0x88, 0x89
	wantsChallengeFlag, resumableFlag, mayOfferFlag  byte = 1, 4, 8
)

// The reasons for a reject.
const forProgram, forVersion, forLimit, forCrossing, forKind, forLane, forResolved, forBusy, forSession = 0, 1, 3, 4, 5, 6, 7, 8, 9

const maxExtension = 768

// resumption returns a valid request to resume a session that does not exist, which no program gets to see.
func resumption() request {
	return request{first: 3, oldest: 2, newest: 2, marked: true, hello: map[byte]uint64{
		incarnationField: 1, timeoutField: uint64(time.Second), eagerField: 1, requestsField: 1, sessionField: 1, epochField: 1,
	}}
}

func (r *request) extension() (b []byte) {
	for field := range byte(lastField + 1) {
		if value := r.hello[field]; value != 0 {
			b = binary.LittleEndian.AppendUint64(append(b, field, 8), value)
		}
	}
	return append(b, r.tail...)
}

func (r *request) bytes() []byte {
	b := make([]byte, 32)
	b[0], b[1], b[24] = r.first, r.kind, 1
	binary.BigEndian.PutUint16(b[2:], uint16(len(r.data)))
	if !r.marked {
		return append(b, r.data...)
	}
	b[4], b[5], b[6], b[7], b[23] = r.oldest, r.newest, r.reason, r.flags^resumableFlag, r.dial
	copy(b[8:], "GOFABRSP")
	if slices.Contains([]byte{cmRequest, cmProof, cmReady, cmOffer, cmWithdraw}, r.kind) {
		copy(b[8:], "GOFABREQ")
	}
	binary.BigEndian.PutUint16(b[16:], uint16(len(r.extension())))
	return append(append(b, r.data...), r.extension()...)
}

// A forgery changes a valid request. If that stays well formed, the listener must refuse it with an answer, and otherwise hang up with none.
type forgery struct {
	answered bool
	change   func(*request)
}

func withField(field byte, value uint64) func(*request) {
	return func(r *request) { r.hello[field] = value }
}

func withTail(tail ...byte) func(*request) { return func(r *request) { r.tail = tail } }

func withVersions(oldest, newest byte) func(*request) {
	return func(r *request) { r.oldest, r.newest, r.hello = oldest, newest, nil }
}

// paddedTo adds unknown fields, up to an extension of n bytes.
func paddedTo(n int) func(*request) {
	return func(r *request) {
		for left := n - len(r.extension()); left > 0; left = n - len(r.extension()) {
			size := min(left-2, 200)
			r.tail = append(append(r.tail, unknownField, byte(size)), make([]byte, size)...)
		}
	}
}

// forgeries has pairs that lie on either side of a bound. Stored scenarios name them by their places.
var forgeries = []forgery{
	{true, withField(timeoutField, uint64(core.MinPeerTimeout))}, {false, withField(timeoutField, uint64(core.MinPeerTimeout)-1)},
	{true, withField(timeoutField, math.MaxInt64)}, {false, withField(timeoutField, math.MaxInt64+1)},
	{true, withField(creditField, core.MaxWindow)}, {false, withField(creditField, core.MaxWindow+1)},
	{true, withField(laneField, math.MaxUint16)}, {false, withField(toLaneField, math.MaxUint16+1)},
	{true, paddedTo(maxExtension)}, {false, paddedTo(maxExtension + 1)},
	{true, func(r *request) { r.data = make([]byte, fabric.MaxPrivateData) }},
	{false, func(r *request) { r.data = make([]byte, fabric.MaxPrivateData+1) }},
	{true, withTail(unknownField, 0)}, {false, withTail(unknownField)}, {false, withTail(unknownField, 1)},
	{true, withTail(0, 1, 0)}, {false, withTail(1, 1, 0)}, {false, withTail(26, 1, 0)},
	{true, withTail(addressField+3, 1, 0)}, {false, withTail(addressField, 1, 0)}, {false, withTail(addressField+2, 5, 0, 0, 0, 0, 0)},
	{false, withField(incarnationField, 0)}, {false, withField(eagerField, 0)}, {false, withField(requestsField, 0)}, {false, withField(epochField, 0)},
	{true, withVersions(1, 1)}, {true, withVersions(3, 4)}, {true, func(r *request) { r.oldest, r.newest = 1, 9 }},
	{false, func(r *request) { r.first = 2 }}, {false, func(r *request) { r.first = 0 }},
	{true, func(r *request) { r.first = 0x16 }},                                              // as TLS begins
	{false, func(r *request) { r.kind = 0x81 }}, {false, func(r *request) { r.kind = 0x82 }}, // a proof, and a ready
	{false, func(r *request) { r.kind, r.marked = 1, false }}, // libfabric's accept
	{true, func(r *request) { r.oldest, r.newest, r.hello, r.halfClose = 1, 1, nil, true }},
	{true, func(r *request) { r.oldest, r.newest, r.hello, r.halfClose = 3, 4, nil, true }},
}

// A Forgery is a stranger's request that is just valid, or just not.
type Forgery struct {
	Bytes     []byte
	HalfClose bool // the end of the stream comes right behind it
	Answered  bool // the listener must refuse it with an answer, and otherwise hang up with none
}

// Forgeries returns them all, for a plan to meet in mid-traffic.
var Forgeries = sync.OnceValue(func() (all []Forgery) {
	for _, f := range forgeries {
		r := resumption()
		f.change(&r)
		all = append(all, Forgery{r.bytes(), r.halfClose, f.answered})
	}
	return all
})
