package scenes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	byCM = "rdma://"
	// probeTime is how long a dial waits for its probe.
	probeTime = 2 * time.Second
)

var (
	roce       = sim.NICConfig{Kind: sim.RoCE}
	infiniBand = sim.NICConfig{Kind: sim.InfiniBand}
	iWARP      = sim.NICConfig{Kind: sim.IWARP}
)

// A way is a kind of NIC, and how connections are made on it.
type way struct {
	nic    sim.NICConfig
	scheme string
}

// onNICs runs a test on each kind of NIC, with each way to connect. The seeds take the drivers in turn.
func onNICs(t *testing.T, seeds uint64, story func(*scene, way)) {
	t.Helper()
	for name, w := range map[string]way{
		"RoCE": {roce, ""}, "InfiniBand": {infiniBand, ""}, "RoCE by rdma_cm": {roce, byCM}, "iWARP": {iWARP, byCM},
		"RoCE after UDP": {roce, byUDP},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, seeds, func(s *scene) {
				w := w
				w.nic.Profile = sim.NICProfile(s.seed) % (sim.RXE + 1)
				story(s, w)
			})
		})
	}
}

// A pair is two nodes with a connection.
type pair struct {
	client, server *node
	near, far      *end
}

func (s *scene) anyPair(w way, cfg fabric.Config) (p pair) {
	p.client, p.server = s.nodeWith("client", cfg, w.nic, w.scheme), s.nodeWith("server", cfg, w.nic, w.scheme)
	p.near, p.far = s.connect(p.client, p.server)
	return p
}

func (s *scene) tcpPair(cfg fabric.Config) pair { return s.anyPair(way{}, cfg) }

// pair returns two nodes that are connected over verbs.
func (s *scene) pair(w way, cfg fabric.Config) pair {
	p := s.anyPair(w, cfg)
	s.wantVerbs(p.near, p.far)
	return p
}

func TestAPlainAddressFallsBackAndSaysWhy(t *testing.T) {
	const lostProbe = "a probe on the queue pairs got no answer"
	scanty := sim.NICConfig{Kind: sim.RoCE, Memlock: 64 << 10}
	for name, c := range map[string]struct {
		client, server sim.NICConfig
		spoil          func(s *scene, client, server *sim.Host)
		says           string
	}{
		"no NIC here":   {server: roce, says: "no RDMA device"},
		"no NIC there":  {client: roce, says: "RDMA"},
		"two kinds":     {client: roce, server: infiniBand, says: "one side has InfiniBand"},
		"iWARP":         {client: iWARP, server: iWARP, says: "rdma://"},
		"memlock here":  {client: scanty, server: roce, says: "ulimit -l"},
		"memlock there": {client: roce, server: scanty, says: "ulimit -l"},
		"blocked there": {roce, roce, func(s *scene, a, b *sim.Host) { s.BlockRDMA(a, b) }, lostProbe},
		"blocked back":  {roce, roce, func(s *scene, a, b *sim.Host) { s.BlockRDMA(b, a) }, lostProbe},
		"narrow there":  {roce, roce, func(s *scene, a, b *sim.Host) { s.NarrowRDMA(a, b, 1024) }, lostProbe},
		"narrow back":   {roce, roce, func(s *scene, a, b *sim.Host) { s.NarrowRDMA(b, a, 1024) }, lostProbe},
		"unplugged":     {roce, roce, func(_ *scene, _, b *sim.Host) { b.UnplugNIC() }, "not active"},
		"removed":       {roce, roce, func(_ *scene, a, _ *sim.Host) { a.RemoveNIC() }, "no RDMA device"},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				client, server := s.nodeWith("client", fabric.Config{}, c.client, ""), s.nodeWith("server", fabric.Config{}, c.server, "")
				if c.spoil != nil {
					c.spoil(s, client.Host, server.Host)
				}
				var near, far *end
				s.within(probeTime+moment, "the dial", func() { near, far = s.connect(client, server) })
				for _, e := range []*end{near, far} {
					if info := e.Info(); info.Transport != "tcp" || info.Fallback == nil {
						s.Fatalf("the connection is on %s, because of %v", info.Transport, info.Fallback)
					}
				}
				if why := near.Info().Fallback; !strings.Contains(why.Error(), c.says) {
					s.Fatalf("the reason is %q, which lacks %q", why, c.says)
				}
				s.exchange(near.Conn, far.Conn)
			})
		})
	}
}

func TestPortsOfTwoMTUsAgreeOnTheSmaller(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client := s.nodeWith("client", fabric.Config{}, roce, "")
		server := s.nodeWith("server", fabric.Config{}, sim.NICConfig{Kind: sim.RoCE, MTU: 512}, "")
		near, far := s.connect(client, server)
		if info := near.Info(); info.Transport != "verbs" {
			s.Fatalf("the connection fell back: %v", info.Fallback)
		}
		s.exchange(near.Conn, far.Conn)
	})
}

func TestAnRDMAAddressNeverFallsBack(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.nodeWith("client", fabric.Config{}, roce, byCM), s.nodeWith("server", fabric.Config{}, roce, byCM)
		s.BlockRDMA(client.Host, server.Host)
		s.within(peerTimeout+moment, "the dial", func() {
			if conn, err := client.dial(server, nil); err == nil {
				s.Fatalf("it connected over %s", conn.Info().Transport)
			}
		})
	})
}

// The kernel rejects a request whose listener has gone. That must not be reported as a
// rejection by the program.
func TestAnEndpointThatDiesHasRejectedNothing(t *testing.T) {
	stage(t, 4, func(s *scene) {
		open := func(name string) (*node, *fabric.Endpoint) {
			n := s.nodeWith(name, fabric.Config{}, roce, byCM)
			return n, must(n.Endpoint(s.ctx, fmt.Sprint(byCM, n.Host, ":", port+1), fabric.EndpointOptions{}))
		}
		_, from := open("client")
		server, to := open("server")
		server.Pause()
		sending := s.Go("send", func() { wantErr(s, "the send", from.Send(s.ctx, to.Addr(), nil), fabric.ErrRefused) })
		s.sleep(moment)
		server.die((*sim.Host).Crash)
		check(sending.Wait(s.ctx))
	})
}
