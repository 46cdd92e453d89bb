package campaign

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/workload"
)

// A Quirk makes a host differ from the others, in a way that the workload need not know of.
type Quirk struct {
	Kind QuirkKind
	Host int
}

// A QuirkKind is a kind of [Quirk].
type QuirkKind string

// The kinds of quirk.
const (
	Hasty       QuirkKind = "hasty"        // its PeerTimeout is a second
	Wildcard    QuirkKind = "wildcard"     // its listener has all its addresses, and is dialled by name
	SecondAddr  QuirkKind = "second-addr"  // the same, but it has only the last of them
	AnyPort     QuirkKind = "any-port"     // its listener picks a port
	NoIPv6      QuirkKind = "no-ipv6"      // its kernel has none
	BehindNAT   QuirkKind = "behind-nat"   // its endpoint does not see the ports that peers come from, and so checks their claims
	Mapped      QuirkKind = "mapped"       // its buffers and regions are not on Go's heap
	AllDevices  QuirkKind = "all-devices"  // it sets RDMA.AllDevices
	NamedDevice QuirkKind = "named-device" // it names its RDMA device, port and class of traffic
	NoTCP       QuirkKind = "no-tcp"       // its Transports leave tcp out
)

func quirkKinds() []QuirkKind {
	return []QuirkKind{Hasty, Wildcard, SecondAddr, AnyPort, NoIPv6, BehindNAT, Mapped, AllDevices, NamedDevice, NoTCP}
}

func drawQuirks(s workload.Source, sc *Scenario) {
	for _, kind := range quirkKinds() {
		q, odds := Quirk{kind, workload.Pick(s, sc.Plan.Links...).To}, 5
		if kind == Mapped {
			odds = 16 // each access then takes a real system call
		}
		if s.OneIn(odds) && sc.allows(q) {
			sc.Quirks = append(sc.Quirks, q)
		} else if kind == NoTCP && sc.needsNoTCP(q.Host) && s.OneIn(2) {
			sc.Plan.Hosts[q.Host].NoResume, sc.Quirks = true, append(sc.Quirks, q)
		}
	}
}

func (sc *Scenario) has(kind QuirkKind, host int) bool {
	return slices.Contains(sc.Quirks, Quirk{kind, host})
}

func (sc *Scenario) byName(host int) bool { return sc.has(Wildcard, host) || sc.has(SecondAddr, host) }

// allows reports whether the checks can judge sc with q.
func (sc *Scenario) allows(q Quirk) bool {
	p := &sc.Plan
	anyHost := func(kind QuirkKind) bool {
		return slices.ContainsFunc(sc.Quirks, func(other Quirk) bool { return other.Kind == kind })
	}
	switch q.Kind {
	case Hasty: // the checks know of one PeerTimeout, so its peers must never be silent
		awake := *sc
		if len(sc.Faults) == 1 && sc.Faults[0].Kind == Pause && sc.Faults[0].Host == q.Host {
			awake.Faults = nil
		}
		ignores := slices.ContainsFunc(p.Links, func(l workload.Link) bool { return l.Answer == workload.Ignore })
		return awake.harmless() && p.PeerTimeout < workload.LongTimeout && !ignores
	case Wildcard: // such a listener belongs to no device, and so outlives one
		return !p.RDMACM || !sc.scripts(RemoveNIC)
	case SecondAddr: // nothing refuses a datagram, so only a timer would move such a dial on; and one that is bound has only IPv4
		return !anyHost(NoIPv6) && !slices.ContainsFunc(p.Links, func(l workload.Link) bool { return (l.UDP || l.Bound) && l.To == q.Host })
	case NoIPv6:
		return !anyHost(SecondAddr)
	case AnyPort: // dialers are told of the port only once
		return p.Hosts[q.Host].ListenAfter == 0 && !slices.ContainsFunc(sc.Faults, func(f Fault) bool { return f.Kind.restarts() || f.Kind == RemoveNIC })
	case BehindNAT: // a claim that cannot be checked makes its peer a guest
		return sc.harmless()
	case AllDevices, NamedDevice:
		return len(sc.NICs) > 0
	case NoTCP: // the checks must know that such a host resumes nothing
		return sc.needsNoTCP(q.Host) && p.Hosts[q.Host].NoResume
	default:
		return true
	}
}

