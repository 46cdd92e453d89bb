package workload

import (
	"cmp"
	"time"

	"github.com/fabric/fabric"
)

// saturateChunk is used in place of the default ChunkSize to size the transfers, so that they
// stay cheap to simulate.
const saturateChunk = 512

// DrawVerbs adapts a plan to hosts with NICs. With calls set, it connects by rdma_cm.
func (p *Plan) DrawVerbs(s Source, calls bool) {
	d := &drawer{Source: s}
	p.RDMACM = calls
	nicAtomics := s.OneIn(3)
	stalls := !calls && p.rendezvousCanStall()
	for i := range p.Hosts {
		h := &p.Hosts[i]
		h.Plain = h.Plain && !calls // libfabric's verbs protocol has other limits than its tcp one
		h.NICAtomics, h.Endpoint.Registered = nicAtomics && s.OneIn(2), !s.OneIn(4)
		if h.EagerLimit == 0 && !stalls {
			h.EagerLimit = Pick(s, 0, 100, 1000) // only what is longer is pulled
		}
	}
	for i := range p.Links {
		l := &p.Links[i]
		l.UDP = l.UDP && !calls
		if from, to := p.Hosts[l.From], p.Hosts[l.To]; !from.Plain && !to.Plain && s.OneIn(2) {
			d.saturateLoan(l, min(cmp.Or(from.ChunkSize, saturateChunk), cmp.Or(to.ChunkSize, saturateChunk)))
		}
		if from, to := p.Hosts[l.From], p.Hosts[l.To]; !from.Plain && !to.Plain && s.OneIn(2) {
			d.oneUseLoans(l, max(from.EagerLimit, to.EagerLimit))
		}
		d.keepReading(p, l)
		for j := range l.Sides {
			d.verbsSide(&l.Sides[j], nicAtomics)
		}
	}
}

// saturateLoan keeps a NIC at work on one loan, so that whatever ends the loan, an operation
// or the connection finds work in flight.
func (d *drawer) saturateLoan(l *Link, chunk int) {
	side := d.Below(2)
	near, far := &l.Sides[side], &l.Sides[1-side]
	late := func() time.Duration { return time.Duration(300+d.Below(2000)) * time.Microsecond }
	loan := Loan{Size: maxChunks * chunk, Access: fabric.RemoteRead | fabric.RemoteWrite, Grant: d.OneIn(2), Revoke: d.OneIn(2)}
	if d.OneIn(2) {
		loan.Life = late()
	}
	far.Loans = append(far.Loans, loan)
	var steps []Step
	d.Repeat(4, 16, func() {
		step := Step{
			Kind: Pick(d, fabric.Write, fabric.Write, fabric.Read), Loan: len(far.Loans),
			Size: 1 + d.Below(loan.Size), Offset: d.Below(loan.Size), Posted: d.OneIn(4),
		}
		if d.OneIn(4) {
			step.Timeout = d.soon()
		}
		steps = append(steps, step)
	})
	near.Actors = append(near.Actors, steps)
	quitter := &l.Sides[d.Below(2)]
	switch {
	case d.OneIn(4):
		quitter.Quit, quitter.QuitAfter = Pick(d, Shutdown, Close, Abort), late()
	case d.OneIn(3): // in mid-transfer, and late enough for the NIC to have its keys
		near.Quit, near.QuitAfter = Pick(d, Close, Abort), Scale(d, 20*time.Microsecond)
		near.QuitCue = Cue{Kind: steps[len(steps)-1].Kind}
		for _, step := range steps {
			near.QuitCue.Nth += count(step.Kind == near.QuitCue.Kind)
		}
	}
}

// oneUseLoans adds one-use grants that are long enough for the NIC, if EagerLimit is small. One or two operations
// race for each, all at once, and the revokes are spread over the round trips that those take.
func (d *drawer) oneUseLoans(l *Link, eager int) {
	side := d.Below(2)
	near, far := &l.Sides[side], &l.Sides[1-side]
	var steps []Step
	life, gap := time.Duration(0), Pick(d, 40, 120, 500)
	d.Repeat(2, 8, func() {
		life += time.Duration(gap+d.Below(gap)) * time.Microsecond
		loan := Loan{Size: min(eager, 1000) + 1 + d.Below(saturateChunk), Access: fabric.RemoteRead | fabric.RemoteWrite | fabric.Once, Grant: true}
		if !d.OneIn(4) {
			loan.Revoke, loan.Life = true, life
		}
		far.Loans = append(far.Loans, loan)
		d.Repeat(1, 2, func() {
			step := Step{Kind: Pick(d, fabric.Write, fabric.Read), Loan: len(far.Loans), Size: loan.Size, Posted: true}
			if d.OneIn(8) {
				step.Timeout = d.soon()
			}
			steps = append(steps, step)
		})
	})
	near.Actors = append(near.Actors, steps)
}

