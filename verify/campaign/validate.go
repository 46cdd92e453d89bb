package campaign

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/drills"
	"github.com/fabric/fabric/verify/workload"
)

// The bounds of a scenario. With the limits on a run's events and virtual time, they
// bound its memory and real time.
const (
	maxNumber   = 1 << 20
	maxDuration = time.Hour
	maxParts    = 100_000 // fields and entries, written or not

	maxHosts      = 8
	maxLinks      = 32
	maxFaults     = 64
	maxPorts      = 4
	maxSteps      = 4096      // in any list
	maxBytes      = 512 << 20 // in all buffers together
	maxEndpointOp = 64 << 10
	maxFew        = 64 // loops, lanes, processors, completions in a wait, and the like

	// The checks allow fixed times for what should happen at once.
	maxLatency     = time.Millisecond
	maxClockTick   = 15625 * time.Microsecond // Windows'
	minPeerTimeout = time.Second
)

// An address names a part of a scenario. It is a pointer with its type, since a struct
// and its first field are in the same place.
type address any

func addressOf(v reflect.Value) address {
	if call, ok := v.Addr().Interface().(*callIndex); ok {
		return (*int)(call)
	}
	return v.Addr().Interface()
}

// A flaw keeps a scenario from being run: the library would rightly refuse what it asks,
// the checks could not judge it, or it is too large.
type flaw struct {
	at   address
	text string // follows the name of the part
}

type validator struct {
	*Scenario
	first *flaw
	bytes int64
}

// flaw returns the first reason why sc cannot be run, or nil.
func (sc *Scenario) flaw() *flaw {
	v := &validator{Scenario: sc}
	// Each stage relies on those before it.
	for _, stage := range []func(){v.numbers, v.world, v.hosts, v.links, v.streams, v.visits, v.faults, v.quirks} {
		stage()
		if v.first != nil {
			break
		}
	}
	return v.first
}

func need[T any](v *validator, ok bool, part *T, text string) bool {
	if !ok && v.first == nil {
		v.first = &flaw{part, text}
	}
	return ok
}

func within[T int | time.Duration](v *validator, part *T, least, most T) bool {
	return least <= *part && *part <= most || need(v, false, part, fmt.Sprintf("is %v; want from %v to %v", *part, least, most))
}

func atMost[T any](v *validator, list *[]T, most int) {
	if len(*list) > most {
		need(v, false, list, fmt.Sprintf("has %d entries, and the most is %d", len(*list), most))
	}
}

func (v *validator) host(number *int) bool { return within(v, number, 0, len(v.Plan.Hosts)-1) }

// spend counts the memory that a part needs.
func spend[T any](v *validator, part *T, times, size int) {
	v.bytes += int64(times) * int64(size)
	if v.bytes > maxBytes {
		need(v, false, part, fmt.Sprintf("takes the scenario's buffers past %d bytes", maxBytes))
	}
}

func (v *validator) numbers() {
	spins := map[*time.Duration]bool{}
	for i := range v.Plan.Hosts {
		spins[&v.Plan.Hosts[i].Spin] = true
	}
	walk(reflect.ValueOf(v.Scenario).Elem(), func(part reflect.Value) {
		switch p := part.Addr().Interface().(type) {
		case *int:
			within(v, p, 0, maxNumber)
		case *time.Duration:
			if spins[p] {
				within(v, p, -1, maxLatency)
			} else {
				within(v, p, 0, maxDuration)
			}
		}
	})
}

