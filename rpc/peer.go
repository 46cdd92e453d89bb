package rpc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fabric/fabric"
)

const (
	// callCost is what a call counts as under MaxMemory, beside its message and its body, and
	// pairCost what each pair of its metadata does.
	callCost = 512
	pairCost = 96
	// maxRefusals bounds the refusals that have not been sent. A client is cut off when it has as
	// many as it leaves to the others.
	maxRefusals = 1 << 18
)

var (
	errBusy     = fmt.Errorf("%w: this client's requests fill its share of the server's MaxMemory", Busy)
	errDraining = fmt.Errorf("%w: the server is draining", Unavailable)
)

// A peer is the server's side of a connection.
type peer struct {
	conn     *fabric.Conn
	info     fabric.ConnInfo
	calls    map[uint64]*call // from their request until their reply has been sent
	waiting  fifo[*call]      // for their turn under MaxCalls
	running  int
	memory   int
	refusals int
	leaving  bool // it gets no more answers
}

// meet returns the peer on conn, or nil if that has ended. Its first request can come before its
// Accept has returned.
func (v *service) meet(conn *fabric.Conn) *peer {
	info := conn.Info()
	v.mu.Lock()
	p := v.peers[conn]
	known := p != nil
	if !known {
		p = &peer{conn: conn, info: info, calls: map[uint64]*call{}}
		v.peers[conn] = p
	}
	v.mu.Unlock()
	if !known && conn.Info().Err != nil { // its Closed event may have passed
		v.part(conn)
		return nil
	}
	v.dismissIfIdle(p)
	return p
}

// part follows the end of a connection.
func (v *service) part(conn *fabric.Conn) {
	conn.Abort() // what it may have lost is only replies, which their callers know
	v.mu.Lock()
	defer v.mu.Unlock()
	p := v.peers[conn]
	if p == nil {
		return
	}
	delete(v.peers, conn)
	p.leaving = true
	for _, c := range p.calls {
		c.cancel()
	}
	v.checkDrained()
}

func (v *service) peersInOrder() []*peer {
	return slices.SortedFunc(maps.Values(v.peers), func(a, b *peer) int { return cmp.Compare(a.info.ID, b.info.ID) })
}

// dismissIfIdle ends the connection of a peer that has nothing left to drain. The farewell tells
// the client that the requests which are still on their way have not been executed.
func (v *service) dismissIfIdle(p *peer) {
	v.mu.Lock()
	idle := v.draining && len(p.calls) == 0 && !p.leaving
	p.leaving = p.leaving || idle
	v.mu.Unlock()
	if !idle {
		return
	}
	v.spawn(func() {
		_ = p.conn.Send(v.life, []byte(farewell)) // without it, the client takes those outcomes for unknown
		_ = p.conn.Shutdown(v.life)
	})
}

// handleMessage follows a receive, whose buffer is free again afterwards.
func (v *service) handleMessage(done *fabric.Completion) {
	if done.Conn == nil || done.Err != nil && !errors.Is(done.Err, fabric.ErrTruncated) {
		return // the endpoint or the connection is ending
	}
	v.mu.Lock()
	p := v.peers[done.Conn]
	if p == nil {
		v.mu.Unlock()
		if p = v.meet(done.Conn); p == nil {
			return
		}
		v.mu.Lock()
	}
	err := done.Err
	if err == nil && !p.leaving {
		err = v.take(p, v.buffers[done.ID].buf[:done.N])
	}
	v.mu.Unlock()
	if err != nil {
		v.Logger.Warn("rpc: a client has been cut off", "peer", p.info.Remote, "error", err)
		v.part(p.conn)
	}
}

// take queues a call, refuses it or cancels one. An error ends the connection.
func (v *service) take(p *peer, raw []byte) error {
	var m message
	if err := m.decode(raw); err != nil {
		return err
	}
	switch open := p.calls[m.id]; {
	case m.cancel && open != nil:
		open.cancel()
		return nil
	case m.cancel:
		return nil
	case open != nil:
		return errors.New("two calls have one id")
	}
	method, known := v.methods[string(m.method)]
	cost := callCost + len(raw) + pairCost*len(m.metadata) + min(keyLen(m.lentBody), v.MaxMemory/2)
	switch {
	case v.draining:
		return v.refuse(p, m.id, errDraining)
	case !known:
		return v.refuse(p, m.id, NoMethod)
	case cost > v.MaxMemory/2:
		return v.refuse(p, m.id, fmt.Errorf("%w: a request can take %d bytes, which is half of the server's MaxMemory", TooLarge, v.MaxMemory/2))
	case p.memory+cost > v.memory-cost:
		return v.refuse(p, m.id, errBusy)
	}
	c := &call{
		Request: Request{Method: method.name, Body: bytes.Clone(m.body), Metadata: m.metadata, Bulk: Bulk{p.conn, m.bulk}, Peer: &p.info},
		peer:    p, id: m.id, cost: cost, handler: method.handler, lentBody: m.lentBody,
	}
	if m.timeout > 0 {
		c.ctx, c.cancel = context.WithTimeout(v.life, m.timeout)
	} else {
		c.ctx, c.cancel = context.WithCancel(v.life)
	}
	p.calls[c.id], p.memory, v.memory = c, p.memory+cost, v.memory-cost
	v.enqueue(c)
	return nil
}

func (v *service) refuse(p *peer, id uint64, why error) error {
	if p.refusals >= maxRefusals-v.refusals {
		return errors.New("it does not take the refusals of its calls")
	}
	p.refusals, v.refusals = p.refusals+1, v.refusals+1
	op := failureOp(p.conn, id, why)
	op.ID, op.Data = 0, op.Data|refused
	v.outbox = append(v.outbox, op)
	return nil
}