// DrawSteadyTransfers adds a link on which a NIC reads and writes a grant, with nothing to cut that
// short. It returns the cue of one of those transfers, and the hosts that it goes between.
func (p *Plan) DrawSteadyTransfers(s Source) (cue Cue, from, to int) {
	const size = 256
	l := Link{From: p.Links[0].From, To: p.Links[0].To}
	side := s.Below(2)
	near, far := &l.Sides[side], &l.Sides[1-side]
	far.Loans = []Loan{{Size: size, Access: fabric.RemoteRead | fabric.RemoteWrite, Grant: true, Patient: true}}
	near.Registered, near.Actors = true, make([][]Step, 2)
	for i, kind := range []fabric.Kind{fabric.Write, fabric.Read} {
		s.Repeat(8, 12, func() { near.Actors[i] = append(near.Actors[i], Step{Kind: kind, Loan: 1, Size: 1 + s.Below(size)}) })
	}
	p.Links = append(p.Links, l)
	hosts := [2]int{l.From, l.To}
	return Cue{Kind: Pick(s, fabric.Write, fabric.Read), Nth: 3 + s.Below(4)}, hosts[side], hosts[1-side]
}

// keepReading keeps the NIC of an endpoint reading from l's other host, which faults are aimed at.
func (d *drawer) keepReading(p *Plan, l *Link) {
	from, to := &p.Hosts[l.From], &p.Hosts[l.To]
	if p.Datagrams || min(from.Endpoint.Lanes, to.Endpoint.Lanes) == 0 || from.Plain || to.Plain || from.Secret != to.Secret || d.OneIn(2) {
		return
	}
	var reads []EndpointOp
	d.Repeat(4, 24, func() { reads = append(reads, EndpointOp{Kind: fabric.Read, To: l.To, ByHandle: d.OneIn(2)}) })
	reads[0].Delay = l.Start
	from.Endpoint.Writers = append(from.Endpoint.Writers, reads)
}

func (d *drawer) verbsSide(s *Side, nicAtomics bool) {
	s.Registered = !d.OneIn(4)
	if s.Registered && d.OneIn(3) {
		s.RegisteredFor = d.soon()
	}
	for i := range s.Loans {
		l := &s.Loans[i]
		l.Patient, l.NICAtomics = !d.OneIn(4), nicAtomics && l.Access&fabric.RemoteAtomic != 0
	}
	for _, steps := range s.Actors {
		for i := range steps {
			if step := &steps[i]; nicAtomics && isAtomic(step.Kind) && !d.OneIn(4) {
				step.Kind = Pick(d, nicKinds...)
			}
		}
	}
}

// nicKinds are the atomics that a NIC has.
var nicKinds = []fabric.Kind{fabric.FetchAdd, fabric.CompareSwap, fabric.Load}

// DrawVisit adds a [Visit] between the hosts of a link, where the faults are aimed. DAPL cannot be had on iWARP.
func (p *Plan) DrawVisit(s Source, iwarp bool) {
	l := Pick(s, p.Links...)
	if l.From == l.To {
		return
	}
	v := Visit{From: l.From, To: l.To, Start: l.Start, DAPL: !iwarp && !s.OneIn(3), Rejected: s.OneIn(3)}
	draw := func() Transfer {
		size := Pick(s, Scale(s, MaxTransferSize), s.Below(MaxTransferSize+1))
		return Transfer{Kind: Pick(s, fabric.Send, fabric.Write, fabric.Read), Size: size, Registered: s.OneIn(2)}
	}
	s.Repeat(1, Pick(s, 8, 24, 70), func() { v.Transfers = append(v.Transfers, draw()) })
	if s.OneIn(2) { // enough to fill the memory that payloads are copied through
		for range 19 {
			v.Transfers = append(v.Transfers, Transfer{Kind: draw().Kind, Size: MaxTransferSize - s.Below(256)})
		}
	}
	if s.OneIn(3) {
		v.CancelAfter = 1 + Scale(s, 500*time.Microsecond)
	}
	if s.OneIn(4) {
		v.RevokeAfter = 1 + time.Duration(s.Below(int(2*time.Millisecond)))
	}
	p.Visits = append(p.Visits, v)
}
