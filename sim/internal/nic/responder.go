package nic

import (
	"encoding/binary"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/sim/internal/clock"
	"github.com/fabric/fabric/sim/internal/kernel"
)

const (
	ackEvery    = 8 // packets of a long message
	placingTime = 5 * time.Microsecond
)

type receive struct {
	id   uint64
	slot uint64
	buffer
}

// A responder is the receiving half of a QP.
type responder struct {
	recvSlots slots
	receives  ring[receive]
	expected  uint64 // packet sequence number
	silent    bool   // it has said that it waits for expected, and ignores what is later

	// What the latest atomics returned, so that a repeated one is not applied again.
	results [inFlight]uint64

	// The head of a write's packet, whose tail is in memory already.
	placing packet
	placer  clock.Timer
}

// notReadyDelay decodes an RNR timer: 10, 20, 30, 40, 60, 80, 120 µs and so on, with
// 0 as the longest.
func notReadyDelay(code uint8) time.Duration {
	switch code {
	case 0:
		code = 32
	case 1:
		return 10 * time.Microsecond
	}
	return time.Duration(10+5*(code%2)) * time.Microsecond << (code / 2)
}

func (q *qp) answer(h header) { q.transmit(q.adapter.net.newPacket(h)) }

// serve takes a packet of the peer's request.
func (q *qp) serve(p *packet) {
	if q.placer.Pending() {
		q.clock().Stop(&q.placer)
		q.finishPlacing()
	}
	switch {
	case q.state == core.QPError:
	case p.mtu != q.attr.MTU && p.total > min(p.mtu, q.attr.MTU).Bytes(): // the two count packets differently
	case p.psn > q.expected:
		if !q.silent {
			q.answer(header{kind: kindGap, psn: q.expected})
		}
		q.silent = true
	case fetches(p.verb) && p.reads > int(q.attr.ResponderReads):
		q.refuse(p, core.WorkRemoteInvalid)
	case p.verb == core.VerbRead:
		q.serveRead(p)
	case isAtomic(p.verb):
		q.serveAtomic(p)
	case p.psn < q.expected:
		q.answer(header{kind: kindAck, psn: p.psn})
	case (isSend(p.verb) || hasImmediate(p.verb) && p.last()) && !q.hasReceive():
		q.stall(p)
	case isSend(p.verb):
		q.serveSend(p)
	default:
		q.serveWrite(p)
	}
}

// refuse fails q, and tells the peer. On iWARP the peer sees only the connection end.
func (q *qp) refuse(p *packet, status core.WorkStatus) {
	if !q.isIWARP() {
		q.answer(header{kind: kindRefusal, psn: p.psn, status: status})
	}
	if status == core.WorkRemoteAccess {
		q.failWith(core.QPAccessError)
	} else {
		q.failWith(core.QPInvalidRequest)
	}
}

// stall answers a packet for which no receive is posted.
func (q *qp) stall(p *packet) {
	if q.isIWARP() {
		q.refuse(p, core.WorkRemoteOperation)
		return
	}
	q.silent = true
	q.answer(header{kind: kindNotReady, psn: p.psn, delay: notReadyDelay(q.attr.RNRTimer)})
}

// target returns the memory of p's part, or refuses p. Each packet is checked alone,
// so a request that fails may have been partly applied.
func (q *qp) target(p *packet, right core.NICAccess) ([]byte, bool) {
	memory, ok := q.remote(p.key, p.addr+uint64(p.offset), p.size, right)
	if q.attr.Access&right == 0 || !ok && p.total > 0 {
		q.refuse(p, core.WorkRemoteAccess)
		return nil, false
	}
	return memory, true
}

func (q *qp) passed(p *packet) {
	if p.psn == q.expected {
		q.expected, q.silent = q.expected+1, false
	}
}

