package sim

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/dice"
	"github.com/fabric/fabric/sim/internal/faultlist"
)

// The bounds of chaos.
const (
	calmChance = 0.05 // that a seed has no fault at all
	maxBout    = 3    // faults

	minPace, maxFirstPace = 16, 512 // steps of the programs between two faults
	maxPace               = 1 << 30
	paceGrowth            = 4           // from one bout to the next
	maxStepWait           = time.Second // for a step, once a fault is due

	minRest, maxRest = time.Second, 6 * time.Second // a seed's longest rest lies between these

	minOutage  = 100 * time.Microsecond
	feltOutage = 250 * time.Millisecond // what the shortest grows to, as a run turns out to be long
	longOutage = 5 * time.Second
	maxOutage  = 30 * time.Second // longer than the default PeerTimeout
	longChance = 1.0 / 8          // that an outage lies between those two
	maxDelay   = 2 * time.Second
	ratesLast  = 30 * time.Second // those that chaos starts with

	lagChance      = 0.5 // that the network lags, for each maxOutage of a run
	minLag, maxLag = 8 * time.Millisecond, 250 * time.Millisecond
)

// chaosRates has the highest rate of each random fault. It leaves out those that fail
// an Open or a Listen, from which few programs try to recover.
var chaosRates = Rates{
	ShortRead: 0.5, ShortWrite: 0.5, Fragment: 0.5, Interrupt: 0.1, NoBuffers: 0.05, Spurious: 0.1, PollError: 0.02,
	AcceptError: 0.1, Stall: 0.1, Loss: 0.05, Duplicate: 0.2, Reorder: 0.2, Reset: 0.01, ConnectTimeout: 0.05,
}

// A planner chooses the faults of a seed. They come in bouts of a few, which may overlap. After a
// bout has healed there is a rest, in which a service can recover and get work done.
//
// Nobody knows whether a run will last a millisecond or an hour. So a fault comes after some steps
// of the programs or after some time, whichever is first, and the number of steps grows with each
// bout. Steps put faults in the midst of a brief test, and time spreads them evenly over a long one.
type planner struct {
	world      *World
	dice       *dice.Dice
	generators []generator // none in a calm seed
	rest       time.Duration
	pace       int

	began, end time.Duration // of the present spell of chaos
	nextLag    time.Duration // when it is next decided whether the network lags
	left       int           // faults of this bout
	healed     time.Duration // when the faults so far will have

	// The next fault comes after so many steps since notBefore, or with the first step after latest.
	steps             int
	notBefore, latest time.Duration
}

func newPlanner(w *World) *planner {
	p := &planner{world: w, dice: w.dice.Derive("chaos")}
	if p.dice.Chance(calmChance) {
		return p
	}
	// Each seed has only some kinds, so that a kind that hides a bug is sometimes absent.
	for len(p.generators) == 0 {
		p.generators = slices.DeleteFunc(slices.Clone(generators), func(generator) bool { return p.dice.Chance(0.5) })
	}
	p.rest = p.between(minRest, maxRest)
	return p
}

// start begins a spell of chaos, and returns the rates that it starts with. The spell ends by itself
// halfway to the time limit, so that a program which retries gets through.
func (p *planner) start(now time.Duration) (rates []faultlist.Fault) {
	if p.generators == nil {
		return nil
	}
	p.began, p.end, p.healed, p.nextLag = now, now+(p.world.limit-now)/2, now, now
	p.pace = p.dice.Scale(minPace, maxFirstPace)
	p.planBout()
	for _, kind := range slices.Sorted(maps.Keys(chaosRates)) {
		if p.dice.Chance(1.0 / 3) {
			f := p.rate(kind)
			f.At, f.For = justAfter(now), ratesLast
			rates = append(rates, f)
		}
	}
	return rates
}

// planBout sets when the next bout begins. Rests lengthen slowly, which bounds the faults of a very long run.
func (p *planner) planBout() {
	p.left, p.steps = 1+p.dice.Below(maxBout), 1+p.dice.Below(p.pace)
	p.notBefore, p.latest = p.healed, p.healed+p.dice.Within(max(p.rest, (p.healed-p.began)/16))
}

