package drills

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/workload"
)

// An oddKernel differs from the simulator's in one way that bears on shared memory.
type oddKernel struct {
	core.SharedSys
	oddity  string
	refused *int // counts the sockets that take no more descriptors
}

func (k oddKernel) StrictOvercommit() bool { return k.oddity == "strict" }

func (k oddKernel) User() uint32 {
	return map[string]uint32{"stranger": 1, "nobody": 65534}[k.oddity]
}

func (k oddKernel) PeerUser(core.FD) (uint32, core.Errno) {
	return map[string]uint32{"nobody": 65534}[k.oddity], 0
}

func (k oddKernel) Seal(fd core.FD) core.Errno {
	if k.oddity == "unsealed" {
		return 0
	}
	return k.SharedSys.Seal(fd)
}

func (k oddKernel) OrdinaryPages(core.FD) (bool, core.Errno) { return k.oddity != "huge", 0 }

func (k oddKernel) Resize(fd core.FD, size int) core.Errno {
	return k.SharedSys.Resize(fd, size+map[string]int{"oversized": 4 << 10}[k.oddity])
}

func (k oddKernel) SendFD(fd core.FD, token []byte, passed core.FD) (int, core.Errno) {
	switch k.oddity {
	case "forger":
		token = make([]byte, len(token))
	case "empty-handed":
		return k.UnixSend(fd, token)
	}
	return k.SharedSys.SendFD(fd, token, passed)
}

func (k oddKernel) RefuseFDs(fd core.FD) {
	*k.refused++
	k.SharedSys.RefuseFDs(fd)
}

// sharing requires that memory is shared only where that is safe. Otherwise the connection stays on TCP, and says why.
func (d *drill) sharing() {
	var kernels [2]oddKernel
	var configs [2]fabric.Config
	for host := range kernels {
		change := func(seams *core.Host) { kernels[host].SharedSys, seams.Shared = seams.Shared, &kernels[host] }
		configs[host] = fabric.Config{Host: tappedHost{d.hosts[host], change}, Loops: 1, MaxSharedMemory: 64 << 10}
	}
	a, l := d.open(0, configs[0]), d.listen(d.open(1, configs[1]), fabric.ListenOptions{})
	for _, c := range []struct{ dialer, listener, why string }{
		{"", "", ""}, {"strict", "", "overcommit"}, {"", "strict", "overcommit"},
		{"stranger", "", "has not come"}, {"", "stranger", "different users"}, {"", "nobody", "65534"},
		{"", "unsealed", "not sealed"}, {"huge", "", "ordinary pages"}, {"", "oversized", "too small"},
		{"", "forger", "has not come"}, {"", "empty-handed", "out of descriptors"},
	} {
		refused := 0
		for host, oddity := range []string{c.dialer, c.listener} {
			kernels[host].oddity, kernels[host].refused = oddity, &refused
		}
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		for _, info := range []fabric.ConnInfo{near.Info(), far.Info()} {
			require((info.Transport == "shm") == (c.why == "") && strings.Contains(fmt.Sprint(info.Fallback), c.why),
				"a connection is on %s, for: %v; want %q", info.Transport, info.Fallback, c.why)
		}
		require(c.why != "" || refused == 2, "only %d ends of a link refuse descriptors", refused)
		d.exchange(near, far)
		near.Abort()
		far.Abort()
	}
	d.closeAll()
}

// A gauge is a file that notes how many calls have been running at once, on it and on all that share its total.
type gauge struct {
	*drill
	text  []byte
	own   load
	total *load
}

type load struct{ now, most int }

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
