package mesh

import (
	"context"
	"fmt"
	"sync"

	"github.com/fabric/fabric"
)

// maxRetries bounds the measurements that are repeated one at a time.
const maxRetries = 256

// A leader is rank 0's view of the check.
type leader struct {
	*Rank
	conns  []*fabric.Conn // for orders
	lost   []string       // why a rank takes no orders; empty if it does
	report *Report
}

func (r *Rank) lead(ctx context.Context, publish func(*Report) error) error {
	size := len(r.Roster.Addrs)
	l := leader{Rank: r, conns: make([]*fabric.Conn, size), lost: make([]string, size), report: newReport(r.Roster.Addrs)}
	l.reach(ctx)
	for round := range size {
		l.measureRound(ctx, round)
	}
	l.retrySlow(ctx)
	if err := ctx.Err(); err != nil {
		return err
	}
	err := publish(l.report)
	pass := err == nil && l.report.passes()
	l.eachRank(func(rank int) {
		if conn := l.conns[rank]; conn != nil {
			_ = send(ctx, conn, order{Pass: &pass}) // a rank that misses this fails by itself
			conn.Close()
		}
	})
	if err == nil && !pass {
		err = errFailed
	}
	return err
}

// eachRank runs work for all ranks side by side.
func (l *leader) eachRank(work func(rank int)) {
	var tasks sync.WaitGroup
	for rank := range l.conns {
		tasks.Go(func() { work(rank) })
	}
	tasks.Wait()
}

// ask has a rank carry out an order. It reports false if that rank is lost.
func (l *leader) ask(ctx context.Context, rank int, o order) (answer reply, ok bool) {
	if rank == 0 {
		return l.obey(ctx, o), true
	}
	if l.lost[rank] != "" {
		return answer, false
	}
	err := send(ctx, l.conns[rank], o)
	if err == nil {
		err = receive(ctx, l.conns[rank], &answer)
	}
	if err != nil {
		l.lost[rank] = fmt.Sprintf("rank 0 has lost rank %d: %s", rank, plain(err))
	}
	return answer, err == nil
}

// reach has every rank dial every other, all at once, so that the broken links wait out their
// timeouts together.
func (l *leader) reach(ctx context.Context) {
	answers := make([]reply, len(l.conns))
	l.eachRank(func(rank int) {
		if rank != 0 {
			var err error
			if l.conns[rank], err = l.Fabric.Dial(ctx, l.Roster.Addrs[rank], fabric.DialOptions{Data: []byte(forOrders)}); err != nil {
				l.lost[rank] = fmt.Sprintf("rank 0 cannot reach rank %d: %s", rank, plain(err))
			}
		}
		answers[rank], _ = l.ask(ctx, rank, order{Reach: true}) // the links of a lost rank say so later
	})
	for from, answer := range answers {
		l.report.Ranks[from].Host = answer.Host
		for to := range answers {
			if why, failed := answer.Failures[to]; failed && to != from {
				l.report.link(from, to).fail(from, to, why)
			}
		}
	}
}

// measureRound measures the pairs whose ranks add up to round, modulo the size. No rank is in two
// of them, and each pair has one round.
func (l *leader) measureRound(ctx context.Context, round int) {
	size := len(l.conns)
	l.eachRank(func(a int) {
		if b := (round - a + size) % size; a < b {
			l.measure(ctx, l.report.link(a, b))
		}
	})
}

// measure has either end of a link measure it, and keeps the best figures so far.
func (l *leader) measure(ctx context.Context, link *Link) {
	if link.Status == Broken {
		return
	}
	for _, ends := range [][2]int{{link.A, link.B}, {link.B, link.A}} {
		from, to := ends[0], ends[1]
		answer, ok := l.ask(ctx, from, order{Measure: &to})
		if !ok {
			continue
		}
		if why, failed := answer.Failures[to]; failed {
			link.fail(from, to, why)
			return
		}
		if from != link.A {
			answer.Figures.Out, answer.Figures.Back = answer.Figures.Back, answer.Figures.Out
		}
		link.improve(answer.Figures)
		if from == 0 && l.lost[to] != "" { // the check would otherwise pass without that rank's dials
			link.fail(from, to, l.lost[to])
		}
		return
	}
	link.Status, link.Error = Untested, l.lost[link.A]
}

// retrySlow measures again, one at a time, the links that seem slow. They may only have shared a
// processor or a cable with others of their round.
func (l *leader) retrySlow(ctx context.Context) {
	const passes = 2
	retries := 0
	for range passes {
		for _, link := range l.report.markSlow() {
			if retries < maxRetries {
				retries++
				l.measure(ctx, link)
			}
		}
	}
	l.report.markSlow()
}
