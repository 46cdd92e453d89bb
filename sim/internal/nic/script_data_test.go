package nic_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

func describes(b *bench) {
	s := b.side(0)
	info, errno := s.nic.Query()
	b.ok("query", errno)
	same(b, "iWARP", info.Transport == core.TransportIWARP, b.kind == sim.IWARP)
	same(b, "atomics", info.Atomics, b.kind != sim.IWARP)
	same(b, "ports", info.Ports, 1)
	same(b, "state", s.port.State, core.PortActive)
	same(b, "has a LID", s.port.LID != 0, b.kind == sim.InfiniBand)
	same(b, "has an interface", s.gid.Netdev != "", true)
	_, errno = s.nic.Port(2)
	b.fails("a port that is not there", errno, core.EINVAL)
	_, errno = s.device.Open("absent")
	b.fails("a NIC that is not there", errno, core.ENODEV)
	_, errno = s.nic.NextEvent()
	b.fails("no event", errno, core.EAGAIN)

	config := core.QPConfig{Type: core.RC, SendCQ: s.cq, RecvCQ: s.cq, Caps: caps}
	config.Caps.InlineBytes = 4096
	_, errno = s.domain.NewQP(config)
	b.fails("too much inline", errno, core.EINVAL)
	s.newQP(core.RC)
	same(b, "what was granted", s.qp.Caps().SendDepth >= depth && s.qp.Caps().InlineBytes >= caps.InlineBytes, true)
	_, errno = s.domain.Register(s.area, core.RemoteWrite)
	b.fails("remote write without local write", errno, core.EINVAL)
}

func gathersAndScatters(b *bench) {
	a, z := b.joined()
	a.fill()
	z.receive(1, z.at(0, 3, 100, 9000, 20000, 40000))
	z.receive(2, z.at(50000, 50001))
	first := send(3, a.at(10, 5010, 30000, 35000))
	first.Flags = 0
	a.post(first, send(4, nil))
	same(b, "length", z.did(1, core.DidReceive).Bytes, 10000)
	same(b, "length of an empty message", z.did(2, core.DidReceive).Bytes, 0)
	a.did(4, core.DidSend)
	a.idle()
	got := bytes.Join([][]byte{z.area[:3], z.area[100:9000], z.area[20000:21097]}, nil)
	same(b, "intact", bytes.Equal(got, bytes.Join([][]byte{a.area[10:5010], a.area[30000:35000]}, nil)), true)
}

func copiesInline(b *bench) {
	a, z := b.joined()
	z.receive(1, z.at(0, 64))
	text := []byte("unregistered")
	work := send(2, []core.Segment{{Buf: text[:2]}, {Buf: text[2:]}})
	work.Flags |= core.SendInline
	a.post(work)
	clear(text)
	same(b, "message", string(z.area[:z.did(1, core.DidReceive).Bytes]), "unregistered")
	a.did(2, core.DidSend)
}

func writesAndReads(b *bench) {
	a, z := b.joined()
	a.fill()
	const size = 20000
	fenced := z.work(3, core.VerbWrite, 40000, a.at(30000, 30000+size))
	fenced.Flags |= core.SendFenced
	a.post(z.work(1, core.VerbWrite, 5, a.at(0, size)), z.work(2, core.VerbRead, 5, a.at(30000, 30000+size)), fenced,
		z.work(4, core.VerbRead, 0, a.at(60000, 60001)))
	a.did(1, core.DidWrite)
	a.did(2, core.DidRead)
	a.did(3, core.DidWrite)
	a.did(4, core.DidRead)
	same(b, "written", bytes.Equal(z.area[5:5+size], a.area[:size]), true)
	same(b, "read, and written after the fence", bytes.Equal(z.area[40000:40000+size], a.area[:size]), true)
	z.idle()
}

func needsNoKeyForNothing(b *bench) {
	a, _ := b.joined()
	a.post(core.SendWork{ID: 1, Verb: core.VerbWrite, Flags: core.SendSignaled})
	a.did(1, core.DidWrite)
}

func carriesImmediates(b *bench) {
	a, z := b.joined()
	a.fill()
	z.receive(1, z.at(0, 8))
	z.receive(2, z.at(8, 16))
	message, write := send(3, a.at(0, 4)), z.work(4, core.VerbWriteImmediate, 100, a.at(0, 5000))
	message.Verb, message.Immediate, write.Immediate = core.VerbSendImmediate, 0x01020304, 0xfffefdfc
	if b.kind == sim.IWARP {
		_, errno := z.qp.PostRecv([]core.RecvWork{{}})
		b.fails("a receive with no segment", errno, core.EINVAL)
		for _, work := range []core.SendWork{message, write, z.work(5, core.VerbFetchAdd, 0, a.at(0, 8))} {
			_, errno := a.qp.PostSend([]core.SendWork{work})
			b.fails("a verb that iWARP lacks", errno, core.EINVAL)
		}
		return
	}
	a.post(message, write)
	got := z.did(1, core.DidReceive)
	same(b, "of the send", got.HasImmediate && got.Immediate == message.Immediate, true)
	got = z.did(2, core.DidReceiveWrite)
	same(b, "of the write", got.HasImmediate && got.Immediate == write.Immediate, true)
	same(b, "length", got.Bytes, 5000)
	same(b, "written", bytes.Equal(z.area[100:5100], a.area[:5000]), true)
}

func (s *side) word(offset int) uint64 { return binary.NativeEndian.Uint64(s.area[offset:]) }

func (s *side) atomic(id uint64, verb core.Verb, result []core.Segment, compareAdd, swap uint64) core.SendWork {
	work := s.work(id, verb, 0, result)
	work.CompareAdd, work.Swap = compareAdd, swap
	return work
}

