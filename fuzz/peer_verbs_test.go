package fuzz

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// maxForged fits into a slot of a connection's queue pair.
const maxForged = 4 << 10

// A forger is a host whose NIC records the messages of a real peer, and can send other
// bytes in place of one.
type forger struct {
	*sim.Host
	sent    [][]byte
	forged  int // which of them is replaced
	forgery []byte
}

func (f *forger) Seams() core.Host {
	host := f.Host.Seams()
	open := host.Device
	host.Device = func() (core.Device, *core.Error) {
		device, err := open()
		return forgingDevice{device, f}, err
	}
	return host
}

type (
	forgingDevice struct {
		core.Device
		*forger
	}
	forgingNIC struct {
		core.NIC
		*forger
	}
	forgingQP struct {
		core.QP
		*forger
	}
)

func (d forgingDevice) Open(name string) (core.NIC, core.Errno) {
	nic, errno := d.Device.Open(name)
	return forgingNIC{nic, d.forger}, errno
}

func (n forgingNIC) NewQP(config core.QPConfig) (core.QP, core.Errno) {
	qp, errno := n.NIC.NewQP(config)
	return forgingQP{qp, n.forger}, errno
}

func (q forgingQP) PostSend(work []core.SendWork) (int, core.Errno) {
	for i := range work {
		w := &work[i]
		if w.Verb != core.VerbSend {
			continue
		}
		message := &w.Segments[0].Buf
		if len(q.forgery) > 0 && len(q.sent) == q.forged {
			*message, w.Flags = append((*message)[:0], q.forgery...), w.Flags&^core.SendInline
		}
		q.sent = append(q.sent, bytes.Clone(*message))
	}
	return q.QP.PostSend(work)
}

// forge lets a peer on verbs do ops and say goodbye, with one of its messages replaced,
// and returns those that it sent.
func forge(t testing.TB, ops []fabric.Op, which int, forgery []byte) (sent [][]byte) {
	runTrial(t, "messages on a queue pair", fuzzingSeed, dialect{config: tight, nic: sim.RoCE}, func(r *trial) {
		host := &forger{Host: r.AddHost("forger", sim.HostConfig{NIC: sim.NICConfig{Kind: sim.RoCE}})}
		peer := open(host, tight)
		g := prepareTarget(r, peer)
		g.connect(peer, netip.AddrPortFrom(r.server.IPv4(), targetPort))
		ensure(g.conn.Info().Transport == "verbs", "the connection fell back: %v", g.conn.Info().Fallback)
		host.sent, host.forged, host.forgery = nil, which, forgery
		g.work()
		limited, cancel := r.WithTimeout(r.ctx, peerTimeout)
		defer cancel()
		collecting := r.Go("collect", func() { g.collect(limited) })
		queue := must(peer.NewQueue(fabric.QueueOptions{}))
		for _, op := range ops {
			if op.Conn, op.Buf = g.peer, bytes.Clone(op.Buf); len(op.Buf) > 0 {
				must(peer.Register(op.Buf, fabric.RegionOptions{}))
			}
			_, _ = queue.Post(op) // the forgery may have ended the connection
		}
		r.sleep(lull)
		check(queue.Close())
		recalling := r.Go("recall", func() { check(g.regions[0].Close()) })
		r.sleep(lull)
		brief, stop := r.WithTimeout(r.ctx, lull)
		defer stop()
		_ = g.peer.Shutdown(brief) // it closes the connection in any case
		r.sleep(lull)
		check(g.conn.Close())
		check(collecting.Wait(r.ctx))
		check(recalling.Wait(limited))
		g.finish()
		check(peer.Close())
		sent = host.sent
	})
	return sent
}

func FuzzVerbsFrames(f *testing.F) {
	for deed, ops := range deeds {
		// Each seed repeats a message in place of the next.
		sent := forge(f, ops, 0, nil)
		for i := deed % 3; i < len(sent); i += 3 {
			f.Add(uint8(deed), uint8(i+1), sent[i])
		}
	}
	f.Fuzz(func(t *testing.T, deed, which uint8, forgery []byte) {
		forge(t, deeds[int(deed)%len(deeds)], int(which), forgery[:min(len(forgery), maxForged)])
	})
}