func (q *qp) respond(p *packet, data []byte) {
	q.passed(p)
	response := q.adapter.net.newPacket(header{kind: kindResponse, psn: p.psn})
	response.payload = appendPinned(response.payload, data)
	q.transmit(response)
}

func (q *qp) serveRead(p *packet) {
	if memory, ok := q.target(p, core.RemoteRead); ok {
		q.respond(p, memory)
	}
}

func (q *qp) serveAtomic(p *packet) {
	result := &q.results[p.psn%inFlight]
	if p.psn == q.expected {
		if p.addr%wordBytes != 0 {
			q.refuse(p, core.WorkRemoteInvalid)
			return
		}
		word, ok := q.target(p, core.RemoteAtomic)
		if !ok {
			return
		}
		*result, _ = usermem.Update(word, func(old uint64) uint64 { // see storePinned
			switch {
			case p.verb == core.VerbFetchAdd:
				return old + p.compareAdd
			case old == p.compareAdd:
				return p.swap
			}
			return old
		})
	}
	var old [wordBytes]byte
	binary.NativeEndian.PutUint64(old[:], *result)
	q.respond(p, old[:])
}

func (q *qp) serveSend(p *packet) {
	switch q.fill(p.offset, p.payload) {
	case core.WorkOK:
		q.placed(p)
	case core.WorkLocalLength:
		q.refuse(p, core.WorkRemoteInvalid)
	default:
		q.refuse(p, core.WorkRemoteOperation)
	}
}

// fill copies data into the oldest receive, or fails that.
func (q *qp) fill(offset int, data []byte) (status core.WorkStatus) {
	switch r := q.receives.at(0); {
	case offset+len(data) > r.size:
		status = core.WorkLocalLength
	case !r.scatter(q.receiveDomain(), offset, data, core.LocalWrite):
		status = core.WorkLocalProtection
	default:
		return core.WorkOK
	}
	q.failReceive(status)
	return status
}

// serveWrite sometimes places the end of a packet first: bytes land in no order.
func (q *qp) serveWrite(p *packet) {
	memory, ok := q.target(p, core.RemoteWrite)
	switch {
	case !ok:
	case p.size > 1 && p.cable.Suffers(kernel.Fragment):
		head := 1 + q.adapter.dice.Below(p.size-1)
		storePinned(memory[head:], p.payload[head:])
		q.placing.header, q.placing.payload = p.header, append(q.placing.payload[:0], p.payload[:head]...)
		q.clock().Set(&q.placer, q.adapter.now().Add(placingTime))
	default:
		storePinned(memory, p.payload)
		q.placed(p)
	}
}

func (q *qp) finishPlacing() {
	if memory, ok := q.target(&q.placing, core.RemoteWrite); ok {
		storePinned(memory, q.placing.payload)
		q.placed(&q.placing)
	}
}

// placed follows a packet of a send or a write whose payload is in memory.
func (q *qp) placed(p *packet) {
	q.passed(p)
	if p.last() || p.psn%ackEvery == 0 {
		q.answer(header{kind: kindAck, psn: p.psn})
	}
	switch {
	case !p.last():
	case isSend(p.verb):
		q.completeReceive(p, core.WorkCompletion{Kind: core.DidReceive, Bytes: uint32(p.total)})
	case hasImmediate(p.verb):
		q.completeReceive(p, core.WorkCompletion{Kind: core.DidReceiveWrite, Bytes: uint32(p.total)})
	}
}

func (q *qp) completeReceive(p *packet, c core.WorkCompletion) {
	r := q.receives.pop()
	c.ID, c.QP = r.id, q.number
	if c.HasImmediate = hasImmediate(p.verb); c.HasImmediate {
		c.Immediate = p.immediate
	}
	q.recvCQ.add(c, &q.recvSlots, r.slot)
}

func (q *qp) failReceive(status core.WorkStatus) {
	r := q.receives.pop()
	q.recvCQ.add(q.failed(r.id, status, core.DidSend), &q.recvSlots, r.slot)
}