func appliesAtomics(b *bench) {
	a, z := b.joined()
	a.post(z.atomic(1, core.VerbFetchAdd, a.at(0, 8), 5, 0), z.atomic(2, core.VerbCompareSwap, a.at(8, 16), 4, 77),
		z.atomic(3, core.VerbCompareSwap, a.at(16, 24), 5, 1<<40))
	a.did(1, core.DidFetchAdd)
	a.did(2, core.DidCompareSwap)
	a.did(3, core.DidCompareSwap)
	same(b, "old values and the new", [...]uint64{a.word(0), a.word(8), a.word(16), z.word(0)}, [...]uint64{0, 5, 5, 1 << 40})
}

func notifiesOnce(b *bench) {
	a, z := b.joined()
	for id := range uint64(3) {
		z.receive(id, z.at(0, 8))
	}
	a.post(send(0, nil))
	z.did(0, core.DidReceive)
	same(b, "an event though not armed", z.readable(z.channel.FD(), quiet), false)

	b.ok("arm", z.cq.Arm())
	a.post(send(1, nil))
	same(b, "an event when armed", z.readable(z.channel.FD(), patience), true)
	b.ok("next event", z.channel.NextEvent())
	z.did(1, core.DidReceive)

	a.post(send(2, nil))
	z.did(2, core.DidReceive)
	same(b, "a second event", z.readable(z.channel.FD(), quiet), false)
	errno := z.channel.NextEvent()
	b.fails("no event", errno, core.EAGAIN)
}

// Soft-RoCE takes more than it says it does.
func fillsItsQueues(b *bench) {
	a, z := b.joined()
	b.atEnd(b.cut(0))
	fill := func(granted int, postThree func() (int, core.Errno)) {
		var total, n int
		var errno core.Errno
		for errno == 0 && total < 4*granted {
			n, errno = postThree()
			total += n
		}
		b.fails("a full queue", errno, core.ENOMEM)
		same(b, "it took what was granted", total >= granted, true)
	}
	receive, read := core.RecvWork{Segments: z.at(0, 8)}, z.work(1, core.VerbRead, 0, a.at(0, 8))
	fill(z.qp.Caps().RecvDepth, func() (int, core.Errno) { return z.qp.PostRecv([]core.RecvWork{receive, receive, receive}) })
	fill(a.qp.Caps().SendDepth, func() (int, core.Errno) { return a.qp.PostSend([]core.SendWork{read, read, read}) })
}

func allocatesNothing(b *bench) {
	a, z := b.joined()
	receives, sends := []core.RecvWork{{Segments: z.at(0, 8)}}, []core.SendWork{send(1, a.at(0, 8))}
	completions := make([]core.WorkCompletion, 1)
	await := func(s *side) {
		if !b.within(patience, func() bool { n, _ := s.cq.Poll(completions); return n == 1 }) || completions[0].Status != core.WorkOK {
			b.Fatal("a message did not get through")
		}
	}
	same(b, "allocations", testing.AllocsPerRun(50, func() {
		z.qp.PostRecv(receives)
		z.cq.Arm()
		a.qp.PostSend(sends)
		await(z)
		await(a)
		z.channel.NextEvent()
	}), 0)
}

const qkey = 0x1234

// datagrams gives each side a UD QP, and returns a send from a to z.
func datagrams(a, z *side) core.SendWork {
	for _, s := range []*side{a, z} {
		s.newQP(core.UD)
		attr := core.QPAttr{Port: 1, QKey: qkey}
		s.ok("to init", s.step(attr, core.QPInit, core.UDToInit))
		s.ok("to RTR", s.step(attr, core.QPReadyToReceive, core.UDToReceive))
		s.ok("to RTS", s.step(attr, core.QPReadyToSend, core.UDToSend))
	}
	ah, errno := a.domain.NewAH(a.pathTo(z))
	a.ok("new AH", errno)
	a.own("an AH", ah)
	work := send(1, a.at(0, 100))
	work.AH, work.PeerQP, work.QKey = ah, z.qp.Number(), qkey
	return work
}

func carriesDatagrams(b *bench) {
	a, z := b.sides()
	if b.kind == sim.IWARP {
		_, errno := a.domain.NewQP(core.QPConfig{Type: core.UD, SendCQ: a.cq, RecvCQ: a.cq, Caps: caps})
		b.fails("a UD QP", errno, core.EOPNOTSUPP)
		return
	}
	a.fill()
	work := datagrams(a, z)
	a.post(work) // with no receive posted
	a.did(1, core.DidSend)
	z.idle()

	z.receive(2, z.at(0, 8192))
	stranger := work
	stranger.QKey++
	a.post(stranger)
	a.did(1, core.DidSend)
	z.idle()

	a.post(work)
	a.did(1, core.DidSend)
	got := z.did(2, core.DidReceive)
	same(b, "length", got.Bytes, core.GRHBytes+100)
	same(b, "intact", bytes.Equal(z.area[core.GRHBytes:got.Bytes], a.area[:100]), true)
}

func refusesLongDatagrams(b *bench) {
	a, z := b.sides()
	work := datagrams(a, z)
	z.receive(2, z.at(0, 8192))
	work.Segments = a.at(0, a.port.MTU.Bytes()+1)
	a.post(work)
	a.ends(1, core.WorkOK, core.WorkLocalLength) // Soft-RoCE drops it in silence
	z.idle()
}

func datagramOverflowsReceive(b *bench) {
	a, z := b.sides()
	work := datagrams(a, z)
	z.receive(2, z.at(0, core.GRHBytes+99))
	z.receive(3, z.at(0, 8192))
	a.post(work)
	z.ends(2, core.WorkLocalLength, core.WorkLocalOperation)
	z.ends(3, core.WorkFlushed)
}
