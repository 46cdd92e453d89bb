package drills

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// misuse makes calls that must be refused, and do no harm.
func (d *drill) misuse() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	events := newQueue(b)
	l := d.listen(b, fabric.ListenOptions{Queue: events})
	fails(errOf(l.Next(d.ctx)), fabric.ErrInvalid, "Queue")
	fails(errOf(b.Listen(d.ctx, l.Addr().String(), fabric.ListenOptions{})), syscall.EADDRINUSE)
	fails(errOf(b.Listen(d.ctx, d.at(0, port), fabric.ListenOptions{})), fabric.ErrInvalid, "does not have that address")
	fails(d.dial(a, l, fabric.DialOptions{LocalAddr: d.hosts[1].IPv4().String()}), fabric.ErrInvalid, "LocalAddr")

	var near *fabric.Conn
	wait := d.beside(func() { near = must(a.Dial(d.ctx, l.Addr().String(), fabric.DialOptions{})) })
	event := d.next(events)
	far := must(event.Request.Accept(d.ctx, fabric.AcceptOptions{}))
	wait()
	require(event.Addr == near.Info().Local && event.Request.ListenerAddr() == l.Addr(), "a request from %v has come as one from %v", near.Info().Local, event.Addr)
	fails(event.Request.Reject(nil), fabric.ErrInvalid, "answered")
	succeeds(l.Close())

	ended, cancel := d.WithCancel(d.ctx)
	cancel()
	fails(near.Send(ended, nil), fabric.ErrCanceled)
	fails(errOf(near.SendRecv(ended, fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Recv})), fabric.ErrCanceled)
	fails(errOf(a.Dial(ended, l.Addr().String(), fabric.DialOptions{})), fabric.ErrCanceled)
	fails(near.Read(d.ctx, fabric.RawKey(1<<64-1, 1), 1, nil), fabric.ErrRange)
	fails(must(a.SharedEndpoint()).Send(d.ctx, l.Addr(), nil), fabric.ErrInvalid, "shared endpoint")
	ep := must(a.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{}))
	for _, nowhere := range []string{d.at(1, 0), "0.0.0.0:1"} {
		var addr fabric.Addr
		succeeds(addr.UnmarshalText([]byte(nowhere)))
		fails(ep.Send(d.ctx, addr, nil), fabric.ErrInvalid)
	}

	// A queue that polls has its completions as any other, and a wait on it still ends with its context.
	polled, buf := must(b.NewQueue(fabric.QueueOptions{BusyPoll: true})), make([]byte, 8)
	must(polled.Post(fabric.Op{Kind: fabric.Recv, Conn: far, Buf: buf}))
	const brief = 20 * time.Microsecond
	d.takes(brief, func() { fails(errOf(polled.Wait(d.within(brief), make([]fabric.Completion, 1), 1)), fabric.ErrTimeout) })
	d.takes(brief, func() { fails(errOf(fabric.WaitAny(d.within(brief), events, polled)), fabric.ErrTimeout) })
	succeeds(near.Send(d.ctx, []byte("first")))
	require(string(buf[:d.next(polled).N]) == "first", "a call that was refused has sent %q", buf)

	// A peek leaves the message, even if it has a buffer for it.
	succeeds(near.Send(d.ctx, []byte("second")))
	must(far.Do(d.ctx, fabric.Op{Kind: fabric.Peek, Buf: buf}))
	must(far.Recv(d.within(moment), buf))

	d.descriptor(events, func() {
		must(events.Post(fabric.Op{Kind: fabric.Send, Conn: far}))
		d.sleep(moment)
	})

	succeeds(b.Close())
	fails(errOf(b.Endpoint(d.ctx, d.at(1, 0), fabric.EndpointOptions{Datagram: d.dice.OneIn(2)})), fabric.ErrClosed)
	fails(errOf(b.Listen(d.ctx, d.at(1, 0), fabric.ListenOptions{})), fabric.ErrClosed)
	succeeds(b.Close())
}

