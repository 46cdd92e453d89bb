package campaign

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tap"
	"github.com/fabric/fabric/verify/workload"
)

// Many settings of sockets and queue pairs change nothing in the simulator, and much on a real network. So they are checked
// where the kernel or the NIC is given them.

// An inspector does that for one Fabric.
type inspector struct {
	*env
	host int
}

func (e *env) inspectSettings(seams *core.Host, host int) {
	in := inspector{e, host}
	sys := &inspectedSys{Sys: seams.Sys, inspector: in}
	seams.Sys, seams.Life = sys, seams.Life.And(sys.observe)
	open := seams.Device
	seams.Device = func() (core.Device, *core.Error) {
		device, err := open()
		if err != nil {
			return nil, err
		}
		return tap.Domains(device, func(d core.Domain) core.Domain { return inspectedDomain{d, in} }), nil
	}
}

func (in inspector) complain(what string, settings any) {
	in.Fail(fmt.Errorf("%w: host %d has %s with %+v", workload.Documented, in.host, what, settings))
}

// peerTimeouts returns those that the host's Fabrics can have. One for a visit has the plan's.
func (in inspector) peerTimeouts() [2]time.Duration {
	return [...]time.Duration{in.scenario.peerTimeout(in.host), in.scenario.Plan.PeerTimeout}
}

// A socket is what has been asked of the kernel for a descriptor, whether or not that has failed.
type socket struct {
	udp, bound bool
	peer       netip.Addr
	options    [core.PacketInfo6 + 1]int // plus one
}

func (s *socket) has(option core.Option, value int) bool { return s.options[option] == value+1 }

// probesEvery reports whether the kernel has been asked to give up on a silent host after about a time.
func (s *socket) probesEvery(timeout time.Duration) bool {
	return s.has(core.KeepAliveIdle, int(max(timeout/4/time.Second, 1)))
}

type inspectedSys struct {
	core.Sys
	inspector
	sockets []socket // by descriptor
}

func (s *inspectedSys) socket(fd core.FD) *socket {
	s.sockets = append(s.sockets, make([]socket, max(int(fd)+1-len(s.sockets), 0))...)
	return &s.sockets[fd]
}

func (s *inspectedSys) Socket(family core.Family, kind core.SocketKind) (core.FD, core.Errno) {
	fd, errno := s.Sys.Socket(family, kind)
	if errno == 0 {
		*s.socket(fd) = socket{udp: kind == core.UDP}
	}
	return fd, errno
}

func (s *inspectedSys) SetOption(fd core.FD, option core.Option, value int) core.Errno {
	k := s.socket(fd)
	k.options[option] = value + 1
	if option == core.KeepAlive && (value != 1 || !k.has(core.KeepAliveCount, 3) || k.options[core.KeepAliveInterval] != k.options[core.KeepAliveIdle]) {
		s.complain("keep-alives", *k)
	}
	return s.Sys.SetOption(fd, option, value)
}

func (s *inspectedSys) Bind(fd core.FD, addr netip.AddrPort) core.Errno {
	k, ip := s.socket(fd), addr.Addr()
	k.bound = true
	switch wildcard := ip.IsUnspecified(); {
	case !k.udp && k.has(core.LatePort, 1), addr.Port() == strangersPort:
	case ip.Is6() != k.has(core.V6Only, 0), k.udp == k.has(core.ReuseAddr, 1), k.udp != k.has(core.ReceiveBuffer, 4<<20),
		k.has(core.PacketInfo4, 1) != (k.udp && wildcard), k.has(core.PacketInfo6, 1) != (k.udp && wildcard && ip.Is6()):
		s.complain(fmt.Sprint("bound ", addr), *k)
	}
	return s.Sys.Bind(fd, addr)
}

func (s *inspectedSys) Connect(fd core.FD, addr netip.AddrPort) core.Errno {
	if k := s.socket(fd); !k.udp {
		s.connected(k, addr)
	}
	return s.Sys.Connect(fd, addr)
}

func (s *inspectedSys) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	accepted, from, errno := s.Sys.Accept(fd)
	if errno == 0 {
		inherited := socket{options: s.socket(fd).options}
		*s.socket(accepted) = inherited
		s.connected(s.socket(accepted), from)
	}
	return accepted, from, errno
}

// connected requires that a short message waits neither for Nagle's algorithm nor behind more than half a chunk.
func (s *inspectedSys) connected(k *socket, peer netip.AddrPort) {
	const defaultChunk = 256 << 10
	unsent := func(chunk int) bool { return k.has(core.UnsentLimit, max(chunk/2, 16<<10)) }
	k.peer = peer.Addr().Unmap()
	if !k.has(core.NoDelay, 1) || !unsent(cmp.Or(s.scenario.Plan.Hosts[s.host].ChunkSize, defaultChunk)) && !unsent(defaultChunk) ||
		k.bound != k.has(core.LatePort, 1) || k.options[core.Reno]+k.options[core.WindowClamp] != 0 {
		s.complain(fmt.Sprint("connected to ", peer), *k)
	}
}

