package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
)

// A coarseHost is this machine with a clock that moves in ticks.
type coarseHost struct {
	core.Runtime
	core.Sys
	tick core.Time
}

func newCoarseHost(tick time.Duration) *coarseHost {
	return &coarseHost{Runtime: netio.Runtime(), Sys: netio.System(), tick: core.Time(tick)}
}

func (h *coarseHost) config() fabric.Config {
	return fabric.Config{Host: h, Loops: 1, RDMA: fabric.RDMAConfig{Off: true}}
}

func (h *coarseHost) Seams() core.Host { return core.Host{Sys: h, Runtime: h} }

func (h *coarseHost) Now() core.Time { return h.Runtime.Now() / h.tick * h.tick }

func (h *coarseHost) NewPoller() (core.Poller, core.Errno) {
	poller, errno := h.Sys.NewPoller()
	return coarsePoller{poller, h}, errno
}

type coarsePoller struct {
	core.Poller
	host *coarseHost
}

// SetAlarm waits for a tick, as Go's timers do on such a machine.
func (p coarsePoller) SetAlarm(at core.Time) {
	if past := at % p.host.tick; past > 0 {
		at = at.Add(time.Duration(p.host.tick - past))
	}
	p.Poller.SetAlarm(at)
}

// noTick is a tick so long that whatever waits for it hangs.
const noTick = 24 * time.Hour

// echoAll returns c's messages until it ends.
func echoAll(c *fabric.Conn) {
	buf := make([]byte, 64)
	for {
		n, err := c.Recv(context.Background(), buf)
		if err != nil || c.Send(context.Background(), buf[:n]) != nil {
			return
		}
	}
}

func TestNothingWaitsForTheClockToMove(t *testing.T) {
	ctx, buf := testContext(t), make([]byte, 8)
	client, server := connect(t, newCoarseHost(noTick).config())
	key := must(server.fabric.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteRead})).Key()
	for range 200 {
		received := start(func() error {
			_, err := server.Recv(ctx, nil)
			return err
		})
		check(t, client.Send(ctx, nil))
		check(t, <-received)
		check(t, client.Read(ctx, key, 0, buf)) // the server's program has stopped calling
	}
}

func BenchmarkRoundTripByClockTick(b *testing.B) {
	for _, tick := range []time.Duration{time.Nanosecond, 500 * time.Microsecond, 15625 * time.Microsecond} {
		b.Run(tick.String(), func(b *testing.B) {
			ctx, buf := context.Background(), make([]byte, 64)
			client, server := connect(b, newCoarseHost(tick).config())
			go echoAll(server.Conn)
			for b.Loop() {
				check(b, client.Send(ctx, buf))
				must(client.Recv(ctx, buf))
			}
		})
	}
}
