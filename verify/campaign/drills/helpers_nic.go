package drills

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// The drills of nic_*.go choose their NICs, and watch what those are asked to do.

const (
	// nicLull is more than NICs take to finish what they have begun.
	nicLull = moment / 10
	// Each message on a queue pair starts with so many bytes of credit.
	nicCreditBytes = 4
	// With nicChunks, a short transfer has many pieces.
	nicChunk, nicEager = 32, 16
)

var (
	nicChunks = fabric.Config{ChunkSize: nicChunk, EagerLimit: nicEager}
	iWARPNIC  = sim.NICConfig{Kind: sim.IWARP, Profile: sim.ERDMA}
)

// oneNICCase is inTurn for cases that together would take too long. It runs one of them, and the drill's next seed runs the next.
func oneNICCase(cases int, run func(*drill, int)) func(*drill) {
	return func(d *drill) { run(d, int(d.Jitter%uint64(cases))) }
}

// A nicEnd is a Fabric with one loop on a host of its own, and its newest connection.
type nicEnd struct {
	*nicMeter
	d        *drill
	host     *sim.Host
	f        *fabric.Fabric
	queue    *fabric.Queue
	conn     *fabric.Conn
	peer     *nicEnd
	listener *fabric.Listener
}

// nicEnds replaces the drill's hosts, and returns the end that dials.
func (d *drill) nicEnds(cfg fabric.Config, scheme string, nics ...sim.NICConfig) *nicEnd {
	var ends [2]*nicEnd
	for i := range ends {
		e, nic := &nicEnd{d: d}, nics[i%len(nics)]
		nic.Kind = cmp.Or(nic.Kind, d.nic.Kind)
		e.host, cfg.Loops = d.AddHost(fmt.Sprint("nic", i, "-", int64(d.Now())), sim.HostConfig{Procs: d.Procs, NIC: nic}), 1
		e.nicMeter, cfg.Host = d.meterNIC(e.host, nic, scheme)
		d.hosts[i], e.f = e.host, d.open(i, cfg)
		ends[i], e.queue = e, must(e.f.NewQueue(fabric.QueueOptions{Depth: 64}))
	}
	ends[0].peer, ends[1].peer = ends[1], ends[0]
	ends[0].listener = must(ends[1].f.Listen(d.ctx, scheme+d.at(1, port), fabric.ListenOptions{}))
	return ends[0]
}

// dial makes a new connection, on any transport.
func (e *nicEnd) dial() {
	e.conn, e.peer.conn = e.d.connect(e.f, e.scheme, e.listener, fabric.AcceptOptions{})
}

// connect makes a new connection on verbs, and returns its ends.
func (e *nicEnd) connect() (near, far *nicEnd) {
	e.dial()
	e.isOnVerbs()
	return e, e.peer
}

// isOnVerbs requires that the connection is still on verbs, and has no error.
func (e *nicEnd) isOnVerbs() {
	requireTransport(e.conn, "verbs", "")
	succeeds(e.conn.Info().Err)
}

// rest lets the NICs finish, and then audits the state of both Fabrics.
func (e *nicEnd) rest() {
	e.d.sleep(nicLull)
	e.d.Audits.Audit()
}

// hasWindows reports whether e's connection can use memory windows.
func (e *nicEnd) hasWindows() bool {
	return e.scheme == "" && e.nic.Profile != sim.BnxtRe && e.nic.Profile != sim.ERDMA
}

// A nicSpan is memory, with the key and offset by which a peer reaches it.
type nicSpan struct {
	memory []byte
	region *fabric.Region
	key    fabric.Key
	offset int
}

// region registers new memory that the peer may read and write.
func (e *nicEnd) region(size int) nicSpan {
	memory := make([]byte, size)
	region := must(e.f.Register(memory, fabric.RegionOptions{Access: readWrite}))
	return nicSpan{memory, region, region.Key(), 0}
}

// part returns some of s, under the same key.
func (s nicSpan) part(from, size int) nicSpan {
	return nicSpan{s.memory[from:][:size], s.region, s.key, s.offset + from}
}

// grant returns s under a key of its own, for e's connection.
func (e *nicEnd) grant(s nicSpan, access fabric.Access) nicSpan {
	return nicSpan{s.memory, s.region, must(s.region.Grant(e.conn, s.memory, access)), 0}
}

// post starts a transfer between ours, of which it takes as much as it needs, and theirs.
func (e *nicEnd) post(id int, kind fabric.Kind, ours []byte, theirs nicSpan) {
	op := fabric.Op{Kind: kind, Conn: e.conn, ID: uint64(id), Buf: ours[:len(theirs.memory)]}
	if kind == fabric.Send {
		must(e.peer.queue.Post(fabric.Op{Kind: fabric.Recv, Conn: e.peer.conn, Buf: theirs.memory}))
	} else {
		op.Key, op.Offset = theirs.key, uint64(theirs.offset)
	}
	must(e.queue.Post(op))
}

// outcome waits for the next completion, however long that takes.
func (e *nicEnd) outcome() fabric.Completion {
	var out [1]fabric.Completion
	must(e.queue.Wait(e.d.ctx, out[:], 1))
	return out[0]
}

// carry requires that a transfer brings the right bytes, and that the NIC of mover has moved them. With no mover they must be copied.
func (e *nicEnd) carry(kind fabric.Kind, ours []byte, theirs nicSpan, mover *nicEnd) {
	size, before := len(theirs.memory), [...]uint64{e.f.Stats().DirectBytes, e.peer.f.Stats().DirectBytes}
	text := workload.Noise(uint64(e.d.Now()), size)
	copy(map[bool][]byte{true: theirs.memory, false: ours}[kind == fabric.Read], text)
	e.post(0, kind, ours, theirs)
	succeeds(e.outcome().Err)
	if kind == fabric.Send {
		succeeds(e.peer.outcome().Err)
	}
	require(bytes.Equal(ours[:size], text) && bytes.Equal(theirs.memory, text), "a %v has moved wrong bytes", kind)
	for i, end := range [...]*nicEnd{e, e.peer} {
		moved := int(end.f.Stats().DirectBytes - before[i])
		require(moved == map[bool]int{true: size}[end == mover], "the NIC of %v has moved %d bytes of a %v of %d", end.host, moved, kind, size)
	}
}

// onlyIf returns e as the mover for carry, or nil if the transfer is to be copied.
func (e *nicEnd) onlyIf(direct bool) *nicEnd { return map[bool]*nicEnd{true: e}[direct] }

// deafen stops the program on host 1, and keeps the other host's RDMA packets from its NIC.
func (d *drill) deafen() (heal func()) {
	resume, unblock := d.hosts[1].Pause(), d.BlockRDMA(d.hosts[0], d.hosts[1])
	return func() {
		unblock()
		resume()
	}
}

// requireTransport requires that a connection is on a transport. If why is not empty, it must have fallen back from that
// to TCP, for a reason that has those words.
func requireTransport(c *fabric.Conn, transport, why string) {
	if why != "" {
		transport = "tcp"
	}
	info := c.Info()
	require(info.Transport == transport && strings.Contains(fmt.Sprint(info.Fallback), why),
		"a connection is on %s, for: %v; it should be on %s, for %q", info.Transport, info.Fallback, transport, why)
}
