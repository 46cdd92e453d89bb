package fuzz

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// An apiCall is one thing that a program can do.
type apiCall struct {
	name   string
	blocks bool
	run    func(*program, context.Context, *choices) error
}

// calls has some twice, to make them likelier. Add to its end, or saved inputs change
// their meaning.
var calls = slices.Concat(
	slices.Repeat([]apiCall{
		{"Conn.Do", true, (*program).connDo},
		{"Queue.Post", false, (*program).post},
		{"Endpoint.Do", true, (*program).endpointDo},
	}, 6),
	slices.Repeat([]apiCall{
		{"Queue.Wait", true, (*program).queueWait},
		{"Dial", true, (*program).dial},
		{"Listener.Next", true, (*program).next},
		{"Request.Accept", true, (*program).accept},
	}, 2),
	[]apiCall{
		{"Request.Reject", false, (*program).reject},
		{"Listen", true, (*program).listen},
		{"Endpoint", true, (*program).endpoint},
		{"SharedEndpoint", false, (*program).sharedEndpoint},
		{"Endpoint.Peer", false, (*program).peer},
		{"Endpoint.Remove", false, (*program).remove},
		{"NewQueue", false, (*program).newQueue},
		{"Queue.Cancel", false, (*program).cancel},
		{"WaitAny", true, (*program).waitAny},
		{"Register", false, (*program).newRegion},
		{"Region.Grant", false, (*program).grant},
		{"Region.Revoke", true, (*program).revoke},
		{"Region.WaitWrites", true, (*program).waitWrites},
		{"Shutdown", true, (*program).shutdown},
		{"Close", false, (*program).close},
		{"Info", false, (*program).info},
		{"a reset", false, (*program).reset},
		{"Abort", false, (*program).abort},
	},
)

func (p *program) addListener(l *fabric.Listener) { p.listeners = append(p.listeners, l) }

func (p *program) addEndpoint(ep *fabric.Endpoint) {
	for _, lane := range ep.Lanes() {
		p.endpoints, p.addrs = append(p.endpoints, lane), append(p.addrs, lane.Addr())
	}
}

func (p *program) addConn(conn *fabric.Conn) {
	if conn != nil && !slices.Contains(p.conns, conn) {
		p.conns = append(p.conns, conn)
	}
}

// made checks that a call gave either an object or an error, and keeps the object.
func made[T any](v *T, err error, keep func(*T)) error {
	ensure((v == nil) != (err == nil), "a call gave %v and %v", v, err)
	if v != nil {
		keep(v)
	}
	return err
}

// latest picks one of the objects, counting from the newest.
func latest[T any](c *choices, all []T) T { return all[len(all)-1-c.next()%len(all)] }

func (p *program) anyQueue(c *choices) *fabric.Queue {
	if b := c.next(); b%3 == 2 {
		return p.queues[b/3%len(p.queues)]
	}
	return nil
}

func (p *program) anyAddr(c *choices, usual fabric.Addr) fabric.Addr {
	return rarely(c, usual, fabric.Addr{}, usual.WithLane(1), usual.WithLane(math.MaxUint16), p.listeners[0].Addr(),
		fabric.AddrFrom(netip.AddrPortFrom(usual.AddrPort().Addr(), 0)), fabric.AddrFrom(netip.AddrPortFrom(p.hosts[1].IPv6(), usual.AddrPort().Port())),
		fabric.AddrFrom(netip.MustParseAddrPort("0.0.0.0:1")), fabric.AddrFrom(netip.MustParseAddrPort("192.0.2.1:1")))
}

func scheme(c *choices) string {
	return oneOf(c, "", "", "", "", "tcp://", "rdma://", "rdma://", "udp://")
}

// local returns a Fabric, and an address for it to bind.
func (p *program) local(c *choices) (*fabric.Fabric, string) {
	i := c.next() % len(p.hosts)
	return p.fabrics[i], scheme(c) + rarely(c, fmt.Sprint(p.hosts[i].IPv4(), ":0"), ":0", ":7471", "[::1]:0", "", "nowhere:0", p.listeners[0].Addr().String())
}