// beyondC posts what a C peer cannot do. That is refused by Post once the peer is known, and until then by the operation's completion.
// A bad range always fails as it would at the peer.
func (d *drill) beyondC() {
	const mostOffers = 254
	a, b := d.open(0, fabric.Config{EagerLimit: 1}), d.open(1, fabric.Config{Plain: true})
	q, near, far := newQueue(a), d.endpoint(a, d.at(0, 0), fabric.EndpointOptions{}), d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{})
	atomic := fabric.Op{Kind: fabric.FetchAdd, Conn: must(near.Peer(far.Addr())), Key: fabric.RawKey(0, 1)}
	must(q.Post(atomic))
	fails(d.next(q).Err, errors.ErrUnsupported, "no atomics")
	fails(errOf(q.Post(atomic)), errors.ErrUnsupported, "no atomics")
	must(q.Post(fabric.Op{Kind: fabric.Read, Conn: atomic.Conn, Key: fabric.RawKey(1<<64-1, 1), Offset: 1}))
	fails(d.next(q).Err, fabric.ErrRange)
	if d.Buffer < 4<<10 {
		return
	}

	// It takes only so many offers.
	long := fabric.Op{Kind: fabric.Send, Conn: atomic.Conn, Flags: fabric.Tagged, Buf: make([]byte, 2)}
	for i, words := range []string{"to receive them", "to receive earlier messages"} {
		must(q.Post(slices.Repeat([]fabric.Op{long}, [...]int{mostOffers, 1}[i])...))
		d.sleep(moment / 10)
		require(strings.HasSuffix(long.Conn.Info().Waiting, words), "sends to a C peer wait for %q", long.Conn.Info().Waiting)
	}
}

// descriptor requires that a queue's descriptor is readable just while the queue has completions, and closes with it.
func (d *drill) descriptor(q *fabric.Queue, complete func()) {
	complete()
	raw, err := q.SyscallConn()
	require(err == nil || readable == nil, "a queue has no descriptor: %v", err)
	shows := func(want bool) {
		if raw != nil { // the calls go on without one, so that a seed has the same trace on any system
			succeeds(raw.Control(func(fd uintptr) { require(readable(fd) == want, "a queue's descriptor should be readable: %t", want) }))
		}
	}
	for range 2 {
		shows(true)
		d.next(q)
		shows(false)
		complete()
	}
	succeeds(q.Close())
	require(raw == nil || raw.Control(func(uintptr) {}) != nil, "a queue's descriptor has outlived it")
}

// maxConns takes either side to its limit, and back from there.
func (d *drill) maxConns(side int) {
	var limits [2]fabric.Config
	most := 1 + d.dice.Below(2)
	limits[side].MaxConns = most
	a, b := d.open(0, limits[0]), d.open(1, limits[1])
	l := d.listen(b, fabric.ListenOptions{})
	for range most - 1 {
		d.connect(a, "", l, fabric.AcceptOptions{})
	}
	for range 2 {
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		if side == 1 {
			d.beside(func() { fails(errOf(d.accept(l, fabric.AcceptOptions{})), fabric.ErrLimit, "MaxConns") })
		}
		d.takes(0, func() { fails(d.dial(a, l, fabric.DialOptions{}), fabric.ErrLimit, "MaxConns") })
		d.exchange(near, far)
		succeeds(errors.Join(near.Close(), far.Close()))
		d.sleep(moment)
	}
	require(b.Stats().RefusedHandshakes == uint64(2*side), "the listener has %+v", b.Stats())
}

// maxKeys requires that regions and grants together keep to MaxKeys, and that a key which is revoked or closed makes room.
func (d *drill) maxKeys() {
	_, b, near, far := d.pair(fabric.Config{}, fabric.Config{MaxKeys: 3})
	memory, raw := make([]byte, 8), fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(1))}
	region := must(b.Register(memory, raw))
	fails(errOf(b.Register(memory, raw)), fabric.ErrInvalid, "in use")
	other := must(b.Register(memory, fabric.RegionOptions{}))
	grant := must(region.Grant(far, memory, readWrite))
	fails(errOf(region.Grant(far, memory, readWrite)), fabric.ErrLimit, "MaxKeys")
	fails(other.Revoke(d.ctx, grant), fabric.ErrInvalid)
	fails(region.Revoke(d.ctx, region.Key()), fabric.ErrInvalid)
	succeeds(errors.Join(near.Read(d.ctx, grant, 0, nil), near.Read(d.ctx, fabric.RawKey(0, 1), 0, nil), region.Revoke(d.ctx, grant)))
	succeeds(region.Close())
	fails(errOf(region.Grant(far, memory, readWrite)), fabric.ErrClosed)
	must(other.Grant(far, memory, readWrite))
	must(other.Grant(far, memory, readWrite))
}