func (s *inspectedSys) Close(fd core.FD) core.Errno {
	*s.socket(fd) = socket{}
	return s.Sys.Close(fd)
}

// observe requires keep-alives of a new connection that has no heartbeats on its socket: to a C peer, or beside a queue pair.
func (s *inspectedSys) observe(o core.Observation) {
	beside := o.Name == "verbs"
	if o.Step != core.Connected || beside == (o.Link == 0) || beside && s.scenario.Plan.RDMACM || o.Name == "shm" {
		return
	}
	for _, timeout := range s.peerTimeouts() {
		if beside {
			timeout = max(2*timeout, 2*time.Minute)
		}
		if slices.ContainsFunc(s.sockets, func(k socket) bool { return k.peer.IsValid() && k.probesEvery(timeout) }) {
			return
		}
	}
	s.complain("a connection over "+o.Name, "the wrong keep-alives")
}

type inspectedDomain struct {
	core.Domain
	inspector
}

// Register requires relaxed ordering wherever it is safe, and elsewhere only if the program has allowed it.
func (d inspectedDomain) Register(memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	const byWindow = core.LocalWrite | core.BindWindows
	safe := access&(core.RemoteWrite|core.RemoteAtomic) == 0 && access&byWindow != byWindow
	allowed := d.scenario.has(NamedDevice, d.host)
	if relaxed := access&core.RelaxedOrdering != 0; relaxed != (safe || allowed) && (safe || relaxed || len(d.scenario.Plan.Visits) == 0) {
		d.complain("registered memory", access)
	}
	return d.Domain.Register(memory, access)
}

// NewQP requires deep queues of a connection unless locked memory is scant.
func (d inspectedDomain) NewQP(config core.QPConfig) (core.QP, core.Errno) {
	deep := config.SRQ != nil || config.Type == core.RC && d.scenario.nic(d.host).Memlock == 0
	if deep != (config.Caps.SendDepth == core.DeepSendDepth) && !d.scenario.scripts(Memlock) {
		d.complain("made a queue pair", config.Caps)
	}
	qp, errno := d.Domain.NewQP(config)
	return &inspectedQP{qp, d.inspector, config.Type == core.RC, config.SRQ != nil}, errno
}

func (d inspectedDomain) NewAH(path core.Path) (core.AH, core.Errno) {
	if !d.isClassed(path) {
		d.complain("made an address handle", path)
	}
	return d.Domain.NewAH(path)
}

// isClassed reports whether a path has the class of traffic that the host has asked for. A Fabric for a visit asks for none.
func (in inspector) isClassed(path core.Path) bool {
	sc := in.scenario
	var class, level uint8
	switch named := sc.has(NamedDevice, in.host); {
	case !named || len(sc.Plan.Visits) > 0 && path.TrafficClass == 0:
	case in.host%2 == 1:
		class, level = namedClass, namedLevel
	case sc.nic(in.host).Kind == sim.RoCE && (path.ServiceLevel != 0 || !sc.Plan.RDMACM): // rdma_cm has the system's
		class, level = namedClass, namedClass>>5
	default:
		class = namedClass
	}
	return path.TrafficClass == class && path.ServiceLevel == level && path.Global == (sc.nic(in.host).Kind == sim.RoCE) && (!path.Global || path.HopLimit > 1)
}

type inspectedQP struct {
	core.QP
	inspector
	reliable, sharesReceives bool
}

// Modify requires that a dead path shows within four seconds, and that a receiver which is not ready is tried for ever.
func (q *inspectedQP) Modify(attr *core.QPAttr) core.Errno {
	const shortRNR, sharedRNR, forEver, reads = 1, 12, 7, 16
	right := true
	switch {
	case !q.reliable:
	case attr.State == core.QPReadyToReceive:
		right = q.isClassed(attr.Path) && attr.ResponderReads == reads && attr.RNRTimer == map[bool]uint8{false: shortRNR, true: sharedRNR}[q.sharesReceives]
	case attr.State == core.QPReadyToSend:
		patience := time.Duration(attr.Retries+1) * 4096 << attr.AckTimeout
		right = 3*time.Second < patience && patience < 4*time.Second && attr.Retries < forEver && attr.RNRRetries == forEver && attr.InitiatorReads == reads
	}
	if !right {
		q.complain("connected a queue pair", *attr)
	}
	return q.QP.Modify(attr)
}
