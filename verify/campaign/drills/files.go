package drills

import (
	"bytes"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/workload"
)

// A gauge is a file that notes how many calls have been running at once, on it and on all that share its total.
type gauge struct {
	*drill
	text  []byte
	own   load
	total *load
}

// A load counts the calls that are running, and the most that ever were.
type load struct{ now, most int }

// call counts as running for two moments.
func (g *gauge) call() {
	for _, l := range []*load{&g.own, g.total} {
		l.now++
		l.most = max(l.most, l.now)
	}
	g.sleep(2 * moment)
	g.own.now--
	g.total.now--
}

func (g *gauge) ReadAt(b []byte, at int64) (int, error) {
	g.call()
	return copy(b, g.text[at:]), nil
}

func (g *gauge) WriteAt(b []byte, at int64) (int, error) {
	g.call()
	return copy(g.text[at:], b), nil
}

// files keeps slow files busy. Each gets as many calls at once as docs/limits.md says, and no byte goes astray.
func (d *drill) files() {
	const mostCalls, mostBuffers, each = 8, 32, 10
	a, b, near, _ := d.pair(fabric.Config{}, fabric.Config{})
	q := newQueue(a)
	for _, c := range []struct {
		kind        fabric.Kind
		files, most int
	}{
		{fabric.Read, 1, mostCalls}, {fabric.Write, 1, mostCalls},
		{fabric.Read, 6, mostBuffers + 2},                   // the last two files get a call each, since they have none
		{fabric.Write, 5, mostBuffers - 3*(each-mostCalls)}, // a write that waits for a call has a buffer
	} {
		var total load
		var ops []fabric.Op
		ours, theirs := bytes.Clone(workload.Noise(d.Jitter, c.files*each)), make([]byte, c.files*each)
		if c.kind == fabric.Read {
			ours, theirs = theirs, ours
		}
		gauges := make([]gauge, c.files)
		for i := range gauges {
			gauges[i] = gauge{drill: d, text: theirs[i*each:][:each], total: &total}
			key := must(b.RegisterFile(&gauges[i], each, fabric.RegionOptions{Access: readWrite})).Key()
			for at := range each {
				ops = append(ops, fabric.Op{Kind: c.kind, Conn: near, Key: key, Offset: uint64(at), Buf: ours[i*each+at:][:1]})
			}
		}
		must(q.Post(ops...))
		d.sleep(3 * moment / 2)
		require(total.now == c.most, "%d files have %d calls to %v, and should have %d", c.files, total.now, c.kind, c.most)
		done := make([]fabric.Completion, len(ops))
		must(q.Wait(d.within(time.Duration(2*c.files+3)*moment), done, len(done)))
		for _, completion := range done {
			succeeds(completion.Err)
		}
		for _, g := range gauges {
			require(g.own.most <= mostCalls, "a file has had %d calls at once", g.own.most)
		}
		require(bytes.Equal(ours, theirs), "a %v of files has moved wrong bytes", c.kind)
	}
}
