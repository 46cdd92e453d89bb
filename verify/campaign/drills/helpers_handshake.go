package drills

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A request is a dialer's first message, or another message of a handshake, as docs/wire-protocol.md has it.
type request struct {
	first, kind    byte
	oldest, newest byte
	marked         bool // it has the magic bytes by which Go peers know each other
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

// speech returns the bytes of a valid message in a Go peer's handshake, after some changes.
func speech(kind byte, changes ...func(*request)) []byte {
	r := resumption()
	r.kind, r.hello[epochField], r.hello[sessionField], r.hello[featuresField] = kind, 0, 0, 1
	for _, change := range changes {
		change(&r)
	}
	if kind == cmRequest && r.hello[epochField] == 0 {
		r.hello = nil
	}
	return r.bytes()
}

// refusal returns a reject whose private data is "why".
func refusal(reason byte) []byte {
	return speech(cmReject, withData('w', 'h', 'y'), func(r *request) { r.reason = reason })
}

func unmarked(r *request)                  { r.marked = false }
func withData(data ...byte) func(*request) { return func(r *request) { r.data = data } }
func withFlags(flags byte) func(*request)  { return func(r *request) { r.flags = flags } }
func ofDial(dial byte) func(*request)      { return func(r *request) { r.dial = dial } }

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

// echoing gives a message the two words that a heard one has in a field and the next.
func echoing(heard request, field byte) func(*request) {
	return func(r *request) { r.hello[field], r.hello[field+1] = heard.hello[field], heard.hello[field+1] }
}

// parseSpeech decodes a message of a handshake. It leaves the fields that are not words in the tail.
func parseSpeech(b []byte) request {
	end := 32 + binary.BigEndian.Uint16(b[2:])
	r := request{kind: b[1], reason: b[6], data: b[32:end], hello: map[byte]uint64{}}
	for b = b[end:]; len(b) > 0; b = b[2+int(b[1]):] {
		if b[0] <= lastField {
			r.hello[b[0]] = binary.LittleEndian.Uint64(b[2:])
		} else {
			r.tail = append(r.tail, b[:2+int(b[1])]...)
		}
	}
	return r
}

// field returns the value of a field in the tail of a message that was heard, or nil.
func (r *request) field(number byte) []byte {
	for b := r.tail; len(b) > 0; b = b[2+int(b[1]):] {
		if b[0] == number {
			return b[2:][:b[1]]
		}
	}
	return nil
}

// cEndpointData returns the private data with which a libfabric endpoint introduces itself.
func cEndpointData(version, flags byte, port uint16, pid byte) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{version, flags}, port), 0, 0, 0, pid)
}

// A mockPeer is one side of a handshake over TCP, with no Fabric.
type mockPeer struct {
	*sim.Socket
	d *drill
}

// dialRaw connects to a listener with no Fabric.
func (d *drill) dialRaw(addr netip.AddrPort) *sim.Socket { return must(d.hosts[0].Dial(d.ctx, addr)) }

// mockDial connects to a listener, and says something.
func (d *drill) mockDial(to fabric.Addr, first []byte) mockPeer {
	m := mockPeer{d.dialRaw(to.AddrPort()), d}
	m.say(first)
	return m
}

// say sends bytes, and gives the other side time to react.
func (m mockPeer) say(b []byte) {
	_ = m.Write(m.d.within(moment/5), b) // the peer may hang up first, or not be reading
	m.d.sleep(moment / 20)
}

// read returns the next n bytes.
func (m mockPeer) read(ctx context.Context, n int) ([]byte, error) {
	b := make([]byte, n)
	for have := 0; have < n; {
		got, err := m.Read(ctx, b[have:])
		if err != nil {
			return nil, err
		}
		have += got
	}
	return b, nil
}

// next returns the next message of the handshake.
func (m mockPeer) next(ctx context.Context) (request, error) {
	header, err := m.read(ctx, 32)
	if err != nil {
		return request{}, err
	}
	rest, err := m.read(ctx, int(binary.BigEndian.Uint16(header[2:])+binary.BigEndian.Uint16(header[16:])))
	if err != nil {
		return request{}, err
	}
	return parseSpeech(append(header, rest...)), nil
}

// ask sends a message, and returns the answer however long that takes.
func (m mockPeer) ask(message []byte) request {
	succeeds(m.Write(m.d.ctx, message))
	return must(m.next(m.d.ctx))
}

// hear requires a message of a kind within a moment. It passes over a pending.
func (m mockPeer) hear(kind byte) request {
	r, err := m.next(m.d.within(moment))
	if r.kind == cmPending && kind != cmPending {
		return m.hear(kind)
	}
	require(err == nil && r.kind == kind, "a mock peer should hear %#x, and has heard %+v: %v", kind, r, err)
	return r
}

// isRefused requires a reject, and then the end of the stream.
func (m mockPeer) isRefused(reason byte) {
	r := m.hear(cmReject)
	require(r.reason == reason, "a reject has the reason %d, and should have %d", r.reason, reason)
	m.isDropped()
}

// isDropped requires that the peer closes within a moment, whatever it says first.
func (m mockPeer) isDropped() {
	require(!errors.Is(m.skip(m.d.within(moment)), context.DeadlineExceeded), "a mock peer has not been hung up on")
	m.Close()
}

// skip reads until that fails.
func (m mockPeer) skip(ctx context.Context) (err error) {
	for buf := make([]byte, 256); err == nil; {
		_, err = m.Read(ctx, buf)
	}
	return err
}

// closeLast starts to discard all that comes, and closes once the other side has. It returns what waits for that.
func (m mockPeer) closeLast() (wait func()) {
	return m.d.beside(func() {
		_ = m.skip(m.d.ctx) // either kind of end will do
		m.Close()
	})
}

// answerDial accepts a connection, reads the first n bytes of its request, and sends an answer.
func (d *drill) answerDial(listener *sim.Socket, n int, answer []byte) {
	m := mockPeer{must(listener.Accept(d.ctx)), d}
	must(m.read(d.ctx, n))
	m.closeLast()
	_ = m.Write(d.ctx, answer) // the dialer may hang up first
}

// A dialect is the protocol that a scripted peer speaks. C stands for libfabric, which alone may be big-endian.
type dialect uint8

const (
	asGo dialect = iota
	asC
	asBigEndianC
)

// handshake dials a listener, whose program must accept meanwhile, and returns the socket and the listener's answer.
// Only a Go peer ends its handshake with the message ready.
func (d *drill) handshake(addr netip.AddrPort, speaks dialect, ready []byte) (*sim.Socket, request) {
	m, asking := mockPeer{d.dialRaw(addr), d}, speech(cmRequest, func(r *request) { r.marked = speaks == asGo })
	if speaks == asBigEndianC {
		slices.Reverse(asking[24:32])
	}
	answer := m.ask(asking)
	if speaks == asGo {
		succeeds(m.Write(d.ctx, ready))
	}
	return m.Socket, answer
}
