//go:build linux

package fabric_test

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

const (
	maxIdlePeerBytes = 16 << 10
	peersPerChild    = 2500 // each takes two descriptors

	// A Fabric with many connections sends fewer heartbeats on each, so the hub's idle cost
	// depends on how its peers are housed.
	fewPerFabric, manyPerFabric = 250, peersPerChild
)

// A hub is one endpoint, with the default Config, whose peers are in child processes.
type hub struct {
	station
	children int
	active   fabric.Addr // a peer that echoes
}

func newHub(t testing.TB) *hub {
	h := &hub{station: newStation(t, fabric.Config{})}
	h.ctx = t.Context()
	h.active = h.addPeers(1, 1)
	return h
}

// addPeers waits for a message from each new peer, and returns the address of the last.
func (h *hub) addPeers(n, perFabric int) (last fabric.Addr) {
	for ; n > 0; n -= peersPerChild {
		h.children++
		count := min(n, peersPerChild)
		home := fmt.Sprintf("127.0.5.%d:0", h.children) // one address has too few ports
		child := rerun("TestIdlePeersAreSmall", h.Addr().String(), home, strconv.Itoa(count), strconv.Itoa(perFabric)).Start(h.ctx)
		h.t.Cleanup(func() { child.Wait() })
		ctx := testContext(h.t)
		for range count {
			_, from, err := h.Recv(ctx, make([]byte, 64))
			if last = from; err != nil {
				h.t.Fatal(err, child.Stop(os.Kill))
			}
		}
	}
	return last
}

// playPeers opens endpoints that each greet the hub. The last echoes until the hub has gone.
func playPeers(t *testing.T, hubAddr, home string, count, perFabric int) {
	ctx, buf := t.Context(), make([]byte, 64)
	var f *fabric.Fabric
	var conn *fabric.Conn
	for i := range count {
		if i%perFabric == 0 {
			f = open(t, fabric.Config{Loops: 1})
		}
		conn = must(must(f.Endpoint(ctx, home, fabric.EndpointOptions{})).Peer(must(f.Resolve(ctx, hubAddr))))
		check(t, conn.Send(ctx, buf))
	}
	for _, err := conn.Recv(ctx, buf); err == nil; _, err = conn.Recv(ctx, buf) {
		check(t, conn.Send(ctx, buf))
	}
}

// footprint returns the bytes that the process needs, and those that it holds.
func footprint() (live, resident float64) {
	runtime.GC() // twice, for what pools and finalizers keep
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	pages := must(strconv.Atoi(strings.Fields(string(must(os.ReadFile("/proc/self/statm"))))[1]))
	return float64(m.HeapAlloc + m.StackInuse), float64(pages * os.Getpagesize())
}

func (h *hub) wantPeers(n int) {
	h.t.Helper()
	if got := h.fabric.Stats().Conns; got != int64(n) {
		h.t.Fatalf("%d peers, want %d", got, n)
	}
}

func TestIdlePeersAreSmall(t *testing.T) {
	if part := childPart(); len(part) > 0 {
		playPeers(t, part[0], part[1], must(strconv.Atoi(part[2])), must(strconv.Atoi(part[3])))
		return
	}
	const peers = 400
	h := newHub(t)
	before, _ := footprint()
	h.addPeers(peers, fewPerFabric)
	after, _ := footprint()
	h.wantPeers(1 + peers)
	each := (after - before) / peers
	if t.Logf("%.0f bytes for each idle peer", each); each <= 0 || each > maxIdlePeerBytes {
		t.Fatalf("want at most %d", maxIdlePeerBytes)
	}
}

func processorTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkIdlePeers reports what idle peers cost one endpoint: memory for each, the share
// of a core while nothing is sent, and the round trip of 64 bytes to one active peer.
func BenchmarkIdlePeers(b *testing.B) {
	const idle = 10 * time.Second // a PeerTimeout, and so whole rounds of heartbeats
	for _, c := range []struct{ peers, perFabric int }{
		{0, fewPerFabric}, {1000, fewPerFabric}, {10_000, fewPerFabric}, {1000, manyPerFabric}, {10_000, manyPerFabric},
	} {
		b.Run(fmt.Sprintf("peers=%d/perFabric=%d", c.peers, c.perFabric), func(b *testing.B) {
			h := newHub(b)
			liveBefore, residentBefore := footprint()
			h.addPeers(c.peers, c.perFabric)
			began, used := time.Now(), processorTime(b)
			time.Sleep(idle)
			share := float64(processorTime(b)-used) / float64(time.Since(began))
			live, resident := footprint()

			for buf := make([]byte, 64); b.Loop(); {
				must(h.Do(h.ctx, fabric.Op{Kind: fabric.Send, Addr: h.active, Buf: buf}))
				must(h.Do(h.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
			}
			h.wantPeers(1 + c.peers)
			b.ReportMetric(100*share, "%core-idle")
			if c.peers > 0 {
				b.ReportMetric((live-liveBefore)/float64(c.peers), "live-B/peer")
				b.ReportMetric((resident-residentBefore)/float64(c.peers), "resident-B/peer")
			}
		})
	}
}