// needsNoTCP reports whether each connection of a host is sure to get another transport.
func (sc *Scenario) needsNoTCP(host int) bool {
	p := &sc.Plan
	for peer, h := range p.Hosts {
		if h.Plain || sc.path(host, peer) < workload.VerbsPath && (!sc.OneMachine || h.MaxSharedMemory > 0) {
			return false
		}
	}
	return sc.harmless() && !sc.scripts(Forgery) && !sc.hasForeign() && len(p.Visits) == 0 && p.Hosts[host].Endpoint.Lanes == 0
}

// Launch implements [workload.Launcher]. It returns the library as a host's program uses it, with its quirks.
func (t *trial) Launch(host int) *workload.Library {
	lib := workload.Local
	lib.Open = func(cfg fabric.Config) (*fabric.Fabric, error) { return fabric.Open(t.configure(host, cfg)) }
	lib.Listen = func(f *fabric.Fabric, ctx context.Context, addr string, opts fabric.ListenOptions) (*fabric.Listener, error) {
		l, err := f.Listen(ctx, t.listenAddr(host, addr), opts)
		if err == nil {
			t.listeners[host] = listening{f, l, opts}
		}
		return l, err
	}
	lib.CloseFabric = func(f *fabric.Fabric) error {
		t.unreturned[host] = unaudited
		return f.Close()
	}
	lib.CloseListener = func(*fabric.Listener) error { return t.listeners[host].listener.Close() } // it may be a successor
	lib.ListenerAddr = func(l *fabric.Listener) fabric.Addr {
		return fabric.AddrFrom(netip.AddrPortFrom(t.hosts[host].IPv4(), l.Addr().AddrPort().Port()))
	}
	lib.Dial = func(f *fabric.Fabric, ctx context.Context, addr string, opts fabric.DialOptions) (*fabric.Conn, error) {
		return f.Dial(ctx, t.dialAddr(addr), opts)
	}
	if t.has(Mapped, host) {
		lib.Memory = t.mapping.take
	}
	return &lib
}

func (sc *Scenario) peerTimeout(host int) time.Duration {
	if sc.has(Hasty, host) {
		return minPeerTimeout
	}
	return sc.Plan.PeerTimeout
}

// A host with a NamedDevice has this class of traffic, and every other one also this service level.
const namedClass, namedLevel = 106, 5

func (t *trial) configure(host int, cfg fabric.Config) fabric.Config {
	cfg.PeerTimeout = t.peerTimeout(host)
	if t.has(NoTCP, host) {
		cfg.Transports, cfg.NoResume = []string{"udp", "shm", "verbs"}, false
	}
	rdma := &cfg.RDMA
	rdma.AllDevices = t.has(AllDevices, host)
	if t.has(NamedDevice, host) {
		rdma.Device, rdma.Port, rdma.RelaxedOrdering = "sim0", t.nic(host).DeadPorts+1, true
		rdma.TrafficClass, rdma.PartitionKey = new(namedClass), 0xffff
		if host%2 == 1 {
			rdma.ServiceLevel = new(namedLevel)
		}
	}
	return cfg
}

func (t *trial) listenAddr(host int, addr string) string {
	name := t.hosts[host].String()
	switch {
	case t.has(SecondAddr, host):
		addr = strings.Replace(addr, name, "["+t.hosts[host].IPv6().String()+"]", 1)
	case t.has(Wildcard, host):
		addr = strings.Replace(addr, name, "", 1)
	}
	if t.has(AnyPort, host) {
		addr = addr[:strings.LastIndex(addr, ":")] + ":0"
	}
	return addr
}

func (t *trial) dialAddr(addr string) string {
	for i, h := range t.hosts {
		if t.byName(i) {
			addr = strings.Replace(addr, net.JoinHostPort(h.IPv4().String(), ""), h.String()+":", 1)
		}
	}
	return addr
}

// mappingBytes is more than the buffers of most runs. Only the pages that are touched take memory.
const mappingBytes = 16 << 20

// A mapping is the memory of the hosts that are [Mapped].
type mapping struct {
	free  []byte
	unmap func() // nil until it is first used
}

func (m *mapping) take(n int) []byte {
	if m.unmap == nil {
		m.free, m.unmap = graft.MapMemory(mappingBytes)
	}
	aligned := (n + 15) &^ 15
	if aligned > len(m.free) {
		return make([]byte, n)
	}
	memory := m.free[:n:n]
	m.free = m.free[aligned:]
	return memory
}
