package workload

import (
	"cmp"
	"time"

	"github.com/fabric/fabric"
)

// Features are the things that a plan may do.
type Features uint64

// The features.
const (
	Messages Features = 1 << iota
	Tags
	Peeks
	NoWaits
	Deliveries
	Expectations
	Multis
	Truncations
	Floods
	Transfers
	Notifications
	Atomics
	Loans
	Mistakes
	Posts
	Chains
	Pieces
	Timeouts
	Quits
	Idling
	Refusals // rejected, ignored, impatient and early dials
	TinyLimits
	Secrets
	PlainHosts
	LateLinks
	UDPHandshakes
	SharedReceives
	Endpoints
	Lanes
	Datagrams
	Streams
	Files
	FaultyBuffers
	NoResumes
	Twins

	AllFeatures Features = 1<<iota - 1
)

// DrawFeatures turns a random subset of the features off, since one feature can keep
// another's bugs from showing.
func DrawFeatures(s Source) Features {
	var on Features
	for f := Features(1); f&AllFeatures != 0; f <<= 1 {
		rare := f&(Quits|Idling|Refusals|Secrets|PlainHosts|Floods|Datagrams|Streams|FaultyBuffers|NoResumes) != 0
		odds := 4
		if f == Endpoints {
			odds = 2
		}
		if s.OneIn(odds) == rare {
			on |= f
		}
	}
	return on
}

// AmpleKeys is a MaxKeys that no drawn plan reaches, yet small enough that the end of a run
// can take every key to prove that none has leaked.
const AmpleKeys = 128

// A drawer draws one plan.
type drawer struct {
	Source
	on      Features
	largest int
	plan    Plan
}

// sometimes reports true once in n times, if the feature is on.
func (d *drawer) sometimes(f Features, n int) bool { return d.on&f != 0 && d.OneIn(n) }

// Draw returns a plan with the given features, which moves at most largest bytes at once.
func Draw(s Source, on Features, largest int) Plan {
	d := &drawer{Source: s, on: on, largest: min(largest, maxSize/2)}
	d.plan.PeerTimeout = Pick(s, time.Second, 3*time.Second, 10*time.Second)
	secret := ""
	if on&Secrets != 0 {
		secret = "sesame"
	}
	s.Repeat(2, 4, func() { d.plan.Hosts = append(d.plan.Hosts, d.host(secret)) })
	if on&Endpoints != 0 && d.plan.rendezvousCanStall() {
		d.avoidStall()
	}
	// A short plan costs less, so more mixes of features and faults get their turn.
	s.Repeat(1, Pick(s, 2, 3, 5), func() { d.plan.Links = append(d.plan.Links, d.link()) })
	if on&Endpoints != 0 {
		d.endpoints()
	}
	if on&Streams != 0 {
		s.Repeat(1, 2, func() { d.plan.Streams = append(d.plan.Streams, d.stream()) })
	}
	return d.plan
}

func (d *drawer) host(secret string) Host {
	h := Host{
		Secret: secret, Loops: Pick(d, 1, 1, 2, 3), Spin: Pick(d, -1, -1, 2*time.Microsecond, 0),
		Threshold: Pick(d, 0, 1, 2, 5), RequestEvents: d.OneIn(2), Memory: 1 + Scale(d, d.largest),
	}
	tiny := func(choices ...int) int {
		if d.sometimes(TinyLimits, 2) {
			return Pick(d, choices...)
		}
		return 0
	}
	h.Window, h.MaxBuffered = tiny(1<<10, 1500, 4<<10, 40<<10), tiny(1, 2<<10, 12<<10, 64<<10)
	h.EagerLimit, h.ChunkSize = tiny(1, 16, 200, 2000), tiny(1, 7, 64, 1000, 5000)
	h.MaxRequests, h.Depth, h.ReadsLate = tiny(1, 2, 5), tiny(1, 2, 8), d.OneIn(2)
	h.NoResume, h.Aborts = d.sometimes(NoResumes, 2), d.OneIn(2)
	h.MaxPooledMessage, h.Rotated, h.RawKey, h.Discovers = tiny(1, 100, 3000), d.OneIn(4), d.OneIn(4), d.OneIn(8)
	if d.sometimes(Posts, 8) {
		h.Huddle = d.huddle()
	}
	if d.sometimes(Loans, 16) {
		h.MaxKeys = AmpleKeys
	}
	if d.sometimes(Refusals, 4) {
		h.ListenAfter = Scale(d, 5*time.Millisecond)
	}
	if d.sometimes(Refusals, 4) {
		h.MaxPending = Pick(d, 1, 2)
	}
	if d.sometimes(Secrets, 8) {
		h.Secret = Pick(d, "", "barley")
	}
	if d.sometimes(PlainHosts, 2) {
		h.Plain, h.Secret = true, ""
	}
	return h
}

