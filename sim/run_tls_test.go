package sim_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
)

// Run itself proves that some of the seeds replay, and that no goroutine is left.
func TestRunWithConfigTLS(t *testing.T) {
	authority := tlstest.NewAuthority("ours")
	on := func(name string) sim.HostConfig {
		return sim.HostConfig{Fabric: fabric.Config{TLS: authority.Config(name)}}
	}
	var tampered int
	for _, cfg := range []sim.Config{{Seeds: 11, Faults: sim.Rates{sim.Tamper: 0.02, sim.ShortWrite: 0.1}}, {Ungated: true}} {
		sim.Run(t, cfg, func(ctx context.Context, w *sim.World) {
			w.Start("server", on("server"), streamServer(func(l net.Listener) error {
				conn, err := l.Accept()
				if err == nil {
					_, err = io.Copy(conn, conn)
				}
				return err
			}))
			stranger := sim.HostConfig{Fabric: fabric.Config{TLS: tlstest.NewAuthority("other").Config("stranger")}}
			if _, err := dialStream(ctx, w.AddHost("stranger", stranger).Fabric()); !errors.Is(err, fabric.ErrAuth) {
				t.Errorf("a stranger's dial gave %v", err)
			}
			conn, err := dialStream(ctx, w.AddHost("client", on("client")).Fabric())
			check(err)
			defer conn.Close()
			for sent, got := noise(20_000), make([]byte, 20_000); len(sent) > 0; sent = sent[4000:] {
				_, err = conn.Write(sent)
				check(err)
				if _, err = io.ReadFull(conn, got[:len(sent)]); err != nil || !bytes.Equal(got[:len(sent)], sent) {
					t.Errorf("the echo is wrong: %v", err)
				}
			}
			tampered += w.Stats().Faults[sim.Tamper]
		})
	}
	if tampered == 0 {
		t.Error("no record was tampered with")
	}
}
