package proto

import (
	"net/netip"
	"testing"
)

func TestSourcesKeepRecentPeersWithinABound(t *testing.T) {
	s := sources{advertised: netip.MustParseAddr("10.0.0.1")}
	second := netip.MustParseAddr("10.0.0.2")
	peer := func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 1, 0, byte(i >> 16)}), uint16(i))
	}
	const peers = 3*maxSources + 10
	for i := range peers {
		s.note(peer(i), second)
	}
	if held := len(s.recent) + len(s.older); held > 2*maxSources {
		t.Errorf("%d peers are remembered", held)
	}
	if recent, first := s.pick(peer(peers-maxSources)), s.pick(peer(0)); recent != second || first != s.advertised {
		t.Errorf("a recent peer is answered from %v, and the first from %v", recent, first)
	}
}