func privateData(c *choices) []byte {
	return make([]byte, rarely(c, 3, 0, 60, fabric.MaxPrivateData, fabric.MaxPrivateData+1))
}

func (p *program) listen(ctx context.Context, c *choices) error {
	f, addr := p.local(c)
	l, err := f.Listen(ctx, addr, fabric.ListenOptions{Queue: p.anyQueue(c), UDP: c.flag(), MaxPending: rarely(c, 0, 1, -1)})
	return made(l, err, p.addListener)
}

func (p *program) dial(ctx context.Context, c *choices) error {
	conn, err := oneOf(c, p.fabrics...).Dial(ctx, scheme(c)+p.anyAddr(c, latest(c, p.listeners).Addr()).String(), fabric.DialOptions{
		Data: privateData(c), Queue: p.anyQueue(c), Shared: rarely(c, nil, p.endpoints...), UDP: rarely(c, false, true),
		WaitForListener: c.flag(), Timeout: rarely(c, 0, -1, 1, time.Millisecond, math.MaxInt64),
	})
	return made(conn, err, p.addConn)
}

func (p *program) next(ctx context.Context, c *choices) error {
	request, err := latest(c, p.listeners).Next(ctx)
	return made(request, err, func(r *fabric.Request) { p.requests = append(p.requests, r) })
}

func (p *program) accept(ctx context.Context, c *choices) error {
	request := latest(c, p.requests)
	conn, err := request.Accept(ctx, fabric.AcceptOptions{Data: privateData(c), Queue: p.anyQueue(c), Shared: rarely(c, nil, p.endpoints...)})
	if err == nil {
		p.answer(request)
	}
	return made(conn, err, p.addConn)
}

func (p *program) reject(_ context.Context, c *choices) error {
	request := latest(c, p.requests)
	err := request.Reject(privateData(c))
	if err == nil {
		p.answer(request)
	}
	return err
}

func (p *program) endpoint(ctx context.Context, c *choices) error {
	f, addr := p.local(c)
	ep, err := f.Endpoint(ctx, addr, fabric.EndpointOptions{
		Datagram: c.flag(), Lanes: rarely(c, 0, 2, 3, -1, fabric.MaxLanes+1), Queue: p.anyQueue(c), WaitForListener: c.flag(),
		Advertise: rarely(c, "", "host0", "host1:9", "0.0.0.0", "[", p.addrs[0].String()), MaxPending: rarely(c, 0, 1, -1),
	})
	return made(ep, err, p.addEndpoint)
}

func (p *program) sharedEndpoint(_ context.Context, c *choices) error {
	ep, err := oneOf(c, p.fabrics...).SharedEndpoint()
	return made(ep, err, p.addEndpoint)
}

func (p *program) peer(_ context.Context, c *choices) error {
	conn, err := oneOf(c, p.endpoints...).Peer(p.anyAddr(c, oneOf(c, p.addrs...)))
	return made(conn, err, p.addConn)
}

func (p *program) remove(_ context.Context, c *choices) error {
	ep, addr := oneOf(c, p.endpoints...), oneOf(c, p.addrs...)
	conn, found := ep.Lookup(addr)
	ensure(found == (conn != nil), "a look-up gave %v and %v", conn, found)
	p.addConn(conn)
	ep.Remove(addr)
	return nil
}

func (p *program) newQueue(_ context.Context, c *choices) error {
	q, err := oneOf(c, p.fabrics...).NewQueue(fabric.QueueOptions{Depth: oneOf(c, 0, 1, 2, -1, math.MaxInt)})
	return made(q, err, func(q *fabric.Queue) { p.queues = append(p.queues, q) })
}