// maxMasks has more masks among the receives than are allowed, and more for the buffered messages than are indexed.
func (d *drill) maxMasks() {
	const mostMasks, messages, indexed = 1024, 96, 32
	_, b, near, far := d.pair(fabric.Config{}, fabric.Config{})
	receive := func(tag, ignore uint64) fabric.Op {
		return fabric.Op{Kind: fabric.Recv, Conn: far, Flags: fabric.Tagged, ID: ignore, Tag: tag, Ignore: ignore}
	}
	q := newQueue(b)
	for mask := range uint64(mostMasks + 1) {
		must(q.Post(receive(1<<63, mask)))
	}
	must(q.Post(receive(1<<63, 0)))
	refused := d.next(q)
	fails(refused.Err, fabric.ErrLimit, "masks")
	require(refused.ID == mostMasks, "the receive that has failed is not the one with a mask too many")
	require(must(q.Wait(d.ctx, make([]fabric.Completion, 1), 0)) == 0, "a receive has failed whose mask was within the limit")
	succeeds(q.Close())

	var waiting []uint64
	for range messages {
		waiting = append(waiting, uint64(d.dice.Below(1<<8)))
		succeeds(near.SendTagged(d.ctx, waiting[len(waiting)-1], nil))
	}
	d.exchange(near, far)
	for n := 0; len(waiting) > 0; n++ {
		op := receive(uint64(d.dice.Below(1<<8)), uint64(n%(indexed+8)))
		op.Flags |= fabric.NoWait
		if n%3 == 0 {
			op.Tag = workload.Pick(d.dice, waiting...)
		}
		c, err := far.Do(d.ctx, op)
		oldest := slices.IndexFunc(waiting, func(tag uint64) bool { return (tag^op.Tag)&^op.Ignore == 0 })
		if oldest < 0 {
			fails(err, fabric.ErrNoMessage)
			continue
		}
		require(err == nil && c.Tag == waiting[oldest], "a receive has got the tag %#x, and not %#x: %v", c.Tag, waiting[oldest], err)
		waiting = slices.Delete(waiting, oldest, oldest+1)
	}
}

// waits holds up a connection in each way that Info can name.
func (d *drill) waits() {
	const eager = 16
	small := fabric.Config{EagerLimit: eager, Window: 1 << 10, MaxRequests: 1, MaxBuffered: 64 << 10}
	a, b, near, far := d.pair(small, small)
	waitsFor := func(ours, theirs string) {
		d.sleep(moment)
		for i, got := range []string{near.Info().Waiting, far.Info().Waiting} {
			want := [...]string{ours, theirs}[i]
			require(strings.Contains(got, want) && (got == "") == (want == ""), "end %d waits for %q, and should for %q", i, got, want)
		}
	}
	q, long := newQueue(a), make([]byte, eager+1)
	waitsFor("", "")

	// The side that times out second is told of the standoff too, but no send after that.
	const standoff = "each side's send waits"
	wait := d.beside(func() { fails(far.Send(d.within(3*moment), long), fabric.ErrTimeout, standoff) })
	waitsFor("", "sends wait for the peer to receive them")
	d.beside(func() { fails(near.Send(d.within(3*moment/2), long), fabric.ErrTimeout, standoff) })
	waitsFor(standoff, standoff)
	wait()
	err := far.Send(d.within(moment), long)
	require(errors.Is(err, fabric.ErrTimeout) && !strings.Contains(err.Error(), standoff), "a lone send has ended with: %v", err)

	short := fabric.Op{Kind: fabric.Send, Conn: near}
	must(q.Post(short, short, short))
	waitsFor("receive earlier messages", "held back until its messages are received")
	for range 3 {
		must(far.Recv(d.ctx, nil))
		succeeds(d.next(q).Err)
	}
	waitsFor("", "")

	file := must(b.RegisterFile(slowFile{d}, 8, fabric.RegionOptions{Access: readWrite}))
	read := fabric.Op{Kind: fabric.Read, Conn: near, Key: file.Key(), Buf: long[:1]}
	must(q.Post(read, read))
	waitsFor("MaxRequests", "")
	fails(near.Write(d.ctx, file.Key(), 0, long[:1]), fabric.ErrFile, "its log says why")

	// A read waits for a file for as long as that takes.
	stalled := d.NewFile(sim.FileConfig{})
	stalled.Truncate(1)
	resume := stalled.Stall()
	d.beside(func() {
		d.sleep(drillTimeout + 3*moment)
		resume()
	})
	succeeds(near.Read(d.ctx, must(b.RegisterFile(stalled, 1, fabric.RegionOptions{Access: readWrite})).Key(), 0, long[:1]))
}

