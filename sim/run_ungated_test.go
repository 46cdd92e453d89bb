package sim_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

var ungated = sim.Config{Ungated: true}

func TestUngatedHoldsLocks(t *testing.T) { sim.Run(t, ungated, shareUnderALock) }

func TestUngatedDoesRealIO(t *testing.T) {
	sim.Run(t, ungated, func(_ context.Context, w *sim.World) {
		r, pipe, err := os.Pipe()
		check(err)
		defer r.Close()
		go func() {
			defer pipe.Close()
			check(echoOn(t.Context(), connected(t.Context(), w), noise(10)))
			must(pipe.WriteString("x"))
		}()
		must(r.Read(make([]byte, 1)))
	})
}

func TestUngatedSharesAFabric(t *testing.T) {
	for name, nic := range map[string]sim.NICKind{"tcp": sim.NoNIC, "verbs": sim.RoCE} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, ungated, func(ctx context.Context, w *sim.World) {
				go w.AddHost("other", onNIC(nic)).Fabric().Discover(fabric.Hints{}) //nolint:errcheck // it is for the race detector
				share(ctx, t, w, nic)
			})
		})
	}
}

func TestUngatedUnderScriptedFaults(t *testing.T) {
	for name, c := range map[string]struct {
		echo echo
		nic  sim.NICKind
	}{"tcp": {}, "rdma": {echo{scheme: "rdma://"}, sim.RoCE}} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, ungated, func(ctx context.Context, w *sim.World) {
				client, server := w.AddHost("client", onNIC(c.nic)), w.Start("server", onNIC(c.nic), c.echo.serve)
				conn := must(c.echo.dial(ctx, client.Fabric()))
				check(echoOn(ctx, conn, noise(10)))
				for _, fault := range []func() func(){server.Pause, func() func() { return w.Partition(client, server) }} {
					heal := fault()
					check(conn.Send(ctx, []byte("x")))
					brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
					_, err := conn.Recv(brief, nil)
					wantErr(t, "a receive", err, context.DeadlineExceeded)
					cancel()
					heal()
					must(conn.Recv(ctx, make([]byte, 1)))
				}
				server.Crash()()
				if err := echoOn(ctx, conn, noise(10)); err == nil || errors.Is(err, errWrongEcho) {
					t.Errorf("an echo from the dead gave %v", err)
				}
				check(echoOn(ctx, must(c.echo.dial(ctx, client.Fabric())), noise(100_000)))
			})
		})
	}
}

func TestUngatedSpeaksHTTP2(t *testing.T) {
	sim.Run(t, ungated, func(_ context.Context, w *sim.World) {
		site := newWeb(w, "https", "HTTP/2.0")
		if n := site.insist(0, 5000, 200_000, 300_000); n > 0 {
			t.Errorf("%d requests failed", n)
		}
		site.server.Crash()()
		site.insist(100, 100_000)
	})
}
