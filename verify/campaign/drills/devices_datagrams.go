package drills

import (
	"bytes"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// nicDatagrams requires that a NIC keeps exactly 63 datagrams of any size up to the lower MTU, that a longer burst of sends waits
// for room, that an address is resolved again after PeerTimeout and frees its old handle, and that failed verbs are reported.
func (d *drill) nicDatagrams() {
	const kept, longest = 63, 512 - core.DatagramName
	narrow := d.disguised(1, &disguise{port: func(p *core.PortInfo) { p.MTU = core.MTU512 }})
	a, b, opts := d.open(0, fabric.Config{}), d.open(1, fabric.Config{Host: narrow}), fabric.EndpointOptions{Datagram: true}
	d.hosts[0].FailCall("ibv_modify_qp", 2+d.dice.Below(2), syscall.EBUSY)
	fails(errOf(a.Endpoint(d.ctx, "rdma://"+d.at(0, port), opts)), syscall.EBUSY)
	near, far := d.endpoint(a, "rdma://"+d.at(0, port), opts), d.endpoint(b, "rdma://"+d.at(1, port), opts)
	d.hosts[0].FailCall("ibv_create_ah", 1, syscall.ENOMEM)
	fails(near.Send(d.ctx, far.Addr(), nil), fabric.ErrLimit, "address handle")
	fails(near.Send(d.ctx, far.Addr(), make([]byte, longest+1)), fabric.ErrLimit, "MTU")

	text := workload.Noise(d.Jitter, longest+2*kept)
	datagram := func(i int) []byte { return text[i:][:[]int{longest, 0, longest - 1}[i%3]] }
	complete := func(f *fabric.Fabric, n int, op func(i int) fabric.Op) []fabric.Completion {
		q, ops, done := newQueue(f), make([]fabric.Op, n), make([]fabric.Completion, n)
		for i := range ops {
			ops[i] = op(i)
		}
		must(q.Post(ops...))
		must(q.Wait(d.within(moment), done, n))
		d.sleep(moment / 10)
		return done
	}
	send := func(f *fabric.Fabric, from, to *fabric.Endpoint, first, n int) {
		for _, c := range complete(f, n, func(i int) fabric.Op {
			return fabric.Op{Kind: fabric.Send, Endpoint: from, Addr: to.Addr(), Buf: datagram(first + i)}
		}) {
			succeeds(c.Err)
		}
	}
	receive := func(f *fabric.Fabric, from, to *fabric.Endpoint, first, n int) {
		got := make([]byte, n*longest)
		for i, c := range complete(f, n, func(i int) fabric.Op {
			return fabric.Op{Kind: fabric.Recv, Endpoint: to, Buf: got[i*longest:][:longest]}
		}) {
			require(c.Err == nil && c.Addr == from.Addr() && bytes.Equal(got[i*longest:][:c.N], datagram(first+i)), "datagram %d has come as %+v", first+i, c)
		}
	}
	send(a, near, far, 0, kept+3)
	send(b, far, near, 1, kept) // while it holds as many
	receive(b, near, far, 0, kept)
	send(a, near, far, 2, 4)
	receive(b, near, far, 2, 4)
	receive(a, far, near, 1, kept)

	freed := d.hosts[0].FailCall("ibv_destroy", 1, syscall.EINTR) // which frees it all the same
	d.sleep(drillTimeout / 2)
	send(a, near, far, 0, 1)
	require(!freed.Sprung(), "an address has been resolved again before PeerTimeout")
	d.sleep(drillTimeout / 2)
	send(a, near, far, 1, 2)
	require(freed.Sprung(), "an old address handle has been kept")
	receive(b, near, far, 0, 3)

	d.hosts[1].FailNIC(sim.QueuePair, 0)
	_, _, err := far.Recv(d.within(moment), nil)
	fails(err, fabric.ErrReset)
	fails(far.Send(d.within(moment), near.Addr(), nil), fabric.ErrReset)
}