// A slowFile takes two moments for a read, and cannot be written.
type slowFile struct{ *drill }

func (f slowFile) ReadAt(b []byte, _ int64) (int, error) {
	f.sleep(2 * moment)
	return len(b), nil
}

func (slowFile) WriteAt([]byte, int64) (int, error) { return 0, syscall.EIO }

// faults has regions, and the buffers of streams, that cannot be accessed. Only the operation that meets one fails.
func (d *drill) faults() {
	const long = 40 << 10 // it is sent in place
	a, b, near, far := d.pair(fabric.Config{}, fabric.Config{})
	key := must(b.Register(workload.Inaccessible(long), fabric.RegionOptions{Access: readWrite | fabric.RemoteAtomic})).Key()
	sizes := []int{8, 600, long}
	if d.Buffer < 1<<10 {
		sizes = sizes[:2]
	}
	for _, size := range sizes {
		fails(near.Read(d.ctx, key, 0, make([]byte, size)), fabric.ErrFault, "the peer's memory")
		fails(near.Write(d.ctx, key, 0, make([]byte, size)), fabric.ErrFault, "the peer's memory")
	}
	fails(errOf(near.FetchAdd(d.ctx, key, 0, 1)), fabric.ErrFault, "the peer's memory")
	d.takes(0, func() { // the send's failure must end the receive
		fails(errOf(near.SendRecv(d.ctx, fabric.Op{Kind: fabric.Send, Buf: workload.Inaccessible(8)}, fabric.Op{Kind: fabric.Recv})), fabric.ErrFault)
	})
	d.exchange(near, far)
	if len(sizes) > 2 {
		d.faultInFirstChunk(long)
	}

	d.copiesWhole()

	writer, reader := d.streams(a, b)
	fails(errOf(writer.Write(workload.Inaccessible(8))), fabric.ErrFault)
	must(writer.Write([]byte("intact")))
	fails(errOf(reader.Read(workload.Inaccessible(8))), fabric.ErrFault)
	succeeds(writer.Close())
	yields(reader, "intact", nil)
}

// outsideHeap is memory that the library must take for mapped.
var outsideHeap [64]byte

// copiesWhole sends a message of EagerLimit from mapped memory. It must go in one frame, though its copy is longer than a chunk.
func (d *drill) copiesWhole() {
	cfg := fabric.Config{EagerLimit: len(outsideHeap), ChunkSize: len(outsideHeap) / 2}
	_, _, near, far := d.pair(cfg, cfg)
	must(near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Buf: outsideHeap[:]}))
	require(must(far.Recv(d.ctx, make([]byte, len(outsideHeap)))) == len(outsideHeap), "a message from mapped memory has been cut short")
}

// faultInFirstChunk sends a message whose first chunk goes as zeros. The sound chunk behind it must not complete the message.
func (d *drill) faultInFirstChunk(chunk int) {
	cfg := fabric.Config{EagerLimit: chunk / 2, ChunkSize: chunk}
	_, b, near, far := d.pair(cfg, cfg)
	q := newQueue(b)
	must(q.Post(fabric.Op{Kind: fabric.Recv, Conn: far, Buf: make([]byte, chunk+1)}))
	fails(errOf(near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Bufs: [][]byte{workload.Inaccessible(chunk), {1}}})), fabric.ErrFault)
	succeeds(q.Close())
	require(d.next(q).Err != nil, "a message whose buffer has faulted was received")
}

// streams connects a stream from a to b.
func (d *drill) streams(a, b *fabric.Fabric) (near, far net.Conn) {
	l := must(b.ListenStream(d.ctx, d.at(1, 0), fabric.ListenOptions{}))
	return must(a.DialStream(d.ctx, l.Addr().String(), fabric.DialOptions{})), must(l.Accept())
}

