package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

// libfabric's rendezvous has no way to withdraw an offer: once the peer asks for the
// message, all of it must follow. So a send that is cancelled leaves a copy behind.

// maxCanceledBytes bounds those copies, for one connection.
const maxCanceledBytes = 3 << 19

var errOfferGone = &core.Error{
	Code:   core.Reset,
	Detail: "the peer asked for a long message whose send had failed, which libfabric's protocol cannot survive",
}

// cancelOffer ends the operation of an offer whose bytes have not gone to libfabric.
func (r *request) cancelOffer(err *core.Error) {
	m := r.m
	if !r.faulted && r.size <= maxCanceledBytes-m.canceledBytes {
		m.shared.Marks.Hit(mark.OfferCopied)
		copied := r.buf.AppendTo(m.shared.Buffer(r.size)[:0])
		if !r.buf.Faulted() {
			r.copy = copied
			m.canceledBytes += r.size
		}
	}
	r.complete(err, false)
	if r.matched {
		r.proceedWithCopy()
	}
}

// proceedWithCopy answers the peer's Proceed for a send that has been cancelled.
func (r *request) proceedWithCopy() {
	if r.copy != nil {
		r.stream()
		return
	}
	r.node.Remove()
	r.m.link.Fail(errOfferGone)
}

func (r *request) sendCopy(out *Out) {
	out.Size, out.Payload, out.Buffer = uint64(r.size), core.NewVec(r.copy, nil), r.copy
	r.m.canceledBytes -= r.size
	r.copy = nil
}
