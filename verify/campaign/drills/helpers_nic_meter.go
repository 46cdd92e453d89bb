package drills

import (
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// A nicMeter stands between a Fabric and its NIC. It counts the calls, lets a drill change them, and checks what
// must hold for all of them.
type nicMeter struct {
	nicCounts
	nic    sim.NICConfig
	scheme string                // of the Fabric's addresses
	pairs  map[uint32]*meteredQP // those that are open
	newest *meteredQP
	keys   map[core.Window]uint32 // of each window's last bind

	// Each of these that is set is called before the host's own call, or in the case of onPoll after it.
	onRegister func([]byte, core.NICAccess) core.Errno // an errno fails the registration
	onSend     func(*core.SendWork)
	onPoll     func([]core.WorkCompletion) []core.WorkCompletion // is given completions, with room for more
	onWrite    func([]byte)                                      // to a socket
	slowOnce   time.Duration                                     // is added to the next call that a worker makes
}

// nicCounts say what a Fabric has given its NIC. A drill may reset them.
type nicCounts struct {
	doorbells, receivePosts   int // calls that post any work, and those that post receives
	receives                  int // that queue pairs have of their own
	transfers, emptyReads     int // requests that carry bytes, and the reads with which iWARP probes
	registrations, registered int // calls, and the bytes of those that were let through
	windows                   int

	rights    core.NICAccess // of the last registration
	immediate uint32         // of the last send
}

// meterNIC returns a meter for a host that has such a NIC, and the host for a Fabric to be opened on.
func (d *drill) meterNIC(host *sim.Host, nic sim.NICConfig, scheme string) (*nicMeter, fabric.Host) {
	m := &nicMeter{nic: nic, scheme: scheme, pairs: map[uint32]*meteredQP{}, keys: map[core.Window]uint32{}}
	return m, tappedHost{host, func(seams *core.Host) {
		wrapDevice(seams, func(device core.Device) core.Device { return meteredDevice{device, m} })
		gate := seams.SlowGate
		seams.Sys = meteredSys{seams.Sys, m}
		seams.SlowGate = func() {
			if while := m.slowOnce; while > 0 {
				m.slowOnce = 0
				d.sleep(while)
			}
			gate()
		}
	}}
}

// wrapDevice makes a Fabric use what wrap makes of its host's RDMA devices.
func wrapDevice(seams *core.Host, wrap func(core.Device) core.Device) {
	open := seams.Device
	seams.Device = func() (core.Device, *core.Error) {
		device, err := open()
		return wrap(device), err
	}
}

// These pass each call on to the host, and tell the meter of it.
type (
	meteredSys struct {
		core.Sys
		*nicMeter
	}
	meteredDevice struct {
		core.Device
		*nicMeter
	}
	meteredNIC struct {
		core.NIC
		*nicMeter
	}
	meteredDomain struct {
		core.Domain
		*nicMeter
	}
	meteredCQ struct {
		core.CQ
		*nicMeter
	}
	meteredSRQ struct {
		core.SRQ
		*nicMeter
	}
	meteredQP struct {
		core.QP
		*nicMeter
		canReceive         bool
		posted, done, peak uint64 // the ids of sends, and the most that were in flight
	}
)

func (s meteredSys) Write(fd core.FD, bufs [][]byte) (int, core.Errno) {
	if s.onWrite != nil {
		s.onWrite(bufs[0])
	}
	return s.Sys.Write(fd, bufs)
}

func (d meteredDevice) Open(name string) (core.NIC, core.Errno) {
	nic, errno := d.Device.Open(name)
	return meteredNIC{nic, d.nicMeter}, errno
}

func (n meteredNIC) NewDomain() (core.Domain, core.Errno) {
	domain, errno := n.NIC.NewDomain()
	return meteredDomain{domain, n.nicMeter}, errno
}

func (n meteredNIC) NewCQ(depth int, channel core.CQChannel, vector int) (core.CQ, core.Errno) {
	cq, errno := n.NIC.NewCQ(depth, channel, vector)
	return meteredCQ{cq, n.nicMeter}, errno
}

func (d meteredDomain) Register(memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	require(d.nic.Kind != sim.IWARP || access&core.RemoteAtomic == 0, "a NIC with no atomics is asked to allow them")
	d.registrations++
	if d.onRegister != nil {
		if errno := d.onRegister(memory, access); errno != 0 {
			return nil, errno
		}
	}
	d.registered += len(memory)
	d.rights = access
	return d.Domain.Register(memory, access)
}

func (d meteredDomain) NewWindow() (core.Window, core.Errno) {
	d.windows++
	return d.Domain.NewWindow()
}

func (d meteredDomain) NewSRQ(depth int) (core.SRQ, core.Errno) {
	srq, errno := d.Domain.NewSRQ(depth)
	return meteredSRQ{srq, d.nicMeter}, errno
}

func (d meteredDomain) NewQP(config core.QPConfig) (core.QP, core.Errno) {
	config.SendCQ, config.RecvCQ = config.SendCQ.(meteredCQ).CQ, config.RecvCQ.(meteredCQ).CQ
	if config.SRQ != nil {
		config.SRQ = config.SRQ.(meteredSRQ).SRQ
	}
	qp, errno := d.Domain.NewQP(config)
	if errno != 0 {
		return nil, errno
	}
	d.newest = &meteredQP{QP: qp, nicMeter: d.nicMeter, canReceive: config.SRQ != nil || d.scheme != ""} // rdma_cm connects a dialer before it knows its peer
	d.pairs[qp.Number()] = d.newest
	return d.newest, 0
}

func (c meteredCQ) Poll(into []core.WorkCompletion) (int, core.Errno) {
	n, errno := c.CQ.Poll(into)
	for _, done := range into[:n] {
		if q := c.pairs[done.QP]; q != nil && done.Status == core.WorkOK && done.Kind < core.DidReceive {
			q.done = done.ID
		}
	}
	if n > 0 && c.onPoll != nil {
		n = len(c.onPoll(into[:n]))
	}
	return n, errno
}

func (s meteredSRQ) PostRecv(work []core.RecvWork) (int, core.Errno) {
	s.doorbells++
	s.receivePosts++
	return s.SRQ.PostRecv(work)
}

func (q *meteredQP) PostRecv(work []core.RecvWork) (int, core.Errno) {
	q.doorbells++
	q.receivePosts++
	q.receives += len(work)
	q.canReceive = true
	return q.QP.PostRecv(work)
}

func (q *meteredQP) Modify(attr *core.QPAttr) core.Errno {
	require(attr.State != core.QPReadyToReceive || q.canReceive, "a queue pair is connected before it has a receive")
	return q.QP.Modify(attr)
}

func (q *meteredQP) PostSend(work []core.SendWork) (int, core.Errno) {
	q.doorbells++
	for i := range work {
		w := &work[i]
		fits := w.Verb == core.VerbSend && len(w.Segments) > 0 && workBytes(w) <= q.Caps().InlineBytes
		require(!fits || w.Flags&core.SendInline != 0, "a message that fits its request is not inline")
		require(w.Verb < core.VerbInvalidate || q.nic.Profile != sim.RXE || q.done == q.posted, "Soft-RoCE is given a window behind other work")
		if w.Verb == core.VerbBind {
			require(q.keys[w.Binding.Window] != w.RemoteKey, "a window is bound with its last key again")
			q.keys[w.Binding.Window] = w.RemoteKey
		}
		q.posted, q.peak = w.ID, max(q.peak, w.ID-q.done)
		q.immediate = w.Immediate
		if len(w.Segments) > 0 && len(w.Segments[0].Buf) > 0 {
			q.transfers++
		} else if w.Verb == core.VerbRead {
			q.emptyReads++
		}
		if q.onSend != nil {
			q.onSend(w)
		}
	}
	return q.QP.PostSend(work)
}

func (q *meteredQP) Close() core.Errno {
	delete(q.pairs, q.Number())
	return q.QP.Close()
}

func workBytes(w *core.SendWork) (n int) {
	for _, segment := range w.Segments {
		n += len(segment.Buf)
	}
	return n
}