// linger closes a stream whose peer does not read. The rest goes on for six PeerTimeouts, or one once the Fabric closes.
func (d *drill) linger(ending int) {
	const readerStall, lingerTimeouts = 500 * time.Millisecond, 6
	a, b := d.open(0, fabric.Config{EagerLimit: 16}), d.open(1, fabric.Config{})
	near, far := d.streams(a, b)
	text := bytes.Repeat([]byte("long"), 8)
	must(near.Write(text))
	d.takes(readerStall, func() { fails(near.Close(), fabric.ErrLost, "goes on in the background") })
	switch ending {
	case 0:
		d.sleep(lingerTimeouts*drillTimeout - readerStall - moment)
		require(bytes.Equal(must(io.ReadAll(far)), text), "a stream that lingered has lost bytes")
		d.sleep(moment)
		d.takes(0, func() { succeeds(a.Close()) })
	case 1:
		d.sleep(lingerTimeouts*drillTimeout - readerStall + moment)
		fails(errOf(io.ReadAll(far)), fabric.ErrReset)
		d.takes(0, func() { fails(a.Close(), fabric.ErrLost, "did not take them in time") })
	default:
		d.takes(drillTimeout, func() { fails(a.Close(), fabric.ErrLost, "did not take them in time") })
	}
}

// bulk writes enough to a stream for its link to take whole pieces, and to add buffers.
func (d *drill) bulk() {
	near, far := d.streams(d.open(0, fabric.Config{}), d.open(1, fabric.Config{}))
	text := workload.Noise(d.Jitter, 400<<10)
	wait := d.beside(func() {
		for rest := text; len(rest) > 0; {
			rest = rest[must(near.Write(rest[:min(len(rest), workload.Pick(d.dice, 1, 4<<10, 64<<10, 1+d.dice.Below(200<<10)))])):]
		}
		succeeds(near.Close())
	})
	buf := make([]byte, 100<<10)
	for rest := text; len(rest) > 0; {
		n := must(far.Read(buf[:workload.Pick(d.dice, len(buf), 1+d.dice.Below(len(buf)))]))
		require(bytes.HasPrefix(rest, buf[:n]), "a stream has wrong bytes at %d", len(text)-len(rest))
		rest = rest[n:]
	}
	fails(errOf(far.Read(buf)), io.EOF)
	wait()
}

// crawlingPull has a NIC take longer than PeerTimeout to fetch a message. Neither side may take the other for stuck.
func (d *drill) crawlingPull() {
	const chunk, inFlight, roundTrips = 2, 8, 14
	if d.nic.Kind == sim.NoNIC {
		return
	}
	cfg := fabric.Config{EagerLimit: chunk, ChunkSize: chunk}
	a, b, near, far := d.pair(cfg, cfg)
	ours, theirs := make([]byte, chunk*inFlight*roundTrips), make([]byte, chunk*inFlight*roundTrips)
	must(a.Register(ours, fabric.RegionOptions{}))
	must(b.Register(theirs, fabric.RegionOptions{}))
	for _, delay := range []time.Duration{0, moment} { // the first message has the memory registered
		heal := d.Delay(d.hosts[0], d.hosts[1], delay)
		sent := d.beside(func() { succeeds(near.Send(d.ctx, ours)) })
		must(far.Recv(d.ctx, theirs))
		sent()
		heal()
	}
	require(b.Stats().DirectBytes >= uint64(len(theirs)) && near.Info().Resumptions == 0, "a message has not been pulled over one link")
}

// shares requires that peers who flood a listener divide its MaxBuffered as docs/limits.md says.
func (d *drill) shares() {
	const eager, cost, base = 4 << 10, 512 + 4<<10, 512 + 36<<10
	const budget, peers = 16 * base, 10 // idle windows may take half of it, which is too little for all
	a, b := d.open(0, fabric.Config{MaxSharedMemory: 1 << 20}), d.open(1, fabric.Config{EagerLimit: eager, MaxBuffered: budget})
	l, message := d.listen(b, fabric.ListenOptions{}), make([]byte, eager)
	flood := func() (far *fabric.Conn, buffered int) {
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		for near.Send(d.within(moment), message) == nil {
			buffered += cost
		}
		return far, buffered
	}

	// A peer alone gets half of what no base has. The next gets less, until the first one's messages have been received.
	first, alone := flood()
	_, second := flood()
	require(alone <= base+(budget-base)/2 && alone > base+(budget-base)/2-cost && second >= base-cost && second <= base+cost, "two peers could buffer %d and %d bytes", alone, second)
	for range alone / cost {
		must(first.Recv(d.ctx, message))
	}
	d.sleep(4 * moment)
	_, third := flood()
	require(third > budget/4, "a third peer could buffer only %d bytes", third)

	for range peers - 3 {
		near, _ := d.connect(a, "", l, fabric.AcceptOptions{})
		stalls := a.Stats().CreditStalls
		succeeds(near.Send(d.ctx, nil))
		require(a.Stats().CreditStalls == stalls, "a peer has begun with no credit")
	}
}
