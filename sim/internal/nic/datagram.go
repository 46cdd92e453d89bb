package nic

import (
	"bytes"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// maxOvertaking bounds how late a datagram that is reordered comes.
const maxOvertaking = time.Millisecond

// routingHeader stands for a GRH, whose contents are not modelled.
var routingHeader = bytes.Repeat([]byte{0xee}, core.GRHBytes)

func (q *qp) sendDatagrams() {
	for r := q.requests.Front(); r != nil; r = q.requests.Front() {
		if status := q.sendDatagram(r); status != core.WorkOK {
			q.abort(status)
			return
		}
		q.report(core.WorkOK)
		q.retire()
	}
}

func (q *qp) sendDatagram(r *request) core.WorkStatus {
	if r.size > q.adapter.mtu.Bytes() {
		return core.WorkLocalLength
	}
	net, route := q.adapter.net, r.ah.cable
	copies := 1
	if route != nil && route.Suffers(kernel.Duplicate) {
		copies = 2
	}
	for range copies {
		p := net.newPacket(header{
			kind: kindDatagram, toQP: r.PeerQP, fromQP: q.number, key: r.QKey, global: r.ah.global,
			verb: r.Verb, immediate: r.Immediate, size: r.size,
		})
		if !q.load(p, r) {
			net.freePacket(p)
			return core.WorkLocalProtection
		}
		var delay time.Duration
		if route != nil && route.Suffers(kernel.Reorder) {
			delay = q.adapter.dice.Within(maxOvertaking)
		}
		net.launch(route, p, delay)
	}
	return core.WorkOK
}

func (q *qp) receiveDatagram(p *packet) {
	if p.size > q.adapter.mtu.Bytes() || !q.hasReceive() {
		return
	}
	if q.fill(core.GRHBytes, p.payload) != core.WorkOK || p.global && q.fill(0, routingHeader) != core.WorkOK {
		q.fail()
		return
	}
	q.completeReceive(p, core.WorkCompletion{Kind: core.DidReceive, Bytes: uint32(core.GRHBytes + p.size)})
}
