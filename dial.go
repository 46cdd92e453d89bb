package fabric

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// DialOptions configures [Fabric.Dial].
type DialOptions struct {
	// Data is private data for the listener, up to [MaxPrivateData] bytes.
	Data []byte

	// Queue, if set, gets the connection's [Closed] and [Notified] events.
	Queue *Queue

	// Shared, if set, is an endpoint whose receives also take this connection's
	// messages. The connection closes with it.
	Shared *Endpoint

	// UDP carries the handshake over UDP, to a listener with [ListenOptions.UDP]. Data
	// then flows over the link that the accept offers. Where nobody listens, such a
	// dial times out.
	UDP bool

	// WaitForListener keeps trying while the connection is refused.
	WaitForListener bool

	// Timeout bounds all attempts together, as does the context. The default is
	// [Config.PeerTimeout], except that WaitForListener waits as long as a context
	// with a deadline allows.
	Timeout time.Duration
}

// Dial connects to the listener at addr, which is host:port. With no scheme, data
// moves over RDMA if a probe proves the path, and otherwise over TCP. tcp://host:port
// forces TCP, and rdma://host:port reaches a listener on an rdma:// address through
// rdma_cm.
//
// It tries each of the host's addresses, and retries a few times if the handshake is
// reset. It fails with [ErrRefused], [ErrRejected], [ErrTimeout], [ErrReset],
// [ErrUnreachable], [ErrVersion] or [ErrAuth].
func (f *Fabric) Dial(ctx context.Context, addr string, opts DialOptions) (*Conn, error) {
	const op = "dial"
	if err := cmp.Or(checkData(opts.Data), f.checkQueue(opts.Queue), f.checkShared(opts.Shared), f.checkTransport(addr, opts.UDP)); err != nil {
		return nil, newError(op, addr, err)
	}
	if opts.Timeout < 0 {
		return nil, invalid(op, addr, "DialOptions.Timeout is negative")
	}
	timeout := cmp.Or(opts.Timeout, f.config.PeerTimeout)
	if _, ok := ctx.Deadline(); ok && opts.WaitForListener && opts.Timeout == 0 {
		timeout = time.Duration(core.Never)
	}
	deadline := f.group.Deadline(timeout)
	addrs, err := f.resolve(ctx, op, addr, deadline, loopbacks...)
	if err != nil {
		return nil, err
	}
	if addrs[0].Port() == 0 {
		return nil, invalid(op, addr, "port 0 cannot be dialled")
	}
	cfg := core.DialConfig{Transport: transportOf(addr), Addrs: addrs, Data: bytes.Clone(opts.Data), Deadline: deadline, WaitForListener: opts.WaitForListener, UDP: opts.UDP}
	l := f.group.Pick()
	result := l.Control(ctx, func(e core.Engine, op *core.Op) { e.Dial(cfg, op) })
	if result.Err != nil {
		return nil, newError(op, addr, result.Err)
	}
	return f.adopt(op, l, result.Handoff, opts.Queue, opts.Shared)
}

func checkData(data []byte) *core.Error {
	if len(data) > MaxPrivateData {
		return core.Errorf(core.Invalid, "%d bytes of private data are more than MaxPrivateData, %d", len(data), MaxPrivateData)
	}
	return nil
}
