package fuzz

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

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
			op.Conn, op.Buf = g.peer, bytes.Clone(op.Buf)
			if len(op.Buf) > 0 {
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
		closedOrLost(g.conn.Close())
		check(collecting.Wait(r.ctx))
		check(recalling.Wait(limited))
		g.finish()
		closedOrLost(peer.Close())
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
		forge(t, deeds[int(deed)%len(deeds)], int(which), forgery)
	})
}
