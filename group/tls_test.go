package group_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/cryptotest"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
)

func exerciseEncrypted(ctx context.Context, g *group.Group, f *fabric.Fabric) error {
	err := greetNeighbour(ctx, g)
	for _, c := range f.Conns() {
		if c.State == fabric.StateOpen && (c.TLS == nil || len(c.TLS.VerifiedChains) == 0) {
			err = fmt.Errorf("the connection to %v has no verified certificate", c.Remote)
		}
	}
	return errors.Join(err, exercise(ctx, g, 1, 12, long))
}

func TestTLSWithCertificatesForAddresses(t *testing.T) {
	cfg := fabric.Config{TLS: tlstest.NewAuthority("cluster").Config("127.0.0.1"), Transports: []string{"tcp"}}
	onLoopback(t, 3, cfg, exerciseEncrypted)
}

func TestTLSWithOneCertificateForTheJob(t *testing.T) {
	config := tlstest.NewAuthority("cluster").Config("job")
	config.ServerName = "job"
	sim.Run(t, roomy(2), func(ctx context.Context, w *sim.World) {
		cryptotest.SetGlobalRandom(t, w.Seed())
		j := job{size: 3, host: sim.HostConfig{Fabric: fabric.Config{TLS: config}}, body: exerciseEncrypted}
		j.start(w).mustSucceed(ctx, t)
	})
}