// draw returns an operation with no target. Most are sound, for the peer of object i.
func (p *program) draw(c *choices, i int) *operation {
	const (
		matching = fabric.Tagged | fabric.Chained
		sending  = matching | fabric.WithData | fabric.Delivered | fabric.Expected
	)
	usual := oneOf(c,
		fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Recv},
		fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Recv},
		fabric.Op{Kind: fabric.Send, Flags: sending}, fabric.Op{Kind: fabric.Recv, Flags: matching | fabric.NoWait},
		fabric.Op{Kind: fabric.Recv, Flags: matching | fabric.Multi}, fabric.Op{Kind: fabric.Peek, Flags: matching | fabric.NoWait},
		fabric.Op{Kind: fabric.Read, Flags: fabric.Chained}, fabric.Op{Kind: fabric.Write, Flags: fabric.Chained | fabric.WithData},
		fabric.Op{Kind: fabric.FetchAdd + fabric.Kind(p.serial%9), Flags: fabric.Chained})
	op := fabric.Op{Kind: usual.Kind, Flags: usual.Flags & fabric.Flags(c.next()), Operand: 1}
	if op.Kind >= fabric.Read {
		op.Key = p.keys[i%len(p.keys)]
	}
	size := oneOf(c, 16, 16, 0, 1, 64, 65, long, long, 2000)
	o := p.newOperation(op, size)
	if b := c.next(); b >= 128 {
		twists[b%len(twists)](p, &o.Op, b/len(twists))
	}
	return o
}

// twists make an operation unusual, or wrong.
var twists = []func(p *program, op *fabric.Op, n int){
	func(_ *program, op *fabric.Op, n int) {
		op.Kind = []fabric.Kind{0, fabric.Requested, fabric.Closed, math.MaxUint8}[n%4]
	},
	func(_ *program, op *fabric.Op, n int) { op.Flags ^= 1 << (n % 10) },
	func(_ *program, op *fabric.Op, n int) { op.Tag = uint64(n % 2) },
	func(_ *program, op *fabric.Op, _ int) { op.Ignore = math.MaxUint64 },
	func(_ *program, op *fabric.Op, _ int) { op.Data = 1 },
	func(_ *program, op *fabric.Op, n int) { op.MinFree = []int{-1, 8, math.MaxInt}[n%3] },
	func(_ *program, op *fabric.Op, n int) {
		op.Offset = []uint64{1, 8, regionSize, regionSize + long, math.MaxInt64, math.MaxUint64 - 7}[n%6]
	},
	func(_ *program, op *fabric.Op, n int) {
		op.Key = []fabric.Key{{}, fabric.RawKey(0, 1), fabric.RawKey(math.MaxUint64, 1)}[n%3]
	},
	func(p *program, op *fabric.Op, n int) { op.Key = p.keys[len(p.keys)-1-n%2] },
	func(p *program, op *fabric.Op, _ int) { op.Key = p.keys[len(p.keys)-1] },
	func(_ *program, op *fabric.Op, n int) {
		cut := min(n, len(op.Buf))
		op.Buf, op.Bufs = op.Buf[:cut], [][]byte{nil, op.Buf[cut:], {}}
	},
	func(_ *program, op *fabric.Op, n int) { op.Bufs = make([][]byte, fabric.MaxBufs+n%2) },
	func(p *program, op *fabric.Op, n int) { op.Conn = p.conns[n%len(p.conns)] },
	func(p *program, op *fabric.Op, n int) { op.Endpoint = p.endpoints[n%len(p.endpoints)] },
	func(p *program, op *fabric.Op, n int) { op.Addr = p.addrs[n%len(p.addrs)] },
	func(p *program, op *fabric.Op, n int) { _, _ = p.fabrics[n%2].Register(op.Buf, fabric.RegionOptions{}) }, // for a NIC to move
}

func (p *program) connDo(ctx context.Context, c *choices) error {
	i := c.next() % len(p.conns)
	conn, o := p.conns[i], p.draw(c, i)
	o.doomed = p.closed[conn]
	done, err := conn.Do(ctx, o.Op)
	return p.did(o, done, err)
}

