package workload

import (
	"cmp"

	"github.com/fabric/fabric"
)

// leastBorrowed is a little more than the longest payload that a link copies.
const leastBorrowed = 1100

// DrawWithdrawals gives some links a row of transfers that time out. A link keeps their payloads
// by reference, so a replay must not send those that the program has had back.
func (p *Plan) DrawWithdrawals(s Source) {
	d := &drawer{Source: s}
	for i := range p.Links {
		l := &p.Links[i]
		chunk := min(cmp.Or(p.Hosts[l.From].ChunkSize, leastBorrowed), cmp.Or(p.Hosts[l.To].ChunkSize, leastBorrowed))
		if !p.resume(l.From, l.To) || chunk < leastBorrowed || d.OneIn(2) {
			continue
		}
		side := d.Below(2)
		near, far := &l.Sides[side], &l.Sides[1-side]
		far.Loans = append(far.Loans, Loan{Size: 2 * leastBorrowed, Access: fabric.RemoteRead | fabric.RemoteWrite})
		var steps []Step
		d.Repeat(4, 12, func() {
			steps = append(steps, Step{Kind: fabric.Write, Loan: len(far.Loans), Size: leastBorrowed + d.Below(leastBorrowed), Timeout: d.soon()})
		})
		near.Actors = append(near.Actors, steps)
	}
}

// DrawPutBacks adds a link whose sender cancels long messages in mid-transfer, while all the receives
// are posted. Each that goes back to waiting must keep its turn.
func (p *Plan) DrawPutBacks(s Source) {
	l := Link{From: p.Links[0].From, To: p.Links[0].To}
	if p.plain(l.From, l.To) {
		return
	}
	d, sender := &drawer{Source: s}, &p.Hosts[l.From]
	if sender.EagerLimit == 0 || sender.EagerLimit > 100 {
		return // a long message would be dear to simulate
	}
	var sends, receives []Step
	d.Repeat(4, 8, func() {
		sends = append(sends, Step{Kind: fabric.Send, Size: 2 * sender.EagerLimit, Timeout: d.soon()}, Step{Kind: fabric.Send})
		receives = append(receives, Step{Kind: fabric.Recv, Size: 256, Posted: true})
	})
	l.Sides[0].Actors, l.Sides[1].Actors = [][]Step{sends}, [][]Step{receives}
	p.Links = append(p.Links, l)
}
