//go:build linux && !fabric_portable

package conformance

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

var inMemory = path{host: "127.0.0.1", transport: "shm"}

// useSharedMemory gives the Fabrics of a test, and of its children, the default transports.
func useSharedMemory(t testing.TB, p path) {
	use(t, p)
	was := os.Getenv(transportsVariable)
	check(t, os.Unsetenv(transportsVariable))
	t.Cleanup(func() { check(t, os.Setenv(transportsVariable, was)) }) //nolint:usetesting // t.Setenv would forbid parallel subtests
}

// sharedMappings counts those of this process.
func sharedMappings() int {
	return strings.Count(string(must(os.ReadFile("/proc/self/maps"))), "/memfd:fabric")
}

func TestConformanceOnSharedMemory(t *testing.T) {
	afterUDP := inMemory
	afterUDP.udp = true
	for _, c := range []struct {
		name  string
		path  path
		suite suite
	}{
		{"tcp", inMemory, slices.Concat(memorySuite, unpinnedSuite, ifLong(connectionSuite, hangUpSuite, endpointSuite))},
		{"udp", afterUDP, memorySuite},
	} {
		t.Run(c.name, func(t *testing.T) {
			useSharedMemory(t, c.path)
			t.Cleanup(func() { wantEqual(t, "mappings that are left", sharedMappings(), 0) })
			c.suite.run(t)
		})
	}
}

func TestSharedMemoryFollowsTLS(t *testing.T) {
	secured := inMemory
	secured.tls = true
	useSharedMemory(t, secured)
	client, server := connect(t, fabric.Config{})
	for _, s := range []side{client, server} {
		if state := s.Info().TLS; state == nil || len(state.PeerCertificates) == 0 {
			t.Errorf("the connection does not show its peer's certificate: %+v", s.Info())
		}
	}
	wantWorking(t, client.Conn, server.Conn)
	suite{TestEndpointMessages, TestEndpointLanesMatchApart, TestStreamHalfClose}.run(t)
}