// address returns where an operation on endpoint i goes.
func (p *program) address(c *choices, o *operation, i int) fabric.Addr {
	b := c.next()
	if (o.Kind == fabric.Recv || o.Kind == fabric.Peek) && b < 192 {
		return o.Addr
	}
	return p.anyAddr(c, p.addrs[(i+b/128*b)%len(p.addrs)])
}

func (p *program) endpointDo(ctx context.Context, c *choices) error {
	i := c.next() % len(p.endpoints)
	ep, o := p.endpoints[i], p.draw(c, i)
	o.Addr, o.doomed = p.address(c, o, i), p.closed[ep]
	done, err := ep.Do(ctx, o.Op)
	return p.did(o, done, err)
}

func (p *program) did(o *operation, done fabric.Completion, err error) error {
	ensure(err == done.Err, "Do gave %v, and its completion %v", err, done.Err) //nolint:errorlint // it must be the very same
	p.logf("%+v", done)
	p.complete(o, done)
	p.addConn(done.Conn)
	return err
}

func (p *program) post(_ context.Context, c *choices) error {
	b := c.next()
	i := b % len(p.conns)
	q := rarely(c, p.queues[i%2], p.queues...)
	var batch []*operation
	var ops []fabric.Op
	for range 1 + b/8%3 {
		o := p.draw(c, i)
		if b < 192 {
			o.Conn = p.conns[i]
		} else {
			o.Endpoint, o.Addr = p.endpoints[i%len(p.endpoints)], p.address(c, o, i)
		}
		o.queue, o.doomed = q, p.closed[q] || p.closed[o.Conn] || p.closed[o.Endpoint]
		batch, ops = append(batch, o), append(ops, o.Op)
	}
	wasClosed := p.closed[q]
	n, err := q.Post(ops...)
	ensure(n >= 0 && n <= len(ops) && (n == len(ops)) == (err == nil) && (n == 0 || !wasClosed), "of %d, Post took %d: %v", len(ops), n, err)
	for _, o := range batch[n:] {
		p.refuse(o)
	}
	return err
}

func (p *program) queueWait(ctx context.Context, c *choices) error {
	return p.wait(ctx, oneOf(c, p.queues...), rarely(c, 4, 0, 1), oneOf(c, 1, 1, 0, 2, 4, -1))
}

func (p *program) wait(ctx context.Context, q *fabric.Queue, room, atLeast int) error {
	out := make([]fabric.Completion, room)
	n, err := q.Wait(ctx, out, atLeast)
	ensure(n >= atLeast || err != nil, "a wait for %d gave %d", atLeast, n)
	for _, done := range out[:n] {
		p.logf("%+v", done)
		p.collected(q, done)
		p.addConn(done.Conn)
		if done.Kind == fabric.Requested {
			p.requests = append(p.requests, done.Request)
		}
	}
	return err
}

func (p *program) cancel(_ context.Context, c *choices) error {
	oneOf(c, p.queues...).Cancel(p.serial - uint64(c.next()%4))
	return nil
}

func (p *program) waitAny(ctx context.Context, c *choices) error {
	q := oneOf(c, p.queues...)
	queues := rarely(c, []*fabric.Queue{q}, nil, []*fabric.Queue{q, q}, []*fabric.Queue{nil}, []*fabric.Queue{q, nil}, slices.Clone(p.queues))
	i, err := fabric.WaitAny(ctx, queues...)
	ensure((err == nil) == (i >= 0 && i < len(queues)), "of %d queues, WaitAny gave %d and %v", len(queues), i, err)
	return err
}

func (p *program) newRegion(_ context.Context, c *choices) error {
	return p.register(oneOf(c, p.fabrics...), oneOf(c, regionSize, long, 0, 1), fabric.RegionOptions{
		Access: access(c), RawKey: oneOf(c, nil, new(uint64(1)), new(uint64(0))), NICAtomics: rarely(c, false, true),
	})
}