// ready counts a step, and reports whether it is time for a fault.
func (p *planner) ready(now time.Duration) bool {
	if now < p.notBefore || now >= p.end {
		return false
	}
	p.steps--
	return p.steps <= 0 || now >= p.latest
}

// overdue returns when the next fault begins if the programs make no more steps.
func (p *planner) overdue() core.Time {
	at := justAfter(p.latest + maxStepWait)
	if at >= p.end {
		return core.Never
	}
	return core.Time(at)
}

// choose returns the faults that begin just after now.
func (p *planner) choose(now time.Duration) (faults []faultlist.Fault) {
	faults = p.lag(now)
	f := dice.Pick(p.dice, p.generators...)(p)
	f.At = justAfter(now)
	shortest := min(max((now-p.began)/4, minOutage), feltOutage)
	length := p.between(shortest, longOutage)
	if p.dice.Chance(longChance) {
		length = p.between(longOutage, maxOutage)
	}
	switch f.Kind {
	case faultlist.Reset:
		length = 0
	case sever:
		faults = append(faults, faultlist.Fault{Kind: faultlist.Reject, Hosts: slices.Concat(f.Hosts, f.Peers), At: f.At, For: length})
		f.Kind, length = faultlist.Reset, 0
	case faultlist.Delay:
		f.Delay = p.between(max(shortest/16, minOutage), maxDelay)
	default:
	}
	f.For = length
	if f.Kind == faultlist.Rate || f.Kind == faultlist.Reject || f.Kind == faultlist.BlockRDMA {
		length = min(length, feltOutage) // a program may never notice these, so no rest waits long for them
	}
	p.healed = max(p.healed, f.At+length)

	p.left--
	if p.left == 0 {
		p.pace = min(p.pace, maxPace/paceGrowth) * paceGrowth
		p.planBout()
	} else {
		// The next strikes during this one, or during the recovery from it.
		p.steps, p.notBefore = 1+p.dice.Below(p.pace), f.At
		p.latest = f.At + p.dice.Within(min(length, longOutage)+feltOutage)
	}
	return append(faults, f)
}

// lag now and then returns a long delay of all traffic among the servers, as between distant sites. That
// breaks nothing by itself. But many a bug is open for one round trip, which is otherwise too brief to hit.
func (p *planner) lag(now time.Duration) []faultlist.Fault {
	if now < p.nextLag {
		return nil
	}
	p.nextLag = now + maxOutage
	if !p.dice.Chance(lagChance) {
		return nil
	}
	hosts := p.others()
	return []faultlist.Fault{{Kind: faultlist.Delay, Hosts: hosts, Peers: hosts, Delay: p.between(minLag, maxLag), At: justAfter(now), For: maxOutage}}
}

// justAfter returns when a fault begins that is chosen now. A replay has the fault from the start,
// so if it were due now, it would begin before the step that chose it.
func justAfter(now time.Duration) time.Duration {
	return now.Truncate(time.Microsecond) + time.Microsecond
}

// between returns a duration of three significant digits. Each power of two is as likely as any other.
func (p *planner) between(least, most time.Duration) time.Duration {
	d, unit := time.Duration(p.dice.Scale(int(least.Microseconds()), int(most.Microseconds())))*time.Microsecond, time.Microsecond
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Truncate(unit)
}

// A generator chooses a fault's kind and its hosts.
type generator func(*planner) faultlist.Fault

var (
	busiest  = faultlist.Set{{Role: faultlist.Busiest}}
	servers  = faultlist.Set{{Role: faultlist.Servers}}
	everyone = faultlist.Set{{Role: faultlist.All}}
)

// sever is a reset together with the refusal of new connections. A session would resume after a
// reset alone, unseen by its program. It stands in the list as those two faults.
const sever faultlist.Kind = "sever"

var generators = []generator{
	onPair(faultlist.Partition), onPair(faultlist.Block), onPair(faultlist.Delay), onPair(faultlist.Reset), onPair(sever),
	onHost(faultlist.Reject), onHost(faultlist.Pause), onServer(faultlist.Crash), onServer(faultlist.PowerOff),
	(*planner).isolate, (*planner).split, (*planner).cutOneWay, (*planner).slowDown, (*planner).blackOut, (*planner).blockRDMA,
	func(p *planner) faultlist.Fault {
		return p.rate(dice.Pick(p.dice, slices.Sorted(maps.Keys(chaosRates))...))
	},
}

