package drills

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/fabric/fabric"
)

// What a datagram can bring in place of a message.
const udpSilence, udpCookie, udpForgotten = 0xf0, 0xf1, 0xf2

// A udpMock is one side of an attempt over UDP, with no handshake of the library behind it.
type udpMock struct {
	d       *drill
	socket  *fabric.Endpoint
	peer    fabric.Addr
	step    byte // of the last datagram that has come
	attempt uint64
	cookie  [24]byte
}

func (d *drill) mockUDP(f *fabric.Fabric, peer fabric.Addr, attempt uint64) udpMock {
	return udpMock{d: d, socket: must(f.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{Datagram: true})), peer: peer, attempt: attempt}
}

func (u *udpMock) send(step byte, message []byte) {
	header := binary.LittleEndian.AppendUint64(append([]byte("GOFABUD1"), step), u.attempt)
	succeeds(u.socket.Send(u.d.ctx, u.peer, slices.Concat(header, u.cookie[:], message)))
	u.d.sleep(moment / 100) // the peer's buffer may hold only one datagram
}

// hear requires a kind of datagram, and keeps its numbers and any cookie that it hands out.
func (u *udpMock) hear(kind byte) (heard request) {
	const header = 41
	b, wait := make([]byte, 512), moment
	if kind == udpSilence {
		wait /= 50
	}
	n, from, err := u.socket.Recv(u.d.within(wait), b)
	switch cookie := [24]byte(b[17:]); {
	case err != nil:
		heard.kind = udpSilence
	case n > header:
		heard, u.peer, u.step, u.attempt = parseSpeech(b[header:n]), from, b[8], binary.LittleEndian.Uint64(b[9:])
	case cookie == [24]byte{}:
		heard.kind = udpForgotten
	default:
		heard.kind, u.cookie = udpCookie, cookie
	}
	require(heard.kind == kind, "a datagram should bring %#x, and has brought %#x", kind, heard.kind)
	return heard
}

func (u *udpMock) ask(step byte, message []byte, answer byte) {
	u.send(step, message)
	u.hear(answer)
}

// another returns a new attempt from the same socket, which has its cookie.
func (u udpMock) another(attempt uint64) udpMock {
	u.attempt, u.cookie = attempt, [24]byte{}
	u.ask(1, speech(cmRequest), udpCookie)
	return u
}

// greet takes an attempt as far as the proof.
func (u *udpMock) greet(changes ...func(*request)) {
	*u = u.another(u.attempt)
	u.ask(1, speech(cmRequest, changes...), cmChallenge)
	u.send(2, speech(cmProof, changes...))
}

// cookies requires that a listener over UDP keeps nothing before a valid cookie, answers each step once however often it comes, and keeps
// to MaxPending.
func (d *drill) cookies() {
	a, b := d.open(0, fabric.Config{}), d.witness(1, fabric.Config{})
	l, narrow := d.listen(b.Fabric, fabric.ListenOptions{UDP: true}), d.listen(b.Fabric, fabric.ListenOptions{UDP: true, MaxPending: 1})
	asking, proof := speech(cmRequest, ofDial(1)), speech(cmProof)
	u, neighbour := d.mockUDP(a, l.Addr(), 0).another(1), d.mockUDP(a, l.Addr(), 0).another(1)
	second, unused := u.another(2), u.another(3)
	spoilt := []udpMock{u, u, u, u, u}
	spoilt[0].cookie[0]++
	spoilt[1].cookie[23]++
	spoilt[2].attempt, spoilt[3].socket, spoilt[4].peer = 9, neighbour.socket, narrow.Addr()
	refuseSpoilt := func() {
		for _, s := range spoilt {
			s.ask(1, asking, udpForgotten)
		}
	}
	refuseSpoilt()
	u.ask(2, asking, udpForgotten)
	u.ask(1, speech(cmRequest, unmarked), udpSilence)
	b.rests()
	u.ask(1, asking, cmChallenge)
	refuseSpoilt()
	u.ask(1, asking, cmChallenge)
	u.ask(3, proof, udpSilence)
	neighbour.ask(1, asking, udpSilence)
	for _, step := range []byte{2, 2, 3} {
		u.ask(step, proof, udpSilence)
	}
	succeeds(d.shown(l).Reject(nil))
	u.hear(cmReject)
	second.ask(1, asking, cmChallenge)
	second.ask(2, proof, cmReject) // the program has answered this dial
	u.ask(2, proof, cmReject)
	u.ask(3, proof, udpSilence)
	d.sleep(drillTimeout)
	unused.ask(1, asking, udpForgotten)
	d.sleep(drillTimeout)
	u.ask(2, proof, udpForgotten)
	b.rests()

	// Only a ready over TCP takes up an invitation.
	u.greet(ofDial(1))
	accepted := d.accepting(d.ctx, d.shown(l))
	token := echoing(u.hear(cmAccept), tokenField)
	d.mockDial(l.Addr(), speech(cmProof, token)).isDropped()
	second = u.another(4)
	second.ask(1, speech(cmReady, token), udpSilence)
	u.ask(3, speech(cmReady, token), udpSilence)
	fails(errOf(accepted()), fabric.ErrProtocol, "out of turn")
	u.ask(3, speech(cmReady, token), udpForgotten)
	succeeds(l.Close())
	b.rests()

	silent := d.mockDial(narrow.Addr(), nil)
	u.peer = narrow.Addr()
	u, second = u.another(1), u.another(2)
	u.ask(1, asking, cmChallenge)
	silent.isDropped()
	second.ask(1, asking, udpSilence)
	d.sleep(evictionGrace)
	second.ask(1, asking, cmChallenge)
	u.ask(2, proof, udpForgotten)
}

// udpAnswers requires that a dial over UDP takes only the answer to its last datagram, and starts anew if its listener has dropped it.
func (d *drill) udpAnswers() {
	a := d.witness(0, fabric.Config{})
	u, links := d.mockUDP(a.Fabric, fabric.Addr{}, 0), must(d.hosts[0].Listen(port))
	defer links.Close()
	dial := func(kind error, words ...string) func() {
		return d.dialing(a.Fabric, u.socket.Addr().String(), fabric.DialOptions{UDP: true}, kind, words...)
	}
	invite := func(port uint64) {
		u.hear(cmRequest)
		u.send(0, refusal(forProgram))
		u.send(1, speech(cmChallenge))
		u.hear(cmProof)
		u.send(2, speech(cmAccept, withField(portField, port), withField(sessionField, 1)))
	}
	trap := d.hosts[0].FailCall("sendmmsg", 1, syscall.ENETUNREACH)
	d.takes(0, dial(fabric.ErrUnreachable))
	require(trap.Sprung(), "the dial has sent nothing")
	for i, errno := range []syscall.Errno{syscall.EPERM, syscall.EIO} { // these may pass
		d.hosts[0].FailCall("sendmmsg", 1, errno)
		dialled := dial(fabric.ErrProtocol, "offers no link")
		invite(uint64(i) << 16)
		dialled()
	}
	dialled := dial(fabric.ErrVersion)
	u.hear(cmRequest)
	u.cookie[0] = 1
	u.send(1, nil)
	u.hear(cmRequest)
	u.cookie[0] = 0
	u.send(1, nil)
	for _, answer := range [][]byte{nil, {9}} { // a listener that hangs up or garbles has made no session
		invite(port)
		m := mockPeer{must(links.Accept(d.ctx)), d}
		m.hear(cmReady)
		m.say(answer)
		m.Close()
	}
	dialled()
	require(a.Stats().DialRetries == 2, "the dialer has %+v", a.Stats())
}