func access(c *choices) fabric.Access {
	const usual = fabric.RemoteRead | fabric.RemoteWrite
	return usual ^ fabric.Access(c.next()%8) | rarely(c, 0, fabric.Once, fabric.Once, 0x80)
}

func (p *program) register(f *fabric.Fabric, size int, opts fabric.RegionOptions) error {
	r := &exposed{memory: p.guarded(size)}
	region, err := f.Register(r.memory, opts)
	return made(region, err, func(region *fabric.Region) {
		r.Region = region
		p.regions, p.keys = append(p.regions, r), append(p.keys, region.Key())
		p.expose(r, opts.Access)
	})
}

func (p *program) grant(_ context.Context, c *choices) error {
	i := c.next() % len(p.regions)
	r, rights := p.regions[i], access(c)
	part := rarely(c, r.memory[len(r.memory)/2:], nil, r.memory, make([]byte, 8), r.memory[:len(r.memory)+1])
	wasClosed := p.closed[r]
	key, err := r.Grant(rarely(c, p.conns[i%len(p.conns)], append([]*fabric.Conn{nil}, p.conns...)...), part, rights)
	if err == nil {
		n, _ := key.Len()
		ensure(!wasClosed && n == uint64(len(part)) && len(part) <= len(r.memory), "a grant of %d bytes covers %d; its region is closed: %v", len(part), n, wasClosed)
		p.keys = append(p.keys, key)
		p.expose(r, rights)
	}
	return err
}

func (p *program) revoke(ctx context.Context, c *choices) error {
	return oneOf(c, p.regions...).Revoke(ctx, rarely(c, p.keys[len(p.keys)-1], append([]fabric.Key{{}}, p.keys...)...))
}

func (p *program) waitWrites(ctx context.Context, c *choices) error {
	r, n := oneOf(c, p.regions...), oneOf[uint64](c, 1, 0, 2, math.MaxUint64)
	err := r.WaitWrites(ctx, n)
	ensure(err != nil || r.Writes() >= n, "a wait for %d writes ended at %d", n, r.Writes())
	return err
}

func (p *program) shutdown(ctx context.Context, c *choices) error {
	var what interface {
		closer
		Shutdown(context.Context) error
	} = oneOf(c, p.conns...)
	if c.flag() {
		what = oneOf(c, p.endpoints...)
	}
	defer p.markClosed(what)
	return what.Shutdown(ctx)
}

func (p *program) close(_ context.Context, c *choices) error {
	what := oneOf[closer](c, oneOf(c, p.conns...), oneOf(c, p.queues...), oneOf(c, p.regions...), oneOf(c, p.endpoints...), oneOf(c, p.listeners...))
	what = rarely[closer](c, what, p.fabrics[0], p.fabrics[1])
	err := what.Close()
	_, delivers := what.(aborter)
	ensure(err == nil || delivers, "a Close that can lose no message gave %v", err)
	p.markClosed(what)
	return err
}

type aborter interface {
	closer
	Abort()
}

func (p *program) abort(_ context.Context, c *choices) error {
	what := oneOf[aborter](c, oneOf(c, p.conns...), oneOf(c, p.endpoints...))
	what = rarely[aborter](c, what, p.fabrics[0], p.fabrics[1])
	what.Abort()
	p.markClosed(what)
	return nil
}

func (p *program) info(_ context.Context, c *choices) error {
	conn := oneOf(c, p.conns...)
	wasClosed := p.closed[conn]
	info := conn.Info()
	explained(info.Err)
	ensure(info.Buffered >= 0 && (info.Err != nil || !wasClosed), "closed: %v, and the connection says %+v", wasClosed, info)
	s := oneOf(c, p.fabrics...).Stats()
	ensure(s.Conns >= 0 && s.PendingHandshakes >= 0 && s.BufferedBytes >= 0 && s.FailedOperations <= s.Operations, "%+v", s)
	return nil
}

func (p *program) reset(context.Context, *choices) error {
	p.Reset(p.hosts[0], p.hosts[1])
	return nil
}
