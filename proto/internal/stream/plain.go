package stream

import (
	"math"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// plain adapts to libfabric's own protocol, whose answers carry no ids: acks, and
// read responses, each come in the order of their requests. An offer is known by an index
// of one byte, and its ack takes its turn from the chunk that follows it.
type plain struct {
	acks, reads idQueue
	offers      []uint16 // the id of the exchange for each index from 1, or noOffer
}

const noOffer = math.MaxUint16

// outgoing notes what f will be answered by, and reports whether it goes on the wire.
func (p *plain) outgoing(f *wire.Frame) bool {
	switch {
	case f.Type == wire.Read:
		p.reads.push(f.ID)
	case f.Type == wire.Offer:
		i := slices.Index(p.offers, noOffer)
		if i < 0 {
			i, p.offers = len(p.offers), append(p.offers, noOffer)
		}
		p.offers[i], f.ID = uint16(f.ID), uint64(i+1)
	case f.Type == wire.Chunk:
		p.acks.push(f.ID)
		i := slices.Index(p.offers, uint16(f.ID))
		p.offers[i], f.ID = noOffer, uint64(i+1)
	case f.Opens():
		p.acks.push(f.ID)
	}
	return f.Type < wire.Credit
}

// incoming gives an answer its id, and marks a request as having none.
func (p *plain) incoming(f *wire.Frame) *core.Error {
	expected := true
	switch f.Type {
	case wire.Reply:
		f.ID, expected = p.acks.pop()
	case wire.Data:
		f.ID, expected = p.reads.pop()
	case wire.Proceed:
		f.ID, expected = p.offered(f.ID)
	case wire.Message, wire.Read, wire.Write:
		f.Flags |= wire.InOrder
	}
	if !expected {
		return core.Errorf(core.Protocol, "a %v for no request", f.Type)
	}
	return nil
}

func (p *plain) offered(index uint64) (id uint64, ok bool) {
	if index == 0 || index > uint64(len(p.offers)) {
		return 0, false
	}
	return uint64(p.offers[index-1]), p.offers[index-1] != noOffer
}

// An idQueue holds at most data.MaxIDs.
type idQueue struct {
	ids  []uint16
	head int
}

func (q *idQueue) push(id uint64) {
	if q.head > len(q.ids)/2 {
		q.ids, q.head = q.ids[:copy(q.ids, q.ids[q.head:])], 0
	}
	q.ids = append(q.ids, uint16(id))
}

func (q *idQueue) pop() (uint64, bool) {
	if q.head == len(q.ids) {
		return 0, false
	}
	q.head++
	return uint64(q.ids[q.head-1]), true
}
