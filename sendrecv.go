package fabric

import (
	"cmp"
	"context"

	"github.com/fabric/fabric/internal/core"
)

// SendRecv posts recv and then send, and waits for both. So the receive is there for a reply that
// is [Expected], and two peers that exchange long messages do not wait for each other.
//
// It returns the completion of recv. The error is the send's, if that has failed, which cancels
// the receive. Otherwise it is the receive's. Both buffers are the caller's again on any return.
func (c *Conn) SendRecv(ctx context.Context, send, recv Op) (Completion, error) {
	var done [1]Completion
	pair := c.loop.NewSyncPair()
	posted, refusal := false, cmp.Or(c.prepare(&send, Send, &pair.Send), c.prepare(&recv, Recv, &pair.Recv))
	if refusal == nil {
		posted, refusal = pair.Run(ctx, c.conn)
	}
	if posted {
		raise(done[:], &pair.Recv)
	} else {
		done[0] = Completion{ID: recv.ID, Kind: recv.Kind, Conn: c, Err: recv.refusal(refusal)}
	}
	err := done[0].Err
	if refusal != nil {
		err = (&Op{Kind: Send, Conn: c}).refusal(refusal)
	} else if pair.Send.Err != nil {
		err = opError(Send, c.String(), &pair.Send.Common)
	}
	pair.Free()
	return done[0], err
}

// prepare checks one half of a SendRecv, and lowers it.
func (c *Conn) prepare(op *Op, kind Kind, to *core.Op) *core.Error {
	op.Conn = cmp.Or(op.Conn, c)
	switch {
	case op.Kind != kind || op.Conn != c || op.Flags&(Chained|Multi) != 0:
		return core.Errorf(core.Invalid, "SendRecv takes a Send and a Recv on its own connection, with neither Chained nor Multi")
	case op.simple():
		to.ID = op.ID
		op.lowerSimple(to)
		return nil
	}
	err := op.check()
	if err == nil {
		op.lower(to)
	}
	return err
}
