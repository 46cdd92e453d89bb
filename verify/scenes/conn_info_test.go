package scenes

import (
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestAPeerWithNoLinkNamesItsEndpointsTransport(t *testing.T) {
	for scheme, want := range map[string]string{"rdma://": "verbs", "tcp://": "tcp"} {
		play(t, 0, func(s *scene) {
			n := s.nodeWith("host", fabric.Config{}, sim.NICConfig{Kind: sim.RoCE}, "")
			ep := must(n.Endpoint(s.ctx, fmt.Sprint(scheme, n.IPv4(), ":1"), fabric.EndpointOptions{}))
			peer := must(ep.Peer(fabric.AddrFrom(addrOf(s.AddHost("absent", sim.HostConfig{})))))
			for _, info := range []fabric.ConnInfo{peer.Info(), n.Conns()[0]} {
				if info.State != fabric.StateIdle || info.Transport != want {
					s.Fatalf("with %s the peer is %s on %s, want idle on %s", scheme, info.State, info.Transport, want)
				}
			}
		})
	}
}
