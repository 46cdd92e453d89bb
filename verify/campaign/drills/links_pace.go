package drills

import (
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// paces requires that a turn takes about as many waiting messages as there are receives, on TCP, verbs and shared memory. Those
// that it leaves arrive even if their sender has gone, and both ends count the same bytes.
func (d *drill) paces(transport int) {
	const messages, fewest = 60, 16
	name := []string{"tcp", "verbs", "shm"}[transport]
	inRing := name == "shm"
	if inRing {
		cfg := sim.HostConfig{Procs: d.Procs, Machine: "machine"}
		d.hosts = [2]*sim.Host{d.AddHost("first", cfg), d.AddHost("second", cfg)}
	}
	configs := [2]fabric.Config{{Loops: 1, MaxSharedMemory: 1 << 20, Host: d.hosts[0]}, {Loops: 1, Host: d.hosts[1]}}
	if name == "tcp" {
		_, configs = d.conduits(fabric.Config{Transports: []string{"tcp"}})
	}
	var turns []int // the messages of each that has had some
	var turn func() int
	last := 0
	count := func(o core.Observation) {
		if o.Step != core.FrameReceived || o.Name != "message" {
			return
		}
		if turn() != last {
			turns, last = append(turns, 0), turn()
		}
		turns[len(turns)-1]++
	}
	k := d.linkBench(configs, func(seams *core.Host) { seams.Observer = seams.Observer.And(count) }).reconnect()
	turn = workload.Turns(k.far)
	requireTransport(k.far, name, "")
	q, posted := must(k.b.NewQueue(fabric.QueueOptions{Depth: messages})), 0
	for _, c := range []struct {
		receives int
		flags    fabric.Flags
	}{{0, 0}, {1, 0}, {fewest, 0}, {fewest + 4, fabric.WithData}} {
		if c.receives == 0 && !inRing {
			continue
		}
		for ; posted < c.receives; posted++ { // no message matches them
			must(q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Conn: k.far}))
		}
		turns = nil
		k.passTick()
		k.backlog(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Flags: c.flags, Buf: make([]byte, 64)}}, messages)...)
		k.completed(messages)
		share := max(c.receives, fewest)
		if c.receives == 0 || c.receives < fewest && !inRing {
			share = messages
		}
		most := slices.Max(turns)
		if inRing { // a record that is already open may be read on in the same turn
			most = slices.Max(turns[:min(len(turns), 1+c.receives%2)])
		}
		require(most >= share-1 && most <= share+1 && slices.Max(turns) <= 2*share && len(turns) <= messages/share+2, "with %d receives, the turns have taken %v", c.receives, turns)
		require(!inRing || c.receives != 1 || turns[0] == 1, "a receive that waited has had to wait for %d messages", turns[0])
		k.receiveAll(messages)
	}
	if name == "verbs" { // each SEND takes one of a turn's eight reads
		succeeds(q.Close())
		turns = nil
		k.passTick()
		resume := d.hosts[1].Pause()
		for range 12 {
			k.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, 600)})
		}
		resume()
		k.completed(12)
		k.settle()
		require(slices.Max(turns) == 8, "of 12 SENDs, the turns have taken %v", turns)
		k.receiveAll(12)
	}
	k.rests()
	require(k.a.Stats().BytesSent == k.b.Stats().BytesReceived, "%d bytes have arrived as %d", k.a.Stats().BytesSent, k.b.Stats().BytesReceived)

	if !inRing {
		k.letsGo()
		return
	}
	link, resume := workload.ViewLink(k.far), d.hosts[1].Pause()
	k.post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Buf: make([]byte, 64)}}, messages)...)
	k.near.Abort()
	k.settle()
	resume()
	k.receiveAll(messages)
	fails(errOf(k.far.Recv(d.within(moment), nil)), fabric.ErrReset)
	k.b.Abort()
	lawful(link, "closed")
}