func (v *validator) world() {
	p := &v.Plan
	need(v, len(p.Hosts) > 0, &p.Hosts, "must have an entry")
	need(v, !p.TLS || p.MayHaveTLS(), &p.TLS, "cannot be had with rdma-cm, datagrams, udp, a plain host or a foreign stream")
	atMost(v, &p.Hosts, maxHosts)
	atMost(v, &p.Links, maxLinks)
	atMost(v, &p.Streams, maxLinks)
	atMost(v, &p.Visits, maxLinks)
	atMost(v, &v.Faults, maxFaults)
	atMost(v, &v.Chokes, maxFaults)
	atMost(v, &v.Quirks, maxFaults)
	atMost(v, &v.NICs, len(p.Hosts))
	within(v, &p.PeerTimeout, minPeerTimeout, maxDuration)
	within(v, &v.Latency, 0, maxLatency)
	within(v, &v.ClockTick, 0, maxClockTick)
	within(v, &v.Procs, 0, maxFew)
	need(v, !v.OneMachine || len(v.NICs) == 0, &v.OneMachine, "cannot be had with nics")
	need(v, v.Drill == "" || v.Buffer >= drills.LeastBuffer && v.Latency > 0 && v.Latency <= drills.MostLatency, &v.Drill, "needs a buffer of 16 or more, and a latency of up to 300us")
	for _, rate := range v.Rates {
		need(v, rate >= 0 && rate <= 1, &v.Rates, "must be chances, from 0 to 1")
	}
	for i := range v.NICs {
		mtu := &v.NICs[i].MTU
		need(v, slices.Contains([]int{0, 256, 512, 1024, 2048, 4096}, *mtu), mtu, "must be 256, 512, 1024, 2048 or 4096")
		within(v, &v.NICs[i].Ports, 0, maxPorts)
		within(v, &v.NICs[i].DeadPorts, 0, maxPorts)
	}
	for i := range v.Chokes {
		c := &v.Chokes[i]
		need(v, v.host(&c.From) && v.host(&c.To) && c.From != c.To, c, "must be between two hosts")
	}
	for i, h := range p.Hosts {
		nic := v.nic(i)
		sound := nic.Kind != sim.NoNIC && nic.Kind == v.nic(0).Kind && nic.Memlock == 0 && len(v.Chokes) == 0 && !h.Plain
		need(v, !p.RDMACM || sound, &p.RDMACM, "needs one kind of NIC on every host, and no memlock, choke or plain host")
		need(v, !p.RDMACM || !p.Datagrams || nic.Kind != sim.IWARP && nic.MTU%4096 == 0, &p.Datagrams, "with calls needs an MTU of 4096, and no iwarp")
	}
}

func (v *validator) hosts() {
	for i := range v.Plan.Hosts {
		h := &v.Plan.Hosts[i]
		if h.Window != 0 {
			within(v, &h.Window, core.MinWindow, maxNumber)
		}
		if h.MaxKeys != 0 {
			within(v, &h.MaxKeys, workload.AmpleKeys, maxSteps)
		}
		within(v, &h.MaxRequests, 0, core.MaxRequests)
		within(v, &h.Loops, 0, maxFew)
		within(v, &h.Threshold, 0, maxFew)
		within(v, &h.Huddle.Receives, 0, maxSteps)
		within(v, &h.Huddle.Cancels, 0, maxSteps)
		atMost(v, &h.Huddle.Needs, maxFew)
		need(v, !h.Plain || h.Secret == "", &h.Secret, "cannot be proved by a plain host")
		v.endpoint(h)
	}
}

func (v *validator) endpoint(h *workload.Host) {
	s := &h.Endpoint
	within(v, &s.Lanes, 0, maxFew)
	within(v, &s.Room, 0, maxEndpointOp)
	atMost(v, &s.Writers, maxFew)
	need(v, s.Lanes < 2 || !h.Plain && !v.Plan.Datagrams, &s.Lanes, "must be 1 for datagrams or a plain host")
	need(v, s.Lanes == 0 || h.Secret == "" || !v.Plan.Datagrams, &h.Secret, "cannot be proved by datagrams")
	if s.Twin {
		owner := &v.Plan.Hosts[0]
		need(v, h != owner && owner.Endpoint.Lanes > 0, &s.Twin, "needs a station on host 0, whose address it claims")
		need(v, v.Plan.AllowsTwins(), &s.Twin, "cannot be had with datagrams or a plain host")
	}
	for _, endpointOps := range s.Writers {
		for i := range endpointOps {
			if l := &endpointOps[i]; need(v, s.Lanes > 0, &s.Lanes, "must be at least 1 for a station with writers") && v.host(&l.To) {
				v.endpointOp(l, h, &v.Plan.Hosts[l.To])
			}
		}
	}
}

