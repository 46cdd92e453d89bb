package drills

import (
	"context"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

const readWrite = fabric.RemoteRead | fabric.RemoteWrite

func sendOf(n int) fabric.Op { return fabric.Op{Kind: fabric.Send, Buf: make([]byte, n)} }
func recvOf(n int) fabric.Op { return fabric.Op{Kind: fabric.Recv, Buf: make([]byte, n)} }

// flaggedOp returns op with flags, and an ID by which it can be cancelled.
func flaggedOp(op fabric.Op, flags fabric.Flags, id uint64) fabric.Op {
	op.Flags, op.ID = flags, id
	return op
}

// accessOf returns a read, a write or an atomic on the peer's memoryKey.
func accessOf(kind fabric.Kind, buf []byte, id uint64) fabric.Op {
	return fabric.Op{Kind: kind, ID: id, Key: fabric.RawKey(0, memoryKey), Buf: buf}
}

// These operations wait for an answer from a scripted peer.
var (
	postedLong      = &fabric.Op{Kind: fabric.Send, Buf: make([]byte, victimEager+1)}
	postedDelivered = &fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: make([]byte, 8)}
	postedRead      = &fabric.Op{Kind: fabric.Read, Key: fabric.RawKey(0, 1), Buf: make([]byte, 8)}
	postedPlainRecv = &fabric.Op{Kind: fabric.Recv}
	postedRecv      = &fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Buf: make([]byte, 8)}
)

func (d *drill) endpoint(f *fabric.Fabric, addr string, opts fabric.EndpointOptions) *fabric.Endpoint {
	return must(f.Endpoint(d.ctx, addr, opts))
}

// receives requires a message, from one peer unless from is zero. It returns the sender.
func (d *drill) receives(ep *fabric.Endpoint, from fabric.Addr, text string) fabric.Addr {
	buf := make([]byte, 16)
	c := must(ep.Do(d.within(5*moment), fabric.Op{Kind: fabric.Recv, Addr: from, Buf: buf}))
	require(string(buf[:c.N]) == text, "%q has arrived in place of %q", buf[:c.N], text)
	return c.Addr
}

// shown returns the request that the listener shows its program, and requires that there is no other.
func (d *drill) shown(l *fabric.Listener) *fabric.Request {
	r := must(l.Next(d.within(moment)))
	d.showsNothing(l)
	return r
}

func (d *drill) showsNothing(l *fabric.Listener) {
	fails(errOf(l.Next(d.within(time.Millisecond))), fabric.ErrTimeout)
}

// dialing begins a dial that must end with an error of a kind, and returns what waits for that.
func (d *drill) dialing(f *fabric.Fabric, addr string, opts fabric.DialOptions, kind error, words ...string) (wait func()) {
	return d.beside(func() { fails(errOf(f.Dial(d.ctx, addr, opts)), kind, words...) })
}

// accepting begins an accept, and returns what waits for its outcome.
func (d *drill) accepting(ctx context.Context, r *fabric.Request) func() (*fabric.Conn, error) {
	var conn *fabric.Conn
	var err error
	wait := d.beside(func() { conn, err = r.Accept(ctx, fabric.AcceptOptions{}) })
	return func() (*fabric.Conn, error) {
		wait()
		return conn, err
	}
}

// settleAndAudit waits until all that can happen at once has happened, and applies the laws to that state.
func (d *drill) settleAndAudit() {
	d.sleep(moment / 2)
	d.Audits.Audit()
}

// nextAfter returns a queue's next completion, which must come after a given wait.
func (d *drill) nextAfter(wait time.Duration, q *fabric.Queue) fabric.Completion {
	var out [1]fabric.Completion
	d.takes(wait, func() { must(q.Wait(d.within(wait+moment), out[:], 1)) })
	return out[0]
}

// staysEmpty requires that a queue has no completion once all has settled.
func (d *drill) staysEmpty(q *fabric.Queue) {
	var out [1]fabric.Completion
	d.settleAndAudit()
	require(must(q.Wait(d.ctx, out[:], 0)) == 0, "a queue should be empty, and has %+v", out[0])
}

// failsWithLoss requires an error of a kind that also says that something may not have arrived.
func failsWithLoss(err, kind error, words ...string) {
	fails(err, kind, words...)
	fails(err, fabric.ErrLost)
}

// loseInReset has a send from one host succeed, and resets the connection before the message arrives.
func (d *drill) loseInReset(from int, send func() error) {
	heal := d.Delay(d.hosts[from], d.hosts[1-from], moment/10)
	succeeds(send())
	d.Reset(d.hosts[0], d.hosts[1])
	heal()
	d.settleAndAudit()
}

// exportingHost returns host 1 with a kernel from which a listener's HandOver can take descriptors.
func (d *drill) exportingHost() fabric.Host {
	return tappedHost{d.hosts[1], func(seams *core.Host) { seams.Sys = d.exported.Sys(seams.Sys) }}
}
