package nic_test

import (
	"github.com/fabric/fabric/internal/core"
)

// another returns a side with the same NIC, domain, CQ and area, for a further QP.
func (s *side) another() *side { return new(*s) }

func sharesReceives(b *bench) {
	a, z := b.sides()
	var errno core.Errno
	z.srq, errno = z.domain.NewSRQ(depth)
	b.ok("new SRQ", errno)
	b.own("an SRQ", z.srq)
	a2, z2 := a.another(), z.another()
	join(a, z)
	join(a2, z2)
	_, errno = z.srq.PostRecv([]core.RecvWork{{ID: 1, Segments: z.at(0, 8)}, {ID: 2, Segments: z.at(8, 16)}})
	b.ok("post shared receives", errno)
	a.fill()
	a2.post(send(3, a.at(0, 8)))
	z2.did(1, core.DidReceive)

	b.ok("to error", z2.step(core.QPAttr{}, core.QPError, core.AttrState))
	z.idle() // the other receive is not flushed with that QP
	a.post(send(4, a.at(8, 16)))
	z.did(2, core.DidReceive)
	same(b, "the messages", [2]uint64{z.word(0), z.word(8)}, [2]uint64{a.word(0), a.word(8)})
}

// windowed binds a window to the second word of z's area, and returns a read through it.
func windowed(a, z *side) (read core.SendWork, closeWindow func()) {
	mr, _ := z.register(z.area, core.LocalWrite|core.BindWindows)
	window, errno := z.domain.NewWindow()
	z.ok("new window", errno)
	closeWindow = z.own("a window", window)
	read = core.SendWork{
		ID: 2, Verb: core.VerbRead, Flags: core.SendSignaled, Segments: a.at(0, 8), RemoteAddr: mr.Addr() + 8, RemoteKey: window.FirstKey() ^ 1,
	}
	z.post(core.SendWork{
		ID: 1, Verb: core.VerbBind, Flags: core.SendSignaled, RemoteAddr: read.RemoteAddr, RemoteKey: read.RemoteKey,
		Binding: &core.WindowBinding{Window: window, MR: mr, Len: 8, Access: core.RemoteRead},
	})
	z.ends(1, core.WorkOK)
	z.fill()
	a.post(read)
	a.did(2, core.DidRead)
	same(a.bench, "what was read", a.word(0), z.word(8))
	return read, closeWindow
}

// windowRefuses wants a read that has worked to fail, after spoil has changed it or said who is to post it.
func windowRefuses(spoil func(a, z *side, read *core.SendWork, closeWindow func()) *side) func(*bench) {
	return func(b *bench) {
		a, z := b.joined()
		read, closeWindow := windowed(a, z)
		reader := spoil(a, z, &read, closeWindow)
		reader.post(read)
		reader.ends(2, core.WorkRemoteAccess)
	}
}

func onAnotherQP(a, z *side, _ *core.SendWork, _ func()) *side {
	other := a.another()
	join(other, z.another())
	return other
}

func beyondTheWindow(b *bench) {
	a, z := b.joined()
	read, _ := windowed(a, z)
	info, errno := z.nic.Query()
	b.ok("query", errno)
	read.RemoteAddr++
	a.post(read)
	if info.SoftRoCE() { // a later kernel may refuse it
		a.ends(2, core.WorkOK, core.WorkRemoteAccess)
	} else {
		a.ends(2, core.WorkRemoteAccess)
	}
}

func invalidated(a, z *side, read *core.SendWork, _ func()) *side {
	z.post(core.SendWork{ID: 3, Verb: core.VerbInvalidate, Flags: core.SendSignaled, RemoteKey: read.RemoteKey})
	z.ends(3, core.WorkOK)
	return a
}

func windowClosed(a, _ *side, _ *core.SendWork, closeWindow func()) *side {
	closeWindow()
	return a
}

func resizesCQ(b *bench) {
	a, z := b.joined()
	a.post(z.work(1, core.VerbRead, 0, a.at(0, 8)))
	b.ok("resize", a.cq.Resize(64*depth))
	a.post(z.work(2, core.VerbRead, 0, a.at(0, 8)))
	a.did(1, core.DidRead)
	a.did(2, core.DidRead)
}
