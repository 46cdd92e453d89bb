package drills

import (
	"errors"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// sequels requires that what a session leaves behind is true: the loss and the gap that the next one tells of, and the frames in the trace.
var sequels = eachOf((*drill).gapsPassOn, (*drill).supersededC, (*drill).tracedFrames)

// gapsPassOn requires that the first message after a loss has Gap, and no other, even if whole sessions lie between.
func (d *drill) gapsPassOn() {
	if d.Buffer < roomyBuffer { // the send that is lost must have succeeded
		return
	}
	a, b := d.open(0, fabric.Config{NoResume: true}), d.open(1, fabric.Config{})
	near, far := d.endpoint(a, d.at(0, 0), fabric.EndpointOptions{}), d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{})
	must(far.Peer(near.Addr()))
	send := func(flags fabric.Flags) error {
		return errOf(near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Addr: far.Addr(), Flags: flags}))
	}
	part := func() {
		d.sleep(moment / 10)
		near.Remove(far.Addr())
		d.sleep(moment / 10)
	}
	receives := func(flags fabric.Flags) {
		c := must(far.Do(d.within(moment), fabric.Op{Kind: fabric.Recv}))
		require(c.Flags == flags, "a message should have the flags %v, and has %v", flags, c.Flags)
	}
	succeeds(send(0))
	receives(0)
	for _, between := range []func(){
		func() { fails(send(fabric.Expected|fabric.Delivered), fabric.ErrUnexpected) }, // the sender knows that the gap has not been seen
		func() { succeeds(send(fabric.Expected)) },                                     // only the receiver knows
	} {
		d.ResetAfter(d.hosts[0], d.hosts[1], 0)
		succeeds(send(0))
		d.sleep(moment / 10)
		fails(send(0), fabric.ErrLost)
		between()
		part()
		for range 2 { // the first message waits while its session ends
			succeeds(send(0))
			part()
		}
		receives(fabric.Gap)
		receives(0)
		succeeds(send(0))
		receives(0)
	}
}

// supersededC has a C peer restart while its old connection is still open. What was sent on that may be lost.
func (d *drill) supersededC() {
	c, ep := d.open(0, fabric.Config{Plain: true}), d.endpoint(d.open(1, fabric.Config{}), d.at(1, 0), fabric.EndpointOptions{})
	addr := d.nearAddr(port)
	for pid, want := range []error{nil, fabric.ErrLost} {
		data := cEndpointData(1, 0, port, byte(1+pid))
		must(c.Dial(d.ctx, ep.Addr().String(), fabric.DialOptions{Data: data}))
		d.sleep(moment / 10)
		fails(ep.Send(d.ctx, addr, nil), want)
	}
}

// tracedFrames requires that both ends observe each frame, with its tag and the bytes that it is about, also once one has closed.
func (d *drill) tracedFrames() {
	if d.Buffer < roomyBuffer { // the last goodbye must fit the socket
		return
	}
	type traced struct {
		name   string
		tag, n uint64
	}
	var frames [2][]traced
	var configs [2]fabric.Config
	for host := range configs {
		configs[host] = fabric.Config{EagerLimit: 4, ChunkSize: 4, Host: tappedHost{d.hosts[host], func(seams *core.Host) {
			seams.Observer = seams.Observer.And(func(o core.Observation) {
				if (o.Step == core.FrameSent || o.Step == core.FrameReceived) && o.Name != "heartbeat" && o.Name != "credit" {
					frames[host] = append(frames[host], traced{o.Name, o.Tag, o.N})
				}
			})
		}}}
	}
	_, b, near, far := d.pair(configs[0], configs[1])
	buf := make([]byte, 6)
	key := must(b.Register(make([]byte, 6), fabric.RegionOptions{Access: readWrite})).Key()
	must(newQueue(b).Post(fabric.Op{Kind: fabric.Recv, Conn: far, Flags: fabric.Tagged, Tag: 8, Buf: make([]byte, 6)}))
	succeeds(near.Send(d.ctx, buf[:1]))
	succeeds(errors.Join(near.SendTagged(d.ctx, 7, buf[:2]), near.SendTagged(d.ctx, 8, buf), near.Write(d.ctx, key, 0, buf[:3]), near.Read(d.ctx, key, 0, buf), near.Close()))
	d.sleep(moment / 2)
	want := []traced{
		{"message", 0, 1}, {"message", 7, 2}, {"offer", 8, 6}, {"proceed", 0, 6}, {"chunk", 0, 4}, {"chunk", 0, 2}, {"reply", 0, 0},
		{"write", 0, 3}, {"reply", 0, 0}, {"read", 0, 6}, {"data", 0, 4}, {"data", 0, 2}, {"goodbye", 0, 0}, {"goodbye", 0, 0},
	}
	require(slices.Equal(frames[0], want) && slices.Equal(frames[1], want), "the two ends have observed %v", frames)
}