func onPair(kind faultlist.Kind) generator {
	return func(p *planner) faultlist.Fault {
		hosts := p.shuffled(p.world.hosts)
		return faultlist.Fault{Kind: kind, Hosts: setOf(hosts[0]), Peers: setOf(hosts[len(hosts)-1])}
	}
}

func onHost(kind faultlist.Kind) generator {
	return func(p *planner) faultlist.Fault { return faultlist.Fault{Kind: kind, Hosts: p.victim(p.world.hosts)} }
}

func onServer(kind faultlist.Kind) generator {
	return func(p *planner) faultlist.Fault {
		return faultlist.Fault{Kind: kind, Hosts: p.victim(p.world.servers())}
	}
}

// victim returns the busiest server, or as often any one of hosts.
func (p *planner) victim(hosts []*Host) faultlist.Set {
	return dice.Pick(p.dice, busiest, setOf(dice.Pick(p.dice, hosts...)))
}

// others returns whom a victim is cut off from: every host, or only the servers, so that clients still reach it.
func (p *planner) others() faultlist.Set {
	if len(p.world.servers()) < 2 {
		return everyone
	}
	return dice.Pick(p.dice, everyone, servers)
}

func (p *planner) isolate() faultlist.Fault {
	return faultlist.Fault{Kind: faultlist.Partition, Hosts: p.victim(p.world.hosts), Peers: p.others()}
}

// split cuts off as many servers as leave a majority, or half of an even number. The other hosts
// either take sides, or reach both.
func (p *planner) split() faultlist.Fault {
	all := p.shuffled(p.world.servers())
	f := faultlist.Fault{Kind: faultlist.Partition, Hosts: setOf(all[:max(len(all)/2, 1)]...), Peers: p.others()}
	if p.dice.Chance(0.5) {
		f.Hosts[0] = busiest[0]
	}
	for _, h := range p.world.hosts {
		if f.Peers[0] == everyone[0] && !slices.Contains(all, h) && p.dice.Chance(0.5) {
			f.Hosts = append(f.Hosts, setOf(h)...)
		}
	}
	return f
}

// cutOneWay leaves a host able to send but not to receive, or the reverse.
func (p *planner) cutOneWay() faultlist.Fault {
	f := p.isolate()
	f.Kind = faultlist.Block
	if p.dice.Chance(0.5) {
		f.Hosts, f.Peers = f.Peers, f.Hosts
	}
	return f
}

// slowDown delays all that one host sends or receives, or all traffic among the servers.
func (p *planner) slowDown() faultlist.Fault {
	f := p.cutOneWay()
	f.Kind = faultlist.Delay
	if p.dice.Chance(0.5) {
		f.Hosts = p.others()
		f.Peers = f.Hosts
	}
	return f
}

// blackOut stops every server at once, so that only what is on their disks survives.
func (p *planner) blackOut() faultlist.Fault {
	return faultlist.Fault{Kind: dice.Pick(p.dice, faultlist.Crash, faultlist.PowerOff), Hosts: servers}
}

// blockRDMA isolates a host instead, if the pair that it has chosen does not have two NICs.
func (p *planner) blockRDMA() faultlist.Fault {
	f := onPair(faultlist.BlockRDMA)(p)
	if names := p.world.names; names[f.Hosts[0].Name].adapter == nil || names[f.Peers[0].Name].adapter == nil {
		return p.isolate()
	}
	return f
}

func (p *planner) rate(kind Fault) faultlist.Fault {
	const digits = 1e5
	chance := chaosRates[kind] / float64(p.dice.Scale(1, 16))
	return faultlist.Fault{Kind: faultlist.Rate, Random: string(kind), Chance: math.Round(chance*digits) / digits}
}

func (p *planner) shuffled(hosts []*Host) []*Host {
	hosts = slices.Clone(hosts)
	for i := range hosts {
		j := p.dice.Below(i + 1)
		hosts[i], hosts[j] = hosts[j], hosts[i]
	}
	return hosts
}
