//go:build linux

package conformance

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

const (
	maxIdlePeerBytes = 16 << 10
	peersPerChild    = 2500 // each takes up to three descriptors
	peersPerFabric   = 250  // too few to be a crowd, so they behave as lone peers do
)

// A hub is one endpoint, whose peers are in child processes.
type hub struct {
	station
	transports string
	children   int
	active     fabric.Addr // a peer that echoes
}

func newHub(t testing.TB, cfg fabric.Config) *hub {
	h := &hub{station: newStation(t, cfg), transports: strings.Join(cfg.Transports, ",")}
	h.ctx = t.Context()
	h.active = h.addPeers(1)
	return h
}

// addPeers waits for a message from each new peer, and returns the address of the last.
func (h *hub) addPeers(n int) (last fabric.Addr) {
	for ; n > 0; n -= peersPerChild {
		h.children++
		count := min(n, peersPerChild)
		home := fmt.Sprintf("127.0.5.%d:0", h.children) // one address has too few ports
		child := rerun("TestIdlePeersAreSmall", h.Addr().String(), home, strconv.Itoa(count), h.transports).Start(h.ctx)
		h.t.Cleanup(func() { child.Wait() })
		ctx := testContext(h.t)
		for range count {
			_, from, err := h.Recv(ctx, make([]byte, 64))
			last = from
			if err != nil {
				h.t.Fatal(err, child.Stop(os.Kill))
			}
		}
	}
	return last
}

// playPeers opens endpoints that each greet the hub. The last echoes until the hub has gone.
func playPeers(t *testing.T, hubAddr, home string, count int, transports string) {
	ctx, buf := t.Context(), make([]byte, 64)
	var f *fabric.Fabric
	var conn *fabric.Conn
	for i := range count {
		if i%peersPerFabric == 0 {
			f = open(t, fabric.Config{Loops: 1, Transports: strings.Split(transports, ",")})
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
	switch part := childPart(); len(part) {
	case 0: // the hub needs a heap that no other test has used
		result := rerun(t.Name(), "hub").Run(testContext(t))
		t.Log(result.Stdout, result.Stderr)
		check(t, result.Err)
	case 1:
		playHub(t)
	default:
		playPeers(t, part[0], part[1], must(strconv.Atoi(part[2])), part[3])
	}
}

func playHub(t *testing.T) {
	const peers = 400
	h := newHub(t, fabric.Config{Transports: []string{"tcp"}})
	before, _ := footprint()
	h.addPeers(peers)
	after, _ := footprint()
	h.wantPeers(1 + peers)
	each := (after - before) / peers
	fmt.Printf("%.0f bytes for each idle peer\n", each)
	if each <= 0 || each > maxIdlePeerBytes {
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
	benchIdlePeers(b, fabric.Config{Transports: []string{"tcp"}}, 0, 100, 1000, 10_000)
}

// BenchmarkLocalPeers is the same with shared memory, for as many as its budget allows.
func BenchmarkLocalPeers(b *testing.B) {
	benchIdlePeers(b, fabric.Config{Transports: []string{"tcp", "shm"}}, 0, 100, 1000, 10_000)
}

func benchIdlePeers(b *testing.B, cfg fabric.Config, counts ...int) {
	const idle = 20 * time.Second // whole rounds of heartbeats, at either pace
	for _, peers := range counts {
		b.Run(fmt.Sprint("peers=", peers), func(b *testing.B) {
			h := newHub(b, cfg)
			liveBefore, residentBefore := footprint()
			h.addPeers(peers)
			time.Sleep(idle / 4) // until the pace has settled
			live, resident := footprint()
			began, used := time.Now(), processorTime(b)
			time.Sleep(idle)
			share := float64(processorTime(b)-used) / float64(time.Since(began))

			var took []time.Duration
			for buf := make([]byte, 64); b.Loop(); {
				began := time.Now()
				must(h.Do(h.ctx, fabric.Op{Kind: fabric.Send, Addr: h.active, Buf: buf}))
				must(h.Do(h.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "p50-ns")
			shared := slices.DeleteFunc(h.fabric.Conns(), func(c fabric.ConnInfo) bool { return c.Transport != "shm" })
			b.ReportMetric(float64(len(shared)), "in-shm")
			h.wantPeers(1 + peers)
			b.ReportMetric(100*share, "%core-idle")
			if peers > 0 {
				b.ReportMetric((live-liveBefore)/float64(peers), "live-B/peer")
				b.ReportMetric((resident-residentBefore)/float64(peers), "resident-B/peer")
			}
		})
	}
}
