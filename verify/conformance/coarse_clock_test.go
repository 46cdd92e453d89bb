package conformance

import (
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
)

// tick is so long that whatever waits for it hangs.
const tick = core.Time(24 * time.Hour)

// A coarseHost is this machine with a clock that moves in ticks.
type coarseHost struct {
	core.Runtime
	core.Sys
}

func (h coarseHost) Seams() core.Host { return core.Host{Sys: h, Runtime: h} }

func (h coarseHost) Now() core.Time { return h.Runtime.Now() / tick * tick }

func (h coarseHost) NewPoller() (core.Poller, core.Errno) {
	poller, errno := h.Sys.NewPoller()
	return coarsePoller{poller}, errno
}

type coarsePoller struct{ core.Poller }

// SetAlarm waits for a tick, as Go's timers do on such a machine.
func (p coarsePoller) SetAlarm(at core.Time) {
	if past := at % tick; past > 0 {
		at = at.Add(time.Duration(tick - past))
	}
	p.Poller.SetAlarm(at)
}

func TestNothingWaitsForTheClockToMove(t *testing.T) {
	ctx, buf := testContext(t), make([]byte, 8)
	host := coarseHost{netio.Runtime(), netio.System()}
	client, server := connect(t, fabric.Config{Host: host, Loops: 1, RDMA: fabric.RDMAConfig{Off: true}})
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
