//go:build linux

package conformance

import (
	"testing"

	"github.com/fabric/fabric"
)

func TestPlainEndpointRefusesLanes(t *testing.T) {
	f := open(t, fabric.Config{Plain: true})
	wantErr(t, errOf(f.Endpoint(testContext(t), "127.0.0.1:0", fabric.EndpointOptions{Lanes: 2})), fabric.ErrInvalid)
}

// A Secret makes datagrams unavailable, which must not be listed for no interface at all.
func TestDiscoverWithASecretFindsNothingOnAnUnknownInterface(t *testing.T) {
	f := open(t, fabric.Config{Secret: []byte("0123456789abcdef")})
	wantEqual(t, "entries", len(must(f.Discover(fabric.Hints{Interface: "nope"}))), 0)
}
