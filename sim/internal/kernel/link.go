package kernel

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/dice"
)

// loopbackLatency bounds the delay within a machine.
const loopbackLatency = 10 * time.Microsecond

// idealBuffer is the size of each socket's buffers on an ideal machine.
const idealBuffer = 1 << 20

// A link carries packets from one machine to another, or to itself.
type link struct {
	from, to *Machine
	dice     *dice.Dice // for sizes and delays
	luck     luck
	blocks   int
	delay    time.Duration // on top of every latency
	cuts     []*Trap       // the first counts bytes, and the rest wait
	carried  int

	lastDatagram core.Time // when it arrives
}

func (m *Machine) linkTo(peer *Machine) *link {
	l := m.links[peer]
	if l == nil {
		l = &link{from: m, to: peer, dice: m.net.Dice.Derive(m.name).Derive(peer.name)}
		l.luck = newLuck(l.dice)
		m.links[peer] = l
	}
	return l
}

// latency draws a one-way delay.
func (l *link) latency() time.Duration {
	most := l.from.net.MaxLatency
	if l.from == l.to || l.from.ideal {
		most = min(most, loopbackLatency)
	}
	return most/10 + l.dice.Within(most-most/10)
}

// buffer draws the size of a socket's buffer.
func (l *link) buffer() int {
	if l.from.ideal {
		return idealBuffer
	}
	return l.dice.Scale(l.from.net.MinBuffer, l.from.net.MaxBuffer)
}

// admits decides whether a packet gets on its way.
func (l *link) admits() bool {
	return !l.from.off && l.blocks == 0 && (l.from == l.to || !l.suffers(Loss))
}

// delivers reports whether a packet that has come to the end of l is taken in.
func (l *link) delivers() bool { return !l.to.off && l.blocks == 0 }

// Block drops every packet from m to peer, until heal.
func (m *Machine) Block(peer *Machine) (heal func()) {
	m.noteFault(Partition, peer.name)
	return raise(&m.linkTo(peer).blocks)
}

// Carried returns how many bytes of TCP payload have arrived from m at peer.
func (m *Machine) Carried(peer *Machine) int { return m.linkTo(peer).carried }

// ResetAfter resets the connection that carries the nth byte from m to peer,
// counting from now or from the reset that was scripted before.
func (m *Machine) ResetAfter(peer *Machine, n int) *Trap {
	l, t := m.linkTo(peer), &Trap{left: max(n, 0), every: max(n, 0)}
	l.cuts = append(l.cuts, t)
	return t
}

// BlockAfter is ResetAfter that makes the connection lose all that comes to peer, for d.
func (m *Machine) BlockAfter(peer *Machine, n int, d time.Duration) *Trap {
	t := m.ResetAfter(peer, n)
	t.blackout = max(d, 1)
	return t
}

// DelayAfter is BlockAfter where what is sent in that time takes d longer.
func (m *Machine) DelayAfter(peer *Machine, n int, d time.Duration) *Trap {
	t := m.BlockAfter(peer, n, d)
	t.late = true
	return t
}

// carry is offered n new bytes of a stream. It returns how many arrive, and whether
// a reset follows them, or else a trap of another kind has sprung.
func (l *link) carry(n int) (passed int, reset bool, sprung *Trap) {
	for len(l.cuts) > 0 && l.cuts[0].spent() {
		l.cuts = l.cuts[1:]
	}
	switch {
	case len(l.cuts) > 0 && l.cuts[0].left <= n:
		t := l.cuts[0]
		n, reset, t.Sprung = t.left, t.blackout == 0, true
		t.left += t.every
		if reset {
			l.from.noteFault(Reset, l.to.name)
		} else {
			sprung = t
			l.from.noteTimedFault(Partition, l.to.name, t.blackout)
		}
	case l.suffers(Reset):
		n, reset = l.luck[Reset].Below(n+1), true
	}
	if len(l.cuts) > 0 {
		l.cuts[0].left -= n
	}
	l.carried += n
	return n, reset, sprung
}

// after returns the time at which d will have passed.
func (n *Network) after(d time.Duration) core.Time { return n.Clock.Now().Add(d) }