func (v *validator) endpointOp(l *workload.EndpointOp, from, to *workload.Host) {
	need(v, to.Endpoint.Lanes > 0 && to.Secret == from.Secret, &l.To, "must be a host with a station, and the same secret")
	within(v, &l.Lane, 0, from.Endpoint.Lanes-1)
	within(v, &l.ToLane, 0, to.Endpoint.Lanes-1)
	within(v, &l.Size, 0, maxEndpointOp)
	spend(v, l, 1, l.Size+to.Endpoint.Room)
	flags, known := map[fabric.Kind]fabric.Flags{
		fabric.Send: fabric.Tagged | fabric.Delivered | fabric.Expected, fabric.Recv: fabric.Tagged, fabric.Read: 0, fabric.FetchAdd: 0,
	}[l.Kind]
	need(v, known, &l.Kind, "must be send, recv, read or fetch-add")
	need(v, l.Flags&^flags == 0, &l.Flags, "has one that this operation cannot have")
	need(v, l.Flags&fabric.Expected == 0 || l.Flags&fabric.Delivered != 0 && !from.Plain && !to.Plain, &l.Flags, "has expected, which needs delivered and no plain host")
	need(v, l.Kind != fabric.Recv || l.Timeout > 0, &l.Timeout, "must be set for a receive, to which nothing may come")
	if from.Plain || to.Plain {
		need(v, l.Lane+l.ToLane == 0 && l.Kind < fabric.Read, l, "cannot have a lane or remote memory with a plain host")
	}
	if v.Plan.Datagrams {
		within(v, &l.Size, 0, fabric.MaxDatagram)
		need(v, l.Kind == fabric.Send && l.Flags == 0 && !l.ByHandle && !l.Forget, l, "must be a bare send, as it is a datagram")
	}
}

func (v *validator) links() {
	for i := range v.Plan.Links {
		l := &v.Plan.Links[i]
		if !v.host(&l.From) || !v.host(&l.To) {
			return
		}
		within(v, &l.AnswerAfter, 0, v.Plan.PeerTimeout/2)
		within(v, &l.Hello, 0, fabric.MaxPrivateData)
		within(v, &l.Reply, 0, fabric.MaxPrivateData)
		plain := v.Plan.Hosts[l.From].Plain || v.Plan.Hosts[l.To].Plain
		need(v, !l.UDP || !plain && !v.Plan.RDMACM, &l.UDP, "cannot be had with rdma-cm or a plain host")
		for j := range l.Sides {
			v.side(&l.Sides[j])
		}
	}
}

func (v *validator) side(s *workload.Side) {
	atMost(v, &s.Actors, maxFew)
	atMost(v, &s.Loans, maxFew)
	for i := range s.Loans {
		l := &s.Loans[i]
		rights := l.Access &^ fabric.Once
		need(v, rights != 0 && (rights == fabric.RemoteAtomic || rights&fabric.RemoteAtomic == 0), &l.Access, "must have read, write or both, or else atomic")
		need(v, !l.NICAtomics || rights == fabric.RemoteAtomic, &l.NICAtomics, "needs the access atomic")
		spend(v, l, 1, l.Size)
	}
	count, largest := 0, 0
	for _, steps := range s.Actors {
		for i := range steps {
			v.step(&steps[i])
			count, largest = count+1, max(largest, steps[i].Size+steps[i].Pieces*maxFew)
		}
	}
	spend(v, s, count, largest) // the peer may need the largest buffer for each
}

