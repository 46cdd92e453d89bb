package campaign

import (
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// A Mix is what a scenario may contain.
type Mix struct {
	Features workload.Features
	Random   []sim.Fault
	Scripted []FaultKind
	NICs     bool
	// SharedMemory makes sure that the hosts are on one machine. Without NICs they sometimes are anyway.
	SharedMemory bool

	// Survivable keeps the scripted faults to those that a connection must outlive: many resets,
	// or outages that are short enough and far apart.
	Survivable bool
	// Visit, with NICs and without TLS, makes sure of a connection in a C peer's protocol on verbs.
	Visit bool
	// Twists allows what drawTwist and drawQuirks add.
	Twists bool
}

// FromSeed returns the scenario of a seed. It changes when the generator does.
func FromSeed(seed uint64) Scenario {
	s := workload.Seeded(seed)
	sc := Draw(s, DrawMix(s))
	if seed%seedsPerDrill == seedsPerDrill-1 {
		return sc.asDrill(seed / seedsPerDrill)
	}
	return sc
}

// DrawMix turns a random subset of features and faults off. Some mixes have no
// faults, some only those that must not fail anything, and some only those that end no connection.
func DrawMix(s workload.Source) Mix {
	mix := Mix{Features: workload.DrawFeatures(s), NICs: s.OneIn(3), Twists: true}
	worst := workload.Pick(s, workload.Faultless, workload.Delaying, workload.Interrupting, workload.Interrupting,
		workload.Breaking, workload.Breaking, workload.Breaking)
	if worst == workload.Interrupting {
		mix.Survivable, mix.Scripted = true, survivableKinds(s, mix.NICs)
	}
	for _, f := range sim.RandomFaults() {
		harm, odds := harmOf(f), 2
		if harm > workload.Delaying {
			odds = 4
		}
		if f != sim.Tamper && harm <= worst && (harm != workload.Interrupting || !mix.silences()) && s.OneIn(odds) {
			mix.Random = append(mix.Random, f)
		}
	}
	for _, kind := range mixableKinds() {
		odds := 3
		if kind.onNIC() {
			odds = 2 // few mixes can have it
		}
		if worst == workload.Breaking && (mix.NICs || !kind.onNIC()) && s.OneIn(odds) {
			mix.Scripted = append(mix.Scripted, kind)
		}
	}
	return mix
}

// survivableKinds returns faults that reset links, or else ones that silence them. Together they
// could end a connection.
func survivableKinds(s workload.Source, nics bool) []FaultKind {
	switch {
	case nics && s.OneIn(2):
		return []FaultKind{BlockRDMA, Unplug, RemoveNIC, Reset}
	case s.OneIn(3):
		return []FaultKind{Partition, Block, BlockAfter, Pause, Freeze}
	default:
		return []FaultKind{Reset, ResetAfter, ResetAfter, ResetEvery}
	}
}

func (mix Mix) silences() bool { return slices.Contains(mix.Scripted, Partition) }

func (mix Mix) harmless() bool {
	return len(mix.Scripted) == 0 && !slices.ContainsFunc(mix.Random, func(f sim.Fault) bool { return harmOf(f) > workload.Delaying })
}

// Draw returns a scenario with the given mix.
func Draw(s workload.Source, mix Mix) Scenario {
	sc := Scenario{
		Jitter:  uint64(s.Below(1 << 30)),
		Latency: time.Duration(workload.Pick(s, 50, 5, 300)) * time.Microsecond,
		Buffer:  workload.Pick(s, 4<<10, 16, 200, 1<<10, 64<<10),
		Procs:   workload.Pick(s, 2, 1, 4),
		Rates:   sim.Rates{},
	}
	// Most transfers are short, and a few pass the default limits.
	largest := min(32*sc.Buffer, workload.Pick(s, 4<<10, 4<<10, 4<<10, 16<<10, 100<<10, 100<<10, 300<<10))
	sc.Plan = workload.Draw(s, mix.Features, largest)
	if mix.harmless() && s.OneIn(2) {
		sc.Plan.PeerTimeout = workload.LongTimeout
	}
	if mix.NICs {
		drawNICs(s, &sc)
	}
	for _, f := range mix.Random {
		sc.Rates[f] = usualRate(f) * workload.Pick(s, 1, 0.1, 4)
	}
	if len(mix.Random) > 0 {
		sc.RatesFor = workload.Pick(s, 100*time.Millisecond, 5*time.Millisecond, 3*sc.Plan.PeerTimeout)
	}
	switch {
	case mix.Survivable:
		drawSurvivable(s, &sc, mix)
	case slices.Contains(mix.Scripted, BlockAfter) && s.OneIn(3):
		drawStaleLink(s, &sc)
	case len(mix.Scripted) > 0:
		s.Repeat(1, 4, func() { sc.Faults = append(sc.Faults, drawFault(s, &sc, mix.Scripted)) })
		if s.OneIn(16) {
			sc.Backlog = 1
		}
	}
	if mix.NICs && slices.ContainsFunc(mix.Scripted, FaultKind.onNIC) && s.OneIn(2) {
		drawBrokenTransfer(s, &sc, mix.Scripted)
	}
	if s.OneIn(5) {
		sc.ClockTick = workload.Pick(s, maxClockTick, maxClockTick, 4*time.Millisecond, 500*time.Microsecond)
	}
	if mix.Features&workload.Timeouts != 0 && s.OneIn(4) {
		sc.Plan.DrawPutBacks(s)
	}
	drawTLS(s, &sc)
	drawOneMachine(s, &sc, mix)
	if !sc.Plan.TLS && !sc.OneMachine && (mix.Visit || mix.NICs && s.OneIn(2)) { // tampering would reach DAPL's socket too
		sc.Plan.DrawVisit(s, sc.nic(0).Kind == sim.IWARP)
	}
	if len(mix.Random)+len(mix.Scripted) > 0 {
		drawReplay(s, &sc)
	}
	sc.Plan.Rests, sc.Observed = s.OneIn(4), s.OneIn(8)
	for i := range sc.Plan.Hosts {
		endpoint := &sc.Plan.Hosts[i].Endpoint
		endpoint.Admits = endpoint.Lanes > 0 && s.OneIn(4)
	}
	if mix.Twists {
		drawTwist(s, &sc, mix)
		drawQuirks(s, &sc)
	}
	return sc
}

// drawSurvivable adds one outage, or many resets, of which some strike the resumption after another.
func drawSurvivable(s workload.Source, sc *Scenario, mix Mix) {
	timeout := sc.Plan.PeerTimeout
	if sc.Buffer >= 1<<10 {
		sc.Plan.DrawWithdrawals(s)
	}
	if mix.silences() {
		f := drawFault(s, sc, mix.Scripted)
		f.For = hundredths(timeout, workload.Pick(s, 5, 35, 60, longestOutage, longestOutage)) - 1
		if f.Kind == Freeze || f.Kind == BlockAfter {
			f.For = 2 * timeout
		}
		sc.Faults = append(sc.Faults, f)
		return
	}
	s.Repeat(1, 12, func() {
		f := drawFault(s, sc, mix.Scripted)
		if f.Kind == ResetEvery {
			f.For, f.N = workload.Pick(s, time.Millisecond, 10*time.Millisecond, 30*time.Millisecond), s.Below(workload.Pick(s, 600, 2000, 8000))
		}
		sc.Faults = append(sc.Faults, f)
		if f.Kind != ResetEvery && s.OneIn(2) {
			f.Kind, f.N, f.At = ResetAfter, s.Below(resumptionBytes), f.At+1
			if s.OneIn(2) {
				f.Host, f.Peer, f.PeersCue = f.Peer, f.Host, !f.PeersCue
			}
			sc.Faults = append(sc.Faults, f)
		}
	})
}

// drawStaleLink silences an idle connection, and then holds up the link that is to replace it, in the middle
// of its handshake. So the end of that handshake can arrive after a third link has taken over.
func drawStaleLink(s workload.Source, sc *Scenario) {
	link, timeout := &sc.Plan.Links[0], sc.Plan.PeerTimeout
	side := &link.Sides[s.Below(2)]
	side.Actors = append(side.Actors, []workload.Step{{Kind: fabric.Send, Delay: 2 * timeout}})
	first := Fault{Kind: BlockAfter, At: link.Start + timeout/4, For: timeout, Host: link.To, Peer: link.From}
	second := first
	second.Kind = DelayAfter
	second.At, second.For, second.N = first.At+hundredths(timeout, 30), hundredths(timeout, 45), helloBytes+s.Below(workload.Pick(s, 10, 10, 10, 100))
	sc.Faults = append(sc.Faults, first, second)
}

const (
	// resumptionBytes is more than each side says to resume a session.
	resumptionBytes = 400
	// helloBytes is just more than a dialer with no secret says before it waits for the accept.
	helloBytes = 153
)

func usualRate(f sim.Fault) float64 {
	switch f {
	case sim.ShortRead, sim.ShortWrite, sim.Fragment, sim.Duplicate, sim.Reorder, sim.Stall:
		return 0.15
	case sim.Reset:
		return 0.003
	case sim.Loss, sim.NoBuffers, sim.PollError:
		return 0.01
	default:
		return 0.05
	}
}

// drawFault aims a fault at a link while that is likely to be busy.
func drawFault(s workload.Source, sc *Scenario, kinds []FaultKind) Fault {
	link := workload.Pick(s, sc.Plan.Links...)
	busy := time.Duration(workload.Pick(s, 4, 20, 100, 1000)) * max(sc.Latency, 20*time.Microsecond)
	f := Fault{
		Kind: workload.Pick(s, kinds...), At: link.Start + time.Duration(s.Below(int(busy))),
		Host: link.To, Peer: link.From,
	}
	if s.OneIn(2) {
		f.Host, f.Peer = f.Peer, f.Host
	}
	timeout := sc.Plan.PeerTimeout
	f.For = workload.Pick(s, time.Millisecond, 30*time.Millisecond, timeout/10, timeout/2, timeout, 2*timeout, 2*timeout)
	switch f.Kind {
	case ResetAfter, BlockAfter, DelayAfter:
		f.N = workload.Scale(s, 8<<10)
		if s.OneIn(3) {
			f.At = link.Start
		}
	case ResetEvery: // mostly within a handshake
		f.At, f.N = workload.Pick(s, link.Start, link.Start, link.Start, f.At), s.Below(workload.Pick(s, 200, 200, 600, 2000))
	case DropConnects:
		f.At, f.Host, f.Peer = link.Start*9/10, link.To, link.From
	case Outage: // a loop that cannot poll wakes every millisecond, which is dear to simulate
		f.At, f.For, f.Call = workload.Pick(s, link.Start, f.At), min(f.For, 100*time.Millisecond), workload.Pick(s, lasting()...)
	case FailCall:
		f.At, f.N, f.Call = workload.Pick(s, link.Start, f.At), 1+workload.Scale(s, 3), workload.Pick(s, failuresOf(ofSockets)...)
	case Descriptors:
		f.At, f.N = link.Start, s.Below(2)
	case FailQP, FailCQ, FailSRQ:
		f.N = s.Below(8)
	case Memlock:
		f.At, f.N = workload.Pick(s, link.Start, f.At), 1+workload.Scale(s, 2*channelBytes)
	case Stranger:
		f.At, f.Host, f.N = link.Start*9/10, link.To, workload.Scale(s, 400)
	}
	if !slices.Contains([]FaultKind{ResetEvery, DropConnects, Descriptors, Stranger}, f.Kind) && s.OneIn(2) {
		aimAtOperation(s, sc, &f)
	}
	return f
}

// aimAtOperation moves f to within about a round trip of an operation's start.
func aimAtOperation(s workload.Source, sc *Scenario, f *Fault) {
	cue, from, to := sc.Plan.DrawCue(s)
	if cue.Nth == 0 {
		return
	}
	f.Cue, f.Host, f.Peer, f.At = cue, from, to, time.Duration(s.Below(int(2*sc.Latency)))
	if f.PeersCue = s.OneIn(2); f.PeersCue {
		f.Host, f.Peer = to, from
	}
	if f.Kind == ResetAfter || f.Kind == BlockAfter || f.Kind == DelayAfter {
		f.N = workload.Scale(s, 256)
	}
}
