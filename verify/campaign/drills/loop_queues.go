package drills

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
)

// waiterOrder requires that one completion wakes one caller: the one that needs fewest, and among those the oldest.
// What a caller has claimed and not taken goes to the next.
func (d *drill) waiterOrder() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}})
	q := newQueue(m.f)
	var served []int
	waiter := func(id, need, room int) (stop func()) {
		return m.sleeper(func(ctx context.Context) error {
			_, err := q.Wait(ctx, make([]fabric.Completion, room), need)
			if err == nil {
				served = append(served, id)
			}
			return err
		})
	}
	complete := func(n int) {
		must(q.Post(slices.Repeat([]fabric.Op{{Kind: fabric.Recv, Conn: m.ours, Flags: fabric.NoWait}}, n)...))
		d.sleep(idealTrip)
	}
	requireServed := func(ids ...int) {
		require(slices.Equal(served, ids), "the waiters %v have been served, in place of %v", served, ids)
		served = nil
	}
	var stops []func()
	for id, need := range []int{3, 2, 1, 2, 1, 3, 1, 2, 1} {
		stops = append(stops, waiter(id, need, need))
	}
	stops[1]()
	stops[4]()
	m.clear()
	for range 1 + 1 + 1 + 2 + 2 + 3 + 3 {
		complete(1)
	}
	requireServed(2, 6, 8, 3, 7, 0, 5)
	require(m.parks == 0, "%d waiters have been woken in vain", m.parks)

	m.sleeper(func(ctx context.Context) error { return errOf(fabric.WaitAny(ctx, q)) })
	waiter(0, 1, 1)
	complete(1)
	requireServed(0)

	// The first waiter is robbed before it runs, and its claim keeps the second asleep until then.
	stop := waiter(0, 2, 4)
	m.drowsy = 4 * idealTrip
	complete(2)
	must(q.Wait(d.ctx, make([]fabric.Completion, 2), 0))
	waiter(1, 1, 1)
	complete(1)
	m.drowsy = 0
	d.sleep(4 * idealTrip)
	requireServed(1)
	stop()

	region := must(m.f.Register(make([]byte, 8), fabric.RegionOptions{Access: readWrite}))
	for _, writes := range []int{2, 1, 3} {
		m.sleeper(func(ctx context.Context) error {
			defer func() { served = append(served, writes) }()
			return region.WaitWrites(ctx, uint64(writes))
		})
	}
	for writes := range 3 {
		succeeds(m.theirs.Write(d.ctx, region.Key(), 0, []byte{1}))
		d.sleep(idealTrip)
		requireServed(writes + 1)
	}
}

// batches requires that a batch may span loops, that it stops at the first operation which cannot be posted, and that
// events go back to each of their loops.
func (d *drill) batches() {
	m := d.meter(meterRig{Config: fabric.Config{Loops: 2, Spin: -1}})
	q := must(m.f.NewQueue(fabric.QueueOptions{Depth: 4}))
	var theirs, ours [2]*fabric.Conn
	for i := range ours {
		theirs[i], ours[i] = d.connect(m.peer, "tcp://", m.listener, fabric.AcceptOptions{Queue: q})
	}
	stops := func(want int, kind error, conns ...*fabric.Conn) {
		var ops []fabric.Op
		for _, c := range conns {
			ops = append(ops, fabric.Op{Kind: fabric.Send, Conn: c})
		}
		n, err := q.Post(ops...)
		fails(err, kind)
		require(n == want, "%d operations have been posted, in place of %d", n, want)
	}
	stops(1, fabric.ErrInvalid, ours[0], theirs[0])
	stops(3, fabric.ErrFull, ours[1], ours[0], ours[1], ours[0])
	for _, c := range slices.Repeat(theirs[:], 2) {
		must(c.Recv(d.within(idealTrip), nil))
	}
	must(q.Wait(d.ctx, make([]fabric.Completion, 4), 4))
	for _, c := range theirs {
		succeeds(c.Close())
	}
	m.rest()
	must(q.Wait(d.ctx, make([]fabric.Completion, 2), 2))
	require(len(m.turns) == 2, "the events of two loops have gone back in %d turns", len(m.turns))
	succeeds(q.Close())
	stops(0, fabric.ErrClosed, m.ours)
}

