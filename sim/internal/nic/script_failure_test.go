package nic_test

import (
	"bytes"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

func followsStates(b *bench) {
	a, z := b.sides()
	a.newQP(core.RC)
	z.newQP(core.RC)
	attr := a.attrTo(z)
	b.fails("skipping a state", a.step(attr, core.QPReadyToReceive, core.RCToReceive), core.EINVAL)
	b.fails("an attribute missing", a.step(attr, core.QPInit, core.RCToInit&^core.AttrAccess), core.EINVAL)
	b.fails("an attribute too many", a.step(attr, core.QPInit, core.RCToInit|core.AttrMTU), core.EINVAL)
	b.ok("to init", a.step(attr, core.QPInit, core.RCToInit))
	a.receive(1, a.at(0, 8))
	if b.kind == sim.RoCE {
		local := attr
		local.Path.Global = false
		b.fails("a path with no GID", a.step(local, core.QPReadyToReceive, core.RCToReceive), core.EINVAL)
	}
	b.ok("to error", a.step(attr, core.QPError, core.AttrState))
	a.ends(1, core.WorkFlushed)
	b.fails("out of error", a.step(attr, core.QPReadyToSend, core.RCToSend), core.EINVAL)
}

func flushes(b *bench) {
	a, z := b.joined()
	b.atEnd(b.cut(0))
	unsignalled := z.work(1, core.VerbRead, 0, a.at(0, 8))
	unsignalled.Flags = 0
	a.post(unsignalled, z.work(2, core.VerbRead, 0, a.at(8, 16)))
	b.ok("to error", a.step(core.QPAttr{}, core.QPError, core.AttrState))
	a.ends(1, core.WorkFlushed)
	a.ends(2, core.WorkFlushed)
	a.post(send(3, nil))
	a.flushed(3)
}

// refused wants a read to fail and both QPs with it.
func refused(spoil func(z *side, work *core.SendWork)) func(*bench) {
	return func(b *bench) {
		a, z := b.joined()
		z.fill()
		z.receive(3, z.at(0, 8))
		work := z.work(1, core.VerbRead, 0, a.at(0, 8))
		spoil(z, &work)
		a.post(work, z.work(2, core.VerbRead, 0, a.at(8, 16)))
		if b.kind == sim.IWARP {
			a.ends(1, core.WorkFlushed)
		} else {
			a.ends(1, core.WorkRemoteAccess)
		}
		a.ends(2, core.WorkFlushed)
		z.flushed(3)
		same(b, "what was read", a.word(0)|a.word(8), 0)
	}
}

func wrongKey(_ *side, work *core.SendWork)   { work.RemoteKey ^= 0x5500 }
func pastTheEnd(_ *side, work *core.SendWork) { work.RemoteAddr += areaBytes - 7 }

func noRight(z *side, work *core.SendWork) {
	mr, _ := z.register(z.area, core.LocalWrite|core.RemoteWrite)
	work.RemoteAddr, work.RemoteKey = mr.Addr(), mr.RemoteKey()
}

func deregistered(z *side, work *core.SendWork) {
	mr, deregister := z.register(z.area, everything)
	work.RemoteAddr, work.RemoteKey = mr.Addr(), mr.RemoteKey()
	deregister()
}

// On iWARP a write's completion says only that the bytes have left.
func refusedWrite(b *bench) {
	a, z := b.joined()
	a.fill()
	z.receive(2, z.at(0, 8))
	work := z.work(1, core.VerbWrite, 0, a.at(0, 8))
	wrongKey(z, &work)
	a.post(work)
	if b.kind == sim.IWARP {
		a.ends(1, core.WorkOK)
	} else {
		a.ends(1, core.WorkRemoteAccess)
	}
	z.ends(2, core.WorkFlushed)
	same(b, "what was written", z.word(0), 0)
}

func misalignedAtomic(b *bench) {
	a, z := b.joined()
	work := z.work(1, core.VerbFetchAdd, 4, a.at(0, 8))
	if _, errno := a.qp.PostSend([]core.SendWork{work}); errno != core.EINVAL { // as Soft-RoCE's provider says
		a.ends(1, core.WorkRemoteInvalid)
	}
}

func wrongLocalKey(b *bench) {
	a, z := b.joined()
	z.receive(3, z.at(0, 4096))
	work := send(1, a.at(0, 4096))
	work.Segments[0].Key ^= 0x5500
	a.post(work, send(2, nil))
	a.ends(1, core.WorkLocalProtection, core.WorkLocalOperation) // the second is Soft-RoCE's
	a.flushed(2)
}

func shortReceive(b *bench) {
	a, z := b.joined()
	z.receive(1, z.at(0, 8))
	z.receive(2, z.at(8, 100))
	a.receive(4, a.at(100, 108))
	a.post(send(3, a.at(0, 9)))
	z.ends(1, core.WorkLocalLength, core.WorkLocalOperation) // the second is Soft-RoCE's
	z.ends(2, core.WorkFlushed)
	if b.kind == sim.IWARP {
		a.ends(3, core.WorkOK)
		a.ends(4, core.WorkFlushed)
		return
	}
	// The two queues end in either order.
	statuses := map[uint64]core.WorkStatus{}
	for range 2 {
		got, _ := a.poll(patience)
		statuses[got.ID] = got.Status
	}
	same(b, "the send failed", statuses[3] == core.WorkRemoteInvalid || statuses[3] == core.WorkRemoteOperation, true)
	same(b, "the sender's receive", statuses[4], core.WorkFlushed)
}

func noReceive(b *bench) {
	a, z := b.joined()
	a.post(send(1, a.at(0, 8)), z.work(2, core.VerbRead, 0, a.at(8, 16)))
	if b.kind == sim.IWARP { // which has no way to say "not yet"
		a.ends(1, core.WorkOK)
		a.ends(2, core.WorkFlushed)
		return
	}
	a.idle()
	z.receive(3, z.at(0, 8))
	z.did(3, core.DidReceive)
	a.did(1, core.DidSend)
	a.did(2, core.DidRead)
}

func receiverNeverReady(b *bench) {
	a, _ := b.joined(func(attr *core.QPAttr) { attr.RNRRetries = 2 })
	a.post(send(1, a.at(0, 8)))
	a.ends(1, core.WorkRNRExceeded)
}

func ridesOutLoss(b *bench) {
	a, z := b.joined(func(attr *core.QPAttr) { attr.AckTimeout = 16 })
	a.fill()
	heal := b.cut(0)
	a.post(z.work(1, core.VerbWrite, 0, a.at(0, 20000)), z.work(2, core.VerbRead, 0, a.at(30000, 50000)))
	b.sleep(quiet)
	same(b, "written through a cut cable", z.word(0), 0)
	heal()
	a.did(1, core.DidWrite)
	a.did(2, core.DidRead)
	same(b, "intact", bytes.Equal(a.area[:20000], a.area[30000:50000]), true)
}

func appliesWhatItReportsFailed(b *bench) {
	a, z := b.joined()
	b.atEnd(b.cut(1))
	a.idle() // an idle QP notices nothing
	for id := range uint64(3) {
		a.post(z.atomic(id, core.VerbFetchAdd, a.at(0, 8), 1, 0))
	}
	a.ends(0, core.WorkRetriesExceeded)
	a.ends(1, core.WorkFlushed)
	a.ends(2, core.WorkFlushed)
	same(b, "adds applied, each once", z.word(0), 3)
}

func peerIsGone(b *bench) {
	a, z := b.joined()
	z.closeQP()
	a.post(z.work(1, core.VerbRead, 0, a.at(0, 8)))
	if b.kind == sim.IWARP {
		a.flushed(1)
	} else {
		a.ends(1, core.WorkRetriesExceeded)
	}
}

func mismatchedMTUs(b *bench) {
	a, z := b.sides()
	a.newQP(core.RC)
	z.newQP(core.RC)
	small := z.attrTo(a)
	small.MTU = core.MTU1024
	a.raise(a.attrTo(z))
	z.raise(small)
	a.post(z.work(1, core.VerbRead, 0, a.at(0, 1024)))
	a.did(1, core.DidRead)
	a.post(z.work(2, core.VerbRead, 0, a.at(0, 8192)))
	a.ends(2, core.WorkRetriesExceeded)
}

func overrunsCQ(b *bench) {
	a, z := b.sides()
	z.cq = z.newCQ(1)
	join(a, z)
	for id := range uint64(depth) {
		z.receive(id, z.at(0, 8))
	}
	for id := range uint64(depth) {
		a.post(send(id, nil))
	}
	z.told(core.CQOverrun)
}

func portGoesDown(b *bench) {
	z := b.side(1)
	heal := b.unplug()
	b.atEnd(heal)
	z.told(core.PortWentDown)
	port, errno := z.nic.Port(1)
	b.ok("query port", errno)
	same(b, "state", port.State, core.PortDown)
	heal()
	z.told(core.PortWentUp)
}

func limitsLockedMemory(b *bench) {
	b.atEnd(b.limitMemory(1 << 20))
	s := b.side(0)
	memory := make([]byte, 600<<10)
	_, deregister := s.register(memory, core.LocalWrite)
	_, errno := s.domain.Register(memory, core.LocalWrite)
	b.fails("the same memory again", errno, core.ENOMEM)
	deregister()
	s.register(memory, core.LocalWrite)
}