func (d *drawer) link() Link {
	hosts := len(d.plan.Hosts)
	private := func() int { return Pick(d, 0, fabric.MaxPrivateData, d.Below(fabric.MaxPrivateData)) }
	l := Link{From: d.Below(hosts), Start: Scale(d, 4*time.Millisecond), Hello: private(), Reply: private()}
	l.To = (l.From + 1 + d.Below(hosts-1)) % hosts
	if d.OneIn(16) {
		l.To = l.From
	}
	if d.sometimes(LateLinks, 4) {
		l.Start += Pick(d, 10*time.Millisecond, 100*time.Millisecond, 2*d.plan.PeerTimeout)
	}
	if d.sometimes(Refusals, 2) {
		l.Answer, l.AnswerAfter, l.Patient = Pick(d, Accept, Accept, Reject, Reject, Ignore), Scale(d, 2*time.Millisecond), d.OneIn(2)
		l.Timeout = Pick(d, 0, time.Duration(d.Below(2000))*time.Microsecond)
		l.AcceptTimeout = Pick(d, 0, 0, d.soon())
	}
	for i := range l.Sides {
		l.Sides[i] = d.side()
	}
	from, to := d.plan.Hosts[l.From], d.plan.Hosts[l.To]
	l.Bound = d.OneIn(8)
	l.UDP = d.sometimes(UDPHandshakes, 2) && !from.Plain && !to.Plain
	lower := func(a, b, fallback int) int { return min(cmp.Or(a, fallback), cmp.Or(b, fallback)) }
	s := script{
		drawer: d, link: &l, plain: from.Plain || to.Plain,
		eager: lower(from.EagerLimit, to.EagerLimit, 64<<10), chunk: lower(from.ChunkSize, to.ChunkSize, 256<<10),
		window: lower(from.Window, to.Window, plainCredit),
	}
	d.Repeat(0, 44, s.exchange)
	return l
}

func (d *drawer) side() Side {
	s := Side{Actors: make([][]Step, 1+d.Below(3)), Events: !d.OneIn(4), Passive: d.OneIn(2)}
	s.Brief, s.Insists = d.OneIn(3), d.OneIn(3)
	s.Shared = d.sometimes(SharedReceives, 2)
	if d.sometimes(Quits, 3) {
		s.Quit, s.QuitAfter = Pick(d, Shutdown, Close, Abort), d.soon()
		if d.OneIn(2) { // with a message on its way
			s.QuitCue, s.QuitAfter = Cue{Kind: fabric.Send, Nth: 1 + d.Below(4)}, Scale(d, 100*time.Microsecond)
		}
	}
	if d.on&Loans != 0 {
		d.Repeat(0, 3, func() { s.Loans = append(s.Loans, d.loan()) })
	}
	return s
}

// soon returns a time on the scale of a few round trips.
func (d *drawer) soon() time.Duration {
	return 1 + time.Duration(d.Below(Pick(d, 20, 400, 4000)))*time.Microsecond
}

func (d *drawer) loan() Loan {
	const both = fabric.RemoteRead | fabric.RemoteWrite
	l := Loan{
		Size: Scale(d, d.largest), Access: Pick(d, both, both, both, fabric.RemoteRead, fabric.RemoteWrite, fabric.RemoteAtomic),
		Grant: !d.OneIn(3), Revoke: d.OneIn(2), Writes: Pick(d, 0, 0, 1, 2),
	}
	if l.Access == fabric.RemoteAtomic {
		l.Size = wordSize * (1 + d.Below(2))
	}
	if l.Grant && d.OneIn(4) {
		l.Access |= fabric.Once
	}
	if !d.OneIn(3) {
		l.Life = d.soon()
	}
	if l.Access&fabric.RemoteAtomic == 0 && d.sometimes(Files, 2) {
		l.File, l.FileLatency, l.FileEnd = true, Scale(d, time.Millisecond), Pick(d, 0, 0, d.Below(l.Size+1))
	}
	return l
}