func (v *validator) step(s *workload.Step) {
	allowed := fabric.Chained | map[fabric.Kind]fabric.Flags{
		fabric.Send:  fabric.Tagged | fabric.WithData | fabric.Delivered | fabric.Expected,
		fabric.Recv:  fabric.Tagged | fabric.NoWait | fabric.Multi,
		fabric.Peek:  fabric.Tagged | fabric.NoWait,
		fabric.Write: fabric.WithData | fabric.Delivered,
	}[s.Kind]
	need(v, s.Kind != 0, &s.Kind, "must be given")
	need(v, s.Flags&^allowed == 0, &s.Flags, "has one that this kind cannot have")
	need(v, s.Flags&fabric.Tagged != 0 || s.Tag|s.Ignore == 0, &s.Flags, "must have tagged, for a step with tag or ignore")
	need(v, s.Kind != fabric.Send || s.Ignore == 0, &s.Ignore, "does not apply to a send")
	within(v, &s.Pieces, 0, fabric.MaxBufs)
	if s.Flags&fabric.Multi != 0 {
		need(v, s.Flags&fabric.NoWait == 0 && s.Pieces == 0 && s.Size >= max(s.MinFree, 1), &s.Flags, "has multi, which needs one piece of at least min-free bytes, and no no-wait")
	}
}

func (v *validator) streams() {
	for i := range v.Plan.Streams {
		s := &v.Plan.Streams[i]
		v.host(&s.From)
		v.host(&s.To)
		for j := range s.Flows {
			f, total := &s.Flows[j], 0
			for k := range f.Writes {
				within(v, &f.Writes[k], 0, maxNumber-total)
				total += f.Writes[k]
			}
		}
	}
}

func (v *validator) visits() {
	for i := range v.Plan.Visits {
		visit := &v.Plan.Visits[i]
		v.host(&visit.From)
		v.host(&visit.To)
		need(v, visit.From != visit.To, &visit.To, "must be another host")
		atMost(v, &visit.Transfers, workload.MaxTransfers)
		for j := range visit.Transfers {
			t := &visit.Transfers[j]
			need(v, t.Kind == fabric.Send || t.Kind == fabric.Read || t.Kind == fabric.Write, &t.Kind, "must be send, read or write")
			within(v, &t.Size, 0, workload.MaxTransferSize)
		}
	}
}

func (v *validator) faults() {
	for i := range v.Faults {
		f := &v.Faults[i]
		need(v, f.Kind != "", &f.Kind, "must be given")
		if !v.host(&f.Host) || !v.host(&f.Peer) {
			return
		}
		switch f.Kind {
		case FailCall:
			within(v, &f.N, 1, maxNumber)
		case Lag:
			within(v, &f.N, 0, int(v.Plan.PeerTimeout/time.Millisecond))
		case Forgery:
			within(v, &f.N, 0, len(drills.Forgeries())-1)
			need(v, v.mayForge(f.Host), &f.Kind, "cannot be had with tls or rdma-cm, or on a host that is plain or has max-pending")
		case Garble:
			need(v, v.mayGarble(), &f.Kind, "cannot be had with a visit or a foreign stream")
		case HandOver:
			need(v, v.mayHandOver(f.Host), &f.Kind, "needs a host with request-events and no max-pending, and no rdma-cm")
		}
		if f.AtCall != "" {
			within(v, &f.Nth, 1, maxNumber)
		}
		need(v, f.Kind != Outage || slices.Contains(lasting(), f.Call), &f.Call, "is no failure that can last")
	}
}

func (v *validator) quirks() {
	for i := range v.Quirks {
		q := &v.Quirks[i]
		need(v, q.Kind != "", &q.Kind, "must be given")
		need(v, v.host(&q.Host) && v.allows(*q), &q.Kind, "cannot be judged in this scenario")
	}
}
