package counter

import (
	"context"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestEachEventCountsOnce(t *testing.T) {
	sim.Run(t, sim.Config{Chaos: true, Seeds: 50}, func(ctx context.Context, w *sim.World) {
		server := w.AddHost("server", sim.HostConfig{}).Fabric()
		client := w.AddHost("client", sim.HostConfig{}).Fabric()
		word := make([]byte, 8)
		region, err1 := server.Register(word, fabric.RegionOptions{Access: fabric.RemoteAtomic})
		far, err2 := server.Endpoint(ctx, ":7471", fabric.EndpointOptions{})
		near, err3 := client.Endpoint(ctx, ":0", fabric.EndpointOptions{})
		if err := errors.Join(err1, err2, err3); err != nil {
			t.Fatal(err)
		}

		c := counter{Endpoint: near, Server: far.Addr(), Word: region.Key()}
		for range 50 {
			if err := c.Add(ctx); err != nil {
				t.Fatal(err)
			}
		}
		if n := binary.NativeEndian.Uint64(word); n != 50 {
			t.Errorf("50 events were counted as %d", n)
		}
	})
}
