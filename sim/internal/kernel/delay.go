package kernel

import "time"

// Delay adds d to the journey of every packet that m sends to peer, until heal.
func (m *Machine) Delay(peer *Machine, d time.Duration) (heal func()) {
	m.noteFault(Delay, peer.name)
	l := m.linkTo(peer)
	l.delay += d
	return func() { l.delay, d = l.delay-d, 0 }
}

// Delay returns what is added to the wire's latency for now.
func (w Wire) Delay() time.Duration { return w.link.delay }

// RejectConnects answers the SYNs that come to m with an RST, until heal.
func (m *Machine) RejectConnects() (heal func()) {
	m.Note(Reject)
	return raise(&m.hostile)
}