// closedQueues requires that a closed queue keeps its completions, but none of the credit or the memory of their messages.
func (d *drill) closedQueues() {
	const notifications, messages = 80, 16 // past a connection's own 32 KiB
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1, Window: 32 << 10}})
	multi := func(size int) *fabric.Queue {
		q := newQueue(m.f)
		must(q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Conn: m.ours, Buf: make([]byte, size)}))
		return q
	}
	sent := newQueue(m.peer)
	for range 6 { // more than the window in all
		q := multi(1 << 10)
		must(sent.Post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.theirs, Flags: fabric.Delivered, Buf: []byte{1}}}, messages)...))
		must(sent.Wait(d.within(moment), make([]fabric.Completion, messages), messages))
		succeeds(q.Close())
	}

	// A receive that has matched two offers tells of both, though their bytes have not come.
	must(sent.Post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.theirs, Buf: make([]byte, 40<<10)}}, 2)...))
	m.rest()
	resume := d.hosts[0].Pause()
	q := multi(100 << 10)
	succeeds(q.Close())
	for _, kind := range []error{fabric.ErrConsumed, fabric.ErrConsumed, fabric.ErrClosed} {
		fails(d.next(q).Err, kind)
	}
	fails(waitOn(q)(d.ctx), fabric.ErrClosed)
	resume()

	m = d.meter(meterRig{Config: fabric.Config{Spin: -1}})
	q = newQueue(m.f)
	theirs, ours := d.connect(m.peer, "tcp://", m.listener, fabric.AcceptOptions{Queue: q})
	key := must(m.f.Register(make([]byte, 8), fabric.RegionOptions{Access: readWrite})).Key()
	for i := range uint64(notifications) {
		succeeds(theirs.WriteNotify(d.ctx, key, 0, nil, i))
	}
	require(m.f.Stats().BufferedBytes > 0, "notifications have taken nothing from the budget")
	succeeds(errors.Join(q.Close(), q.Close(), ours.Close(), m.ours.Close()))
	for _, left := range []uint64{notifications, 0} {
		m.rest()
		require(m.f.Stats().BufferedBytes == 0 && m.f.Stats().Conns == 0, "with a closed queue, a Fabric has %+v", m.f.Stats())
		for i := range left {
			event := d.next(q)
			require(event.Kind == fabric.Notified && event.Data == i && event.Conn == ours, "event %d is %+v", i, event)
		}
	}
	fails(waitOn(q)(d.ctx), fabric.ErrClosed)
}

// closedUnderNIC requires that neither Queue.Close nor a SendRecv that is cancelled returns while a NIC has a buffer.
func (d *drill) closedUnderNIC() {
	const size, delay = 600, time.Millisecond
	cfg := fabric.Config{EagerLimit: size / 3}
	a, b, near, far := d.pair(cfg, cfg)
	ours, theirs := make([]byte, 3*size), slices.Repeat([]byte{1}, size)
	must(a.Register(ours, fabric.RegionOptions{}))
	read := fabric.Op{Kind: fabric.Read, Conn: near, Key: must(b.Register(theirs, fabric.RegionOptions{Access: readWrite})).Key(), Buf: ours[:size]}
	sent := newQueue(b)
	offer := func() {
		must(sent.Post(fabric.Op{Kind: fabric.Send, Conn: far, Buf: theirs}))
		d.sleep(moment / 10)
	}
	for range 2 { // these get the leases and registrations
		must(near.Do(d.ctx, read))
		offer()
		must(near.Recv(d.ctx, ours[:size]))
	}
	staysClear := func() {
		clear(ours)
		d.sleep(moment / 10)
		require(!slices.Contains(ours, 1), "a buffer has been written after its call has returned")
	}
	defer d.Delay(d.hosts[1], d.hosts[0], delay)()
	q := newQueue(a)
	must(q.Post(read))
	d.sleep(delay / 2)
	read.Buf = ours[size:][:size]
	must(q.Post(read))
	closed := d.beside(func() { succeeds(q.Close()) })
	succeeds(q.Close())
	closed()
	require(must(q.Wait(d.ctx, make([]fabric.Completion, 2), 2)) == 2, "a queue has closed before its operations have ended")
	staysClear()

	for _, timeout := range []time.Duration{3 * delay / 2, 5 * delay / 2} { // a pull begins one delay later if a window must be bound
		offer()
		done, err := near.SendRecv(d.within(timeout), fabric.Op{Kind: fabric.Send, Buf: make([]byte, size)}, fabric.Op{Kind: fabric.Recv, Buf: ours[:size]})
		fails(err, fabric.ErrTimeout)
		require(done.Err != nil || done.N == size, "a SendRecv has returned before its receive has ended")
		staysClear()
	}
}

