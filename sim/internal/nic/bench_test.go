package nic_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

const (
	patience = 10 * time.Second
	quiet    = 100 * time.Millisecond // after which nothing more is expected
	pause    = 500 * time.Microsecond

	depth      = 16
	areaBytes  = 64 << 10
	everything = core.LocalWrite | core.RemoteWrite | core.RemoteRead | core.RemoteAtomic
)

// A bench is two NICs and the cable between them, real or simulated.
type bench struct {
	*testing.T
	kind  sim.NICKind
	hosts [2]core.Host
	nics  [2]string
	addrs [2]netip.Addr

	sleep func(time.Duration)
	// cut drops what one end sends.
	cut func(from int) (heal func())
	// unplug takes the second end's port down.
	unplug func() (heal func())
	// limitMemory sets the memlock limit of NICs that are opened afterwards.
	limitMemory func(bytes int) (restore func())

	undo []func()
}

// finish undoes what the script did, last things first.
func (b *bench) finish() {
	for _, undo := range slices.Backward(b.undo) {
		undo()
	}
}

func (b *bench) atEnd(undo func()) { b.undo = append(b.undo, undo) }

// own closes an object at the end, unless the script has called the result.
func (b *bench) own(what string, object interface{ Close() core.Errno }) (closeNow func()) {
	closed := false
	closeNow = func() {
		if !closed {
			closed = true
			if errno := object.Close(); errno != 0 {
				b.Errorf("closing %s: %s", what, errno.Name())
			}
		}
	}
	b.atEnd(closeNow)
	return closeNow
}

func (b *bench) ok(what string, errno core.Errno) {
	b.Helper()
	if errno != 0 {
		b.Fatalf("%s: %s", what, errno.Name())
	}
}

func (b *bench) fails(what string, got, want core.Errno) {
	b.Helper()
	if got != want {
		b.Errorf("%s: got %s, want %s", what, got.Name(), want.Name())
	}
}

