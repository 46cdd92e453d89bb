package verbs

import (
	"cmp"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

const (
	maxPSN = 1<<24 - 1
	// inlineBytes is the most that we ask to have copied into a work request.
	inlineBytes = 256
	// maxReads bounds the reads and atomics that a pair has on the wire, each way.
	maxReads = 16
	// ackTimeout is about half a second. With retries, a dead path shows in under four.
	ackTimeout = 17
	// retries is not 7, which Soft-RoCE takes as for ever.
	retries = 6
	// A receiver that is not ready is tried for ever, every 0.64 ms. Only libfabric
	// can be, since Go peers count their receives.
	rnrRetries, rnrTimer = 7, 12
	hopLimit             = 64
	// maxEvents bounds what is taken from a channel in one turn.
	maxEvents = 16
)

// A queuePair is a core.QueuePair. The fields of its first group belong to its strand's slow
// calls, apart from the data path of qp, cq and the event channels.
type queuePair struct {
	at      attachment
	kind    core.QPType
	nic     core.NIC
	channel core.CQChannel
	cq      core.CQ
	qp      core.QP
	mrs     []core.MR
	ahs     []core.AH
	info    core.QueuePairInfo

	strand            *strand
	completed, faults watch
	handler           core.Handler
	err               *core.Error
}

var errPairClosed = &core.Error{Code: core.Closed}

func (p *queuePair) open(device core.Device, at attachment, kind core.QPType) *core.Error {
	p.at, p.kind = at, kind
	nic, errno := device.Open(at.nic)
	if errno != 0 {
		return failure("open "+at.nic, errno)
	}
	p.nic = nic
	limits, errno := nic.Query()
	if errno != 0 {
		return failure("query "+at.nic, errno)
	}
	channel, errno := nic.NewCQChannel()
	if errno != 0 {
		return failure("create a completion channel", errno)
	}
	p.channel = channel
	cq, errno := nic.NewCQ(core.SendDepth+core.RecvDepth, channel)
	if errno != 0 {
		return failure("create a completion queue", errno)
	}
	p.cq = cq
	config := core.QPConfig{Type: kind, SendCQ: cq, RecvCQ: cq, Caps: core.QPCaps{
		SendDepth: core.SendDepth, RecvDepth: core.RecvDepth, SendSegments: 1, RecvSegments: 1, InlineBytes: inlineBytes,
	}}
	qp, errno := nic.NewQP(config)
	for errno == core.EINVAL && config.Caps.InlineBytes > 0 { // no verb tells the most
		config.Caps.InlineBytes /= 4
		qp, errno = nic.NewQP(config)
	}
	if errno != 0 {
		return failure("create a queue pair", errno)
	}
	p.qp = qp
	p.info = core.QueuePairInfo{
		Where: at.place(), Inline: qp.Caps().InlineBytes, IWARP: at.transport == core.TransportIWARP, Atomics: limits.Atomics,
		Addr: core.QueuePairAddr{
			QP: qp.Number(), PSN: p.info.Addr.PSN, LID: at.port.LID, GID: at.gid.GID, MTU: at.port.MTU, InfiniBand: !at.isRoCE(),
			Reads: uint8(min(limits.MaxResponderReads, limits.MaxInitiatorReads, maxReads)),
		},
	}
	return nil
}

// relabel makes Info name the GID that rdma_cm has picked, which may differ from our own choice.
func (p *queuePair) relabel(index int) {
	if index == p.at.gid.Index {
		return
	}
	gids, _ := p.nic.GIDs() // without them, only its index is known
	at := p.at
	at.gid.Index = index
	if i := slices.IndexFunc(gids, func(g core.GIDEntry) bool { return g.Port == at.gid.Port && g.Index == index }); i >= 0 {
		at.gid = gids[i]
	}
	p.info.Where = at.place()
}

func (p *queuePair) remoteAccess() core.NICAccess {
	if p.info.Atomics {
		return core.RemoteRead | core.RemoteWrite | core.RemoteAtomic
	}
	return core.RemoteRead | core.RemoteWrite
}

func (p *queuePair) modify(attr *core.QPAttr) *core.Error {
	if p.qp == nil {
		return errPairClosed
	}
	return failure("connect a queue pair", p.qp.Modify(attr))
}

// destroy goes on after an error, since each step frees what it can.
func (p *queuePair) destroy() {
	if p.qp != nil {
		p.qp.Close()
	}
	for _, mr := range p.mrs {
		mr.Close()
	}
	for _, ah := range p.ahs {
		ah.Close()
	}
	if p.cq != nil {
		p.cq.Close()
	}
	if p.channel != nil {
		p.channel.Close()
	}
	if p.nic != nil {
		p.nic.Close()
	}
	p.qp, p.mrs, p.ahs, p.cq, p.channel, p.nic = nil, nil, nil, nil, nil, nil
}

func (p *queuePair) Info() *core.QueuePairInfo { return &p.info }

// path uses LIDs alone inside one InfiniBand subnet, and GIDs everywhere else.
func (p *queuePair) path(peer core.QueuePairAddr) (core.Path, *core.Error) {
	own := p.info.Addr
	if peer.InfiniBand != own.InfiniBand {
		return core.Path{}, core.Errorf(core.Unreachable, "one side has InfiniBand, and the other RoCE")
	}
	const subnetPrefix = 8
	return core.Path{
		Port: p.at.gid.Port, LID: peer.LID, GID: peer.GID, SourceGID: uint8(p.at.gid.Index), HopLimit: hopLimit,
		Global: !own.InfiniBand || p.at.port.NeedsGRH || [subnetPrefix]byte(peer.GID[:]) != [subnetPrefix]byte(own.GID[:]),
	}, nil
}

func (p *queuePair) Connect(peer core.QueuePairAddr, done func(*core.Error)) {
	var err *core.Error
	p.strand.run(func() { err = p.connect(peer) }, func() { done(err) })
}

func (p *queuePair) connect(peer core.QueuePairAddr) (err *core.Error) {
	own := p.info.Addr
	toReceive, toSend := core.UDToReceive, core.UDToSend
	attr := core.QPAttr{
		MTU: min(own.MTU, peer.MTU), PeerQP: peer.QP, RecvPSN: peer.PSN, SendPSN: own.PSN,
		ResponderReads: own.Reads, InitiatorReads: min(own.Reads, peer.Reads),
		AckTimeout: ackTimeout, Retries: retries, RNRRetries: rnrRetries, RNRTimer: rnrTimer,
	}
	if p.kind == core.RC {
		toReceive, toSend = core.RCToReceive, core.RCToSend
		if attr.Path, err = p.path(peer); err != nil {
			return err
		}
	}
	attr.Mask, attr.State = toReceive, core.QPReadyToReceive
	if err := p.modify(&attr); err != nil {
		return err
	}
	attr.Mask, attr.State = toSend, core.QPReadyToSend
	return p.modify(&attr)
}

func (p *queuePair) CreateAH(peer core.QueuePairAddr, done func(core.AH, *core.Error)) {
	var ah core.AH
	path, err := p.path(peer)
	p.strand.run(func() {
		if p.nic == nil {
			err = errPairClosed
		}
		if err == nil {
			var errno core.Errno
			if ah, errno = p.nic.NewAH(path); errno == 0 {
				p.ahs = append(p.ahs, ah)
			}
			err = failure("create an address handle", errno)
		}
	}, func() { done(ah, err) })
}

func (p *queuePair) DestroyAH(ah core.AH) {
	p.strand.run(func() {
		if i := slices.Index(p.ahs, ah); i >= 0 {
			p.ahs = slices.Delete(p.ahs, i, i+1)
			ah.Close()
		}
	}, func() {})
}

func (p *queuePair) Register(memory []byte, access core.NICAccess, done func(core.MR, *core.Error)) {
	var mr core.MR
	err := errPairClosed
	p.strand.run(func() {
		if p.nic != nil {
			var errno core.Errno
			if mr, errno = p.nic.Register(memory, access); errno == 0 {
				p.mrs = append(p.mrs, mr)
			}
			err = failure("register memory", errno)
		}
	}, func() { done(mr, err) })
}

func (p *queuePair) Deregister(mr core.MR, done func()) {
	p.strand.run(func() {
		if i := slices.Index(p.mrs, mr); i >= 0 {
			p.mrs = slices.Delete(p.mrs, i, i+1)
			mr.Close()
		}
	}, done)
}

// noteFailure records the first failure. After one, the queues are in an unknown state.
func (p *queuePair) noteFailure(verb string, errno core.Errno) *core.Error {
	if errno != 0 {
		p.err = cmp.Or(p.err, failure(verb, errno))
	}
	return p.err
}

func (p *queuePair) PostSend(work []core.SendWork) *core.Error {
	_, errno := p.qp.PostSend(work)
	return p.noteFailure("post a send", errno)
}

func (p *queuePair) PostRecv(work []core.RecvWork) *core.Error {
	_, errno := p.qp.PostRecv(work)
	return p.noteFailure("post a receive", errno)
}

func (p *queuePair) Poll(completions []core.WorkCompletion) (int, *core.Error) {
	n, errno := p.cq.Poll(completions)
	err := p.noteFailure("poll for completions", errno)
	if n <= 0 {
		return 0, err
	}
	return n, nil
}

func (p *queuePair) Watch(h core.Handler) *core.Error {
	p.handler = h
	if h == nil {
		p.completed.stop()
		p.faults.stop()
		return nil
	}
	d := p.strand.driver
	return cmp.Or(p.completed.start(d, p.channel.FD(), p.handleCompleted), p.faults.start(d, p.nic.FD(), p.handleFault))
}

func (p *queuePair) Arm() { p.noteFailure("arm a completion queue", p.cq.Arm()) }

func (p *queuePair) handleCompleted() {
	for range maxEvents {
		if errno := p.channel.NextEvent(); errno != 0 {
			p.eventFailed(&p.completed, errno)
			break
		}
	}
	p.handler.HandleReady(core.Readable)
}

func (p *queuePair) handleFault() {
	for range maxEvents {
		event, errno := p.nic.NextEvent()
		if errno != 0 {
			p.eventFailed(&p.faults, errno)
			break
		}
		switch event {
		case core.NICFatal:
			p.err = core.ErrDeviceGone
		case core.CQOverrun, core.QPFatal, core.QPInvalidRequest, core.QPAccessError:
			p.err = cmp.Or(p.err, core.Errorf(core.Reset, "the NIC has stopped the queue pair, with event %d", event))
		}
	}
	p.handler.HandleReady(core.Readable)
}

// eventFailed stops watching a channel that is broken, and so ready for ever.
func (p *queuePair) eventFailed(w *watch, errno core.Errno) {
	if errno != core.EAGAIN && errno != core.EINTR {
		p.noteFailure("take an event", errno)
		w.stop()
	}
}

func (p *queuePair) MoveTo(to core.RDMA) { p.strand.driver = to.(*driver) }

func (p *queuePair) Close(done func()) {
	p.Watch(nil)
	p.strand.run(p.destroy, done)
}
