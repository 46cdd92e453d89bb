package nic

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/clock"
)

// Linux repeats a message of InfiniBand's CM 15 times, 4.3 s apart. On iWARP the model
// waits as long in all, and repeats sooner.
const (
	cmTimeout  = ackUnit << 20
	cmPatience = 16 * cmTimeout
)

type letterKind uint8

const (
	letterRequest letterKind = iota
	letterResponse
	letterReady
	letterReject
	letterLeave
	letterLeft
)

// A letter is a message between two IDs.
type letter struct {
	kind   letterKind
	reason core.RejectReason
	offer
}

// An outbox delivers letters in order, also after its ID is closed. It repeats only
// those that were lost, which looks the same as acknowledging and dropping repeats.
// An ID writes at most one letter of each kind, and a reject in reply.
type outbox struct {
	letters  []letter
	courier  clock.Timer
	inFlight bool
	since    core.Time // when the first letter was first sent
}

func (i *id) mail(l letter) {
	if i.adapter.machine.Off() || i.adapter.removed || i.lost() {
		i.dropMail()
		return
	}
	if i.letters = append(i.letters, l); len(i.letters) == 1 {
		i.since = i.adapter.now()
		i.dispatch()
	}
}

func (i *id) dropMail() {
	i.letters, i.inFlight = nil, false
	i.clock().Stop(&i.courier)
}

func (i *id) dispatch() {
	var arrival core.Time
	if arrival, i.inFlight = i.cable.depart(0); i.inFlight {
		i.clock().Set(&i.courier, arrival)
	} else {
		i.retryLater()
	}
}

func (i *id) retryLater() {
	delay := cmTimeout
	if i.isIWARP() {
		delay = tcpTimeout
	}
	i.inFlight = false
	i.clock().Set(&i.courier, i.adapter.now().Add(delay))
}

// carry runs when the first letter arrives, or is due to be sent again.
func (i *id) carry() {
	switch l := i.letters[0]; {
	case !i.inFlight && i.adapter.now().Sub(i.since) >= cmPatience:
		i.giveUp()
	case !i.inFlight:
		i.dispatch()
	case !i.cable.arrive(nil) || l.kind == letterRequest && !i.cable.to.ring(i, l):
		i.retryLater()
	default:
		i.letters, i.since = i.letters[1:], i.adapter.now()
		if len(i.letters) > 0 {
			i.dispatch()
		}
		if l.kind != letterRequest && i.peer != nil {
			i.peer.read(l)
		}
	}
}