// sendRecvEndings requires that a SendRecv which fails in any way leaves no operation behind.
func (d *drill) sendRecvEndings() {
	m := d.meter(meterRig{Config: fabric.Config{EagerLimit: 16}})
	send, recv := fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 4)}
	unexpected := fabric.Op{Kind: fabric.Send, Flags: fabric.Expected | fabric.Delivered}
	for _, c := range []struct {
		send        fabric.Op
		kind        error
		notExecuted bool
	}{
		{unexpected, fabric.ErrUnexpected, true}, {fabric.Op{Kind: fabric.Send, Flags: fabric.Chained}, fabric.ErrInvalid, true}, {recv, fabric.ErrInvalid, true},
		{fabric.Op{Kind: fabric.Send, Buf: make([]byte, 17)}, fabric.ErrTimeout, false}, {send, fabric.ErrTimeout, false}, {unexpected, fabric.ErrUnexpected, true},
	} {
		began := d.Now()
		done, err := m.ours.SendRecv(d.within(moment), c.send, recv)
		fails(err, c.kind)
		require(!c.notExecuted || errors.Is(err, fabric.ErrNotExecuted) && d.Now() < began+moment/2, "a send that has had no effect has ended with: %v", err)
		require(done.Err != nil && m.ours.Info().Receiving+m.ours.Info().Sending == 0, "after %v, a connection has %+v", err, m.ours.Info())
	}
	succeeds(errors.Join(m.theirs.Send(d.ctx, []byte("kept")), m.theirs.Close()))
	m.rest()
	done, err := m.ours.SendRecv(d.ctx, send, recv)
	require(done.N == 4 && done.Err == nil && errors.Is(err, fabric.ErrNotExecuted), "on a connection that has ended with a message, a SendRecv has had %+v: %v", done, err)
	fails(errOf(m.ours.SendRecv(d.ctx, send, recv)), fabric.ErrNotExecuted)
}

// regionKeys requires that keys follow no pattern, and differ from one Fabric to the next. A grant that the NIC refuses costs none.
func (d *drill) regionKeys() {
	cfg := fabric.Config{Plain: true, MaxKeys: 3}
	a, b, memory := d.open(0, cfg), d.open(1, cfg), make([]byte, 8)
	region := must(b.Register(memory, fabric.RegionOptions{}))
	_, first := region.Key().Raw()
	for _, f := range []*fabric.Fabric{a, b} {
		_, other := must(f.Register(memory, fabric.RegionOptions{})).Key().Raw()
		require(bits.OnesCount64(first^other) > 5, "the keys %#x and %#x are alike", first, other)
	}
	_, far := d.connect(a, "rdma://", must(b.Listen(d.ctx, "rdma://"+d.at(1, port), fabric.ListenOptions{})), fabric.AcceptOptions{})
	d.hosts[1].FailCall("ibv_reg_mr", 1, syscall.ENOMEM)
	fails(errOf(region.Grant(far, memory, readWrite)), fabric.ErrLimit)
	must(region.Grant(far, memory, readWrite))
}