func same[T comparable](b *bench, what string, got, want T) {
	b.Helper()
	if got != want {
		b.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// within reports whether done comes true in time.
func (b *bench) within(limit time.Duration, done func() bool) bool {
	clock := b.hosts[0].Runtime
	for deadline := clock.Now().Add(limit); ; b.sleep(pause) {
		late := clock.Now() > deadline
		if done() {
			return true
		} else if late {
			return false
		}
	}
}

// A side is an open NIC with one CQ, and an area that is registered with all rights.
type side struct {
	*bench
	host    core.Host
	addr    netip.Addr
	device  core.Device
	nic     core.NIC
	domain  core.Domain
	port    core.PortInfo
	gid     core.GIDEntry
	poller  core.Poller
	channel core.CQChannel
	cq      core.CQ
	area    []byte
	mr      core.MR
	qp      core.QP
	closeQP func()
	srq     core.SRQ // of its next QP, if set
}

func (b *bench) side(i int) *side {
	b.Helper()
	s := &side{bench: b, host: b.hosts[i], addr: b.addrs[i], area: make([]byte, areaBytes)}
	var err *core.Error
	if s.device, err = s.host.Device(); err != nil {
		b.Fatal(err)
	}
	var errno core.Errno
	s.nic, errno = s.device.Open(b.nics[i])
	b.ok("open", errno)
	b.own("a NIC", s.nic)
	s.domain, errno = s.nic.NewDomain()
	b.ok("new domain", errno)
	b.own("a domain", s.domain)
	s.port, errno = s.nic.Port(1)
	b.ok("query port", errno)
	gids, errno := s.nic.GIDs()
	b.ok("query GIDs", errno)
	s.gid = gids[max(0, slices.IndexFunc(gids, func(e core.GIDEntry) bool { return e.Type == core.GIDRoCEv2 && e.GID == s.addr.As16() }))]

	s.poller, errno = s.host.Sys.NewPoller()
	b.ok("new poller", errno)
	b.atEnd(s.poller.Close)
	s.channel, errno = s.nic.NewCQChannel()
	b.ok("new channel", errno)
	b.own("a channel", s.channel)
	s.cq = s.newCQ(4 * depth)
	s.mr, _ = s.register(s.area, everything)
	return s
}

func (b *bench) sides() (_, _ *side) { return b.side(0), b.side(1) }

func (s *side) newCQ(entries int) core.CQ {
	s.Helper()
	cq, errno := s.nic.NewCQ(entries, s.channel, 0)
	s.ok("new CQ", errno)
	s.own("a CQ", cq)
	return cq
}

func (s *side) register(memory []byte, access core.NICAccess) (_ core.MR, deregister func()) {
	s.Helper()
	mr, errno := s.domain.Register(memory, access)
	s.ok("register", errno)
	return mr, s.own("an MR", mr)
}

var caps = core.QPCaps{SendDepth: depth, RecvDepth: depth, SendSegments: 3, RecvSegments: 3, InlineBytes: 32}

func (s *side) newQP(kind core.QPType) {
	s.Helper()
	var errno core.Errno
	s.qp, errno = s.domain.NewQP(core.QPConfig{Type: kind, SendCQ: s.cq, RecvCQ: s.cq, SRQ: s.srq, Caps: caps})
	s.ok("new QP", errno)
	s.closeQP = s.own("a QP", s.qp)
}

func (s *side) pathTo(peer *side) core.Path {
	if s.port.Link == core.LinkInfiniBand {
		return core.Path{Port: 1, LID: peer.port.LID}
	}
	return core.Path{Port: 1, Global: true, GID: peer.gid.GID, SourceGID: uint8(s.gid.Index), HopLimit: 64}
}

func (s *side) step(attr core.QPAttr, state core.QPState, mask core.QPMask) core.Errno {
	attr.State, attr.Mask = state, mask
	return s.qp.Modify(&attr)
}

func (s *side) attrTo(peer *side) core.QPAttr {
	const nearWrap = 1<<24 - 2
	return core.QPAttr{
		Port: 1, Access: everything, Path: s.pathTo(peer), MTU: s.port.MTU, PeerQP: peer.qp.Number(),
		SendPSN: nearWrap, RecvPSN: nearWrap, InitiatorReads: 4, ResponderReads: 4,
		AckTimeout: 14, Retries: 6, RNRRetries: 7, RNRTimer: 12,
	}
}

func (s *side) raise(attr core.QPAttr) {
	s.Helper()
	s.ok("to init", s.step(attr, core.QPInit, core.RCToInit))
	s.ok("to RTR", s.step(attr, core.QPReadyToReceive, core.RCToReceive))
	s.ok("to RTS", s.step(attr, core.QPReadyToSend, core.RCToSend))
}

// join connects two sides by new QPs. On iWARP there are no attributes to change.
func join(a, z *side, changes ...func(*core.QPAttr)) {
	a.Helper()
	if a.kind == sim.IWARP {
		establish(a, z)
		return
	}
	a.newQP(core.RC)
	z.newQP(core.RC)
	for _, pair := range [][2]*side{{a, z}, {z, a}} {
		attr := pair[0].attrTo(pair[1])
		for _, change := range changes {
			change(&attr)
		}
		pair[0].raise(attr)
	}
}

func (b *bench) joined(changes ...func(*core.QPAttr)) (a, z *side) {
	b.Helper()
	a, z = b.sides()
	join(a, z, changes...)
	return a, z
}

// at returns the segments of the area between each two offsets.
func (s *side) at(offsets ...int) (segments []core.Segment) {
	for pair := range slices.Chunk(offsets, 2) {
		segments = append(segments, core.Segment{Buf: s.area[pair[0]:pair[1]], Key: s.mr.LocalKey()})
	}
	return segments
}

// work returns a signalled request, whose target is at an offset of this side's area.
func (s *side) work(id uint64, verb core.Verb, offset int, local []core.Segment) core.SendWork {
	return core.SendWork{
		ID: id, Verb: verb, Flags: core.SendSignaled, Segments: local,
		RemoteAddr: s.mr.Addr() + uint64(offset), RemoteKey: s.mr.RemoteKey(),
	}
}

func send(id uint64, local []core.Segment) core.SendWork {
	return core.SendWork{ID: id, Verb: core.VerbSend, Flags: core.SendSignaled, Segments: local}
}

func (s *side) post(work ...core.SendWork) {
	s.Helper()
	n, errno := s.qp.PostSend(work)
	s.ok("post send", errno)
	same(s.bench, "sends posted", n, len(work))
}

func (s *side) receive(id uint64, local []core.Segment) {
	s.Helper()
	_, errno := s.qp.PostRecv([]core.RecvWork{{ID: id, Segments: local}})
	s.ok("post receive", errno)
}

func (s *side) poll(limit time.Duration) (core.WorkCompletion, bool) {
	s.Helper()
	var got [1]core.WorkCompletion
	found := s.within(limit, func() bool {
		n, errno := s.cq.Poll(got[:])
		s.ok("poll", errno)
		return n == 1
	})
	return got[0], found
}

// ends wants the next completion to be that of id, with one of the statuses.
func (s *side) ends(id uint64, statuses ...core.WorkStatus) core.WorkCompletion {
	s.Helper()
	got, found := s.poll(patience)
	if !found {
		s.Fatalf("request %d did not complete", id)
	}
	if got.ID != id || !slices.Contains(statuses, got.Status) || got.QP != s.qp.Number() {
		s.Errorf("got %+v, want request %d of QP %d with %v", got, id, s.qp.Number(), statuses)
	}
	return got
}

func (s *side) did(id uint64, kind core.WorkKind) core.WorkCompletion {
	s.Helper()
	got := s.ends(id, core.WorkOK)
	same(s.bench, "the kind of completion", got.Kind, kind)
	return got
}

// flushed wants id to be flushed, which Soft-iWARP can fail to do.
func (s *side) flushed(id uint64) {
	s.Helper()
	if s.kind != sim.IWARP {
		s.ends(id, core.WorkFlushed)
	} else if got, found := s.poll(3 * quiet); found && (got.ID != id || got.Status != core.WorkFlushed) {
		s.Errorf("got %+v, want request %d flushed", got, id)
	}
}

func (s *side) idle() {
	s.Helper()
	if got, found := s.poll(quiet); found {
		s.Errorf("an unexpected completion: %+v", got)
	}
}

// readable reports whether a poller finds fd readable in time.
func (s *side) readable(fd core.FD, limit time.Duration) bool {
	s.Helper()
	s.ok("watch", s.poller.Add(fd, core.Readable, 1))
	defer s.poller.Remove(fd)
	return s.within(limit, func() bool {
		var ready [1]core.Event
		n, _ := s.poller.Poll(ready[:])
		return n == 1
	})
}

// told waits for an asynchronous event of a kind, and skips others.
func (s *side) told(kind core.NICEventKind) {
	s.Helper()
	for s.readable(s.nic.FD(), patience) {
		event, errno := s.nic.NextEvent()
		s.ok("next event", errno)
		if event.Kind == kind {
			return
		}
		s.Logf("skipping %+v", event)
	}
	s.Fatalf("no asynchronous event of kind %d came", kind)
}

func (s *side) fill() {
	for i := range s.area {
		s.area[i] = byte(i%251 + 1)
	}
}
