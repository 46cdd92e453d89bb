//go:build linux && !race

package conformance

import (
	"io"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

func TestStreamDoesNotAllocate(t *testing.T) {
	if ranAlone(t) {
		return
	}
	client, server := connectStreams(t, fabric.Config{})
	for _, size := range []int{64, 100_000} {
		buf := make([]byte, size)
		wantNoAllocs(t, func() {
			check(t, server.SetDeadline(time.Now().Add(patience)))
			check(t, errOf(client.Write(buf)))
			check(t, errOf(io.ReadFull(server, buf)))
		})
	}
}
