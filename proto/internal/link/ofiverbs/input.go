package ofiverbs

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

const noSlot = -1

// An arrival is a completion that the session has yet to take as a frame.
type arrival struct {
	kind     wire.Type
	flags    wire.Flags
	id, data uint64
	payload  []byte
	slot     int // that it holds
}

// input is the receiving half of a link.
type input struct {
	arrivals []arrival
	current  arrival // the last that Next has returned

	// Of the current turn.
	mode           link.InputMode
	heard, starved bool
}

// Received implements qp.Owner.
func (l *verbsLink) Received(slot int, c *core.WorkCompletion) {
	a := arrival{kind: wire.Message, slot: slot}
	if c.HasImmediate {
		a.flags, a.data = wire.WithData, uint64(c.Immediate)
	}
	if c.Kind == core.DidReceiveWrite {
		a.kind = wire.Write // of no ranges, since the NIC has placed the bytes
	} else {
		a.payload = l.slot(slot)[:c.Bytes]
	}
	l.arrivals, l.spoke = append(l.arrivals, a), true
}

func (l *verbsLink) BeginInput(mode link.InputMode, _ int) {
	l.mode, l.heard, l.starved = mode, false, false
	if mode != link.Buffered {
		l.q.Reap()
	}
}

// left reports whether all that came before our Goodbye has completed. libfabric has no
// answer to a goodbye, so that counts as one.
func (l *verbsLink) left() bool { return l.leaving && l.working == 0 }

func (l *verbsLink) Next(f *wire.Frame) (payload []byte, ok bool) {
	l.freeSlot()
	if l.mode == link.Buffered {
		return nil, false
	}
	if len(l.arrivals) == 0 {
		*f, l.starved = wire.Frame{Type: wire.Goodbye}, true
		return nil, l.left() || l.q.Err == core.EOF
	}
	a := l.arrivals[0]
	l.current, l.arrivals, l.heard = a, l.arrivals[1:], true
	l.q.Env.Stats.BytesReceived += uint64(len(a.payload))
	*f = wire.Frame{Type: a.kind, Flags: a.flags, ID: a.id, Data: a.data, Size: uint64(len(a.payload))}
	return a.payload, true
}

func (l *verbsLink) Fill(sink *core.Vec) (done bool) {
	sink.Fill(l.current.payload)
	l.freeSlot()
	return true
}

func (*verbsLink) Taken(bool) (position, rest uint64) { return 0, 0 }

func (l *verbsLink) freeSlot() {
	switch slot := l.current.slot; slot {
	case noSlot:
	case l.slots:
		l.working = 0
	default:
		l.q.Receive(slot, l.slot(slot))
	}
	l.current = arrival{slot: noSlot}
}

func (l *verbsLink) EndInput() (heard bool, err *core.Error) {
	l.q.Flush()
	if l.starved {
		err = l.q.Err
	}
	return l.heard, err
}
