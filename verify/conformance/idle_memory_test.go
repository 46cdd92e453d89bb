//go:build linux && !race && !fabric_portable

package conformance

import (
	"runtime"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// It counts what closing the connections frees, so that the loops' spare buffers stay out of the figure.
func TestIdlePeerTakesUnder4KiB(t *testing.T) {
	if ranAlone(t) {
		return
	}
	const pairs, most = 200, 4 << 10
	for name, traffic := range map[string]bool{"new": false, "after traffic": true} {
		t.Run(name, func(t *testing.T) {
			cfg := fabric.Config{PeerTimeout: 2 * shortTimeout, Loops: 1}
			ctx, from, to := testContext(t), open(t, cfg), open(t, cfg)
			l, memory := listen(t, to, fabric.ListenOptions{}), make([]byte, 200<<10)
			key := side{fabric: to}.expose(t, make([]byte, len(memory))).Key()
			conns := make([]*fabric.Conn, 0, 2*pairs)
			for range pairs {
				accepted := acceptNext(t, l, fabric.AcceptOptions{})
				near := must(dial(ctx, from, l.Addr().String(), fabric.DialOptions{}))
				far := accepted()
				conns = append(conns, near, far)
				if !traffic {
					continue
				}
				for _, size := range []int{100, 60 << 10, 60 << 10, len(memory)} {
					received := start(func() error { return errOf(far.Recv(ctx, make([]byte, size))) })
					check(t, near.Send(ctx, memory[:size]))
					check(t, <-received)
				}
				check(t, near.Read(ctx, key, 0, memory))
				wantWorking(t, near, far)
			}
			if traffic {
				time.Sleep(cfg.PeerTimeout / 2) // a peer is idle once a few heartbeats have passed
			}
			idle := liveHeap()
			for i, conn := range conns {
				conn.Abort()
				conns[i] = nil
			}
			each := (idle - liveHeap()) / len(conns)
			runtime.KeepAlive(memory)
			t.Logf("%d bytes for each peer", each)
			if each < most/8 || each >= most {
				t.Errorf("an idle peer takes %d bytes, want under %d", each, most)
			}
		})
	}
}
