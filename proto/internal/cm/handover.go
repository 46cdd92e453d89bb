package cm

import "github.com/fabric/fabric/internal/core"

var errHandedOver = &core.Error{Code: core.Closed, Detail: "the listener has been handed over"}

// HandOver gives up l's sockets, and calls drained once its last handshake has ended.
//
// Handshakes over UDP are dropped, since their datagrams and links now go to the
// successor. That does not know their cookies and says so, and they start again.
func (l *Listener) HandOver(drained func(*core.Error)) (core.Files, *core.Error) {
	if l.draining {
		return core.Files{}, errHandedOver
	}
	var packets core.PacketSocket
	if l.udp != nil {
		packets = l.udp.socket
	}
	files, err := l.env.IO.Export(l.acceptor, packets)
	if err != nil {
		return files, err
	}
	l.HandleReady(core.Readable) // the portable back end may hold a connection that the kernel no longer has
	l.acceptor.Close()
	if l.udp != nil {
		l.udp.abortCalls(errHandedOver)
		l.udp.close()
	}
	l.draining = true
	l.resume.Fire = func() {
		if l.silent.Len()+l.talking.Len()+l.waiting.Len() == 0 {
			drained(errHandedOver)
		}
	}
	l.checkDrained()
	return files, nil
}

// checkDrained follows each handshake's end. It looks through a timer, so that the owner
// does not close l in the middle of that handshake's step.
func (l *Listener) checkDrained() {
	if l.draining && !l.closed {
		l.env.Clock.Set(&l.resume, l.env.Clock.Now)
	}
}

// abortCalls ends the handshakes that still need the UDP socket.
func (a *answerer) abortCalls(err *core.Error) {
	for a.live.Len() > 0 {
		a.live.Front().request.drop(err) // which takes its call off the list
	}
}
