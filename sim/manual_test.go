package sim_test

import (
	"context"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

//nolint:errcheck // the dial fails if the listen does
func TestDialOutlastsAPartition(t *testing.T) {
	sim.Run(t, sim.Config{}, func(ctx context.Context, w *sim.World) {
		client, server := w.AddHost("client", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
		server.Fabric().ListenStream(ctx, ":7471", fabric.ListenOptions{})
		time.AfterFunc(5*time.Second, w.Partition(client, server)) // heals it, in virtual time
		if _, err := client.Fabric().DialStream(ctx, "server:7471", fabric.DialOptions{}); err != nil {
			t.Fatal(err)
		}
	})
}
