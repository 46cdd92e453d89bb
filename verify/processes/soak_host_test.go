//go:build linux

package processes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// soakVariable makes the test's program play the host of a soak that has the given address.
const soakVariable = "FABRIC_TEST_SOAK"

const (
	connPort = port + iota
	streamPort
	endpointPort
)

const (
	lagEvery = 50 * time.Millisecond
	logLines = 60
)

// An order goes from the test to a host, which answers with a report.
type order struct {
	Step        step
	IPs         []netip.Addr // of all hosts
	PeerTimeout time.Duration
}

type step int

const (
	stepReport  step = iota
	stepListen       // open the Fabric
	stepStart        // connect to every peer, and start the flows
	stepFinish       // let each flow end
	stepClose        // close the Fabric
	stepExplain      // give the log and the connections' states
)

type report struct {
	Flows           map[string]flowReport
	Failures        []complaint
	Issued, Applied map[netip.Addr]accesses // by peer
	Cancels         uint64                  // operations that their deadline has ended
	Stats           fabric.Stats
	Log             string

	Lag         time.Duration // the longest that the process was kept from running, since the last report
	CPU         time.Duration
	Heap        uint64
	Descriptors int
}

type flowReport struct {
	Latest time.Duration // when the latest thing that it has carried was begun
	Ended  bool
}

type complaint struct {
	Text   string
	Broken bool // a connection has ended, and no check has found anything wrong
}

type accesses struct{ Writes, Adds uint64 }

// A soakHost is one process of a soak.
type soakHost struct {
	ip        netip.Addr
	peers     []netip.Addr
	fabric    *fabric.Fabric
	listener  *fabric.Listener
	streams   net.Listener
	endpoint  *fabric.Endpoint
	targets   map[netip.Addr]*target
	finishing atomic.Bool
	cancels   atomic.Uint64

	mu       sync.Mutex
	flows    map[string]flowReport
	failures []complaint
	issued   map[netip.Addr]accesses
	log      []string
	awake    time.Time
	lag      time.Duration
}

// A target is the memory that one peer uses: a word to add to, and then an area to write and read.
type target struct {
	words  [1 + areaSize/8]uint64
	region *fabric.Region
}

// playSoakHost follows orders until the test hangs up.
func playSoakHost() {
	h := &soakHost{
		ip: netip.MustParseAddr(os.Getenv(soakVariable)), targets: map[netip.Addr]*target{},
		flows: map[string]flowReport{}, issued: map[netip.Addr]accesses{}, awake: time.Now(),
	}
	go func() {
		for range time.Tick(lagEvery) {
			h.noteLag()
		}
	}()
	orders, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		check(reports.Encode(h.follow(o)))
	}
}

func (h *soakHost) follow(o order) report {
	switch o.Step {
	case stepListen:
		h.listen(o)
	case stepStart:
		h.start()
	case stepFinish:
		h.finishing.Store(true)
	case stepClose:
		h.fail("closing", h.fabric.Close())
	case stepExplain:
		return report{Log: h.explain()}
	}
	return h.report()
}

func (h *soakHost) listen(o order) {
	ctx := context.Background()
	h.peers = slices.DeleteFunc(o.IPs, func(ip netip.Addr) bool { return ip == h.ip })
	logger := slog.New(slog.NewTextHandler(h, &slog.HandlerOptions{Level: slog.LevelDebug}))
	h.fabric = must(fabric.Open(fabric.Config{PeerTimeout: o.PeerTimeout, Logger: logger, Transports: []string{"tcp"}}))
	h.listener = must(h.fabric.Listen(ctx, at(h.ip, connPort).String(), fabric.ListenOptions{}))
	h.streams = must(h.fabric.ListenStream(ctx, at(h.ip, streamPort).String(), fabric.ListenOptions{}))
	h.endpoint = must(h.fabric.Endpoint(ctx, at(h.ip, endpointPort).String(), fabric.EndpointOptions{}))
	for _, peer := range h.peers {
		t := new(target)
		memory := unsafe.Slice((*byte)(unsafe.Pointer(&t.words)), unsafe.Sizeof(t.words))
		t.region = must(h.fabric.Register(memory, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic}))
		h.targets[peer] = t
	}
}

func at(ip netip.Addr, port uint16) fabric.Addr { return fabric.AddrFrom(netip.AddrPortFrom(ip, port)) }

// start dials the peers with a higher address, and accepts the others. The keys travel as private data.
func (h *soakHost) start() {
	ctx := context.Background()
	keyFor := func(peer netip.Addr) []byte { return must(h.targets[peer].region.Key().MarshalBinary()) }
	for _, peer := range h.peers {
		if h.ip.Less(peer) {
			h.useConn(must(h.fabric.Dial(ctx, at(peer, connPort).String(), fabric.DialOptions{Data: keyFor(peer), Timeout: time.Minute})))
			h.useStream(must(h.fabric.DialStream(ctx, at(peer, streamPort).String(), fabric.DialOptions{Timeout: time.Minute})))
		} else {
			request := must(h.listener.Next(ctx))
			h.useConn(must(request.Accept(ctx, fabric.AcceptOptions{Data: keyFor(request.RemoteAddr().AddrPort().Addr())})))
			h.useStream(must(h.streams.Accept()))
		}
	}
	h.useEndpoint()
}

// spawn runs a task, whose error is a failure of the soak.
func (h *soakHost) spawn(name string, task func() error) {
	go func() { h.fail(name, task()) }()
}

func (h *soakHost) fail(name string, err error) {
	if err == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	endings := []error{fabric.ErrReset, fabric.ErrUnreachable, fabric.ErrRefused, fabric.ErrLost}
	broken := slices.ContainsFunc(endings, func(kind error) bool { return errors.Is(err, kind) })
	h.failures = append(h.failures, complaint{fmt.Sprintf("%s: %v", name, err), broken})
}

// note records how far a flow has come.
func (h *soakHost) note(flow string, r flowReport) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flows[flow] = r
}

// issue counts accesses to a peer's memory.
func (h *soakHost) issue(peer netip.Addr, a accesses) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.issued[peer] = accesses{h.issued[peer].Writes + a.Writes, h.issued[peer].Adds + a.Adds}
}

func (h *soakHost) noteLag() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.lag, h.awake = max(h.lag, now.Sub(h.awake)-lagEvery), now
}

// Write keeps the last lines of the Fabric's log.
func (h *soakHost) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.log = append(h.log[max(0, len(h.log)-logLines):], string(line))
	return len(line), nil
}

func (h *soakHost) explain() string {
	var states strings.Builder
	for _, info := range h.fabric.Conns() {
		fmt.Fprintf(&states, "%d with %v: %s; waiting: %q; error: %v\n", info.ID, info.Remote, info.State, info.Waiting, info.Err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.log, "") + states.String()
}

func (h *soakHost) report() report {
	h.noteLag()
	var usage unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	r := report{
		Applied: map[netip.Addr]accesses{}, Cancels: h.cancels.Load(), Stats: h.fabric.Stats(),
		CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), Heap: heap[0].Value.Uint64(), Descriptors: len(must(os.ReadDir("/proc/self/fd"))),
	}
	for peer, t := range h.targets {
		r.Applied[peer] = accesses{t.region.Writes(), atomic.LoadUint64(&t.words[0])}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r.Flows, r.Issued, r.Failures = maps.Clone(h.flows), maps.Clone(h.issued), slices.Clone(h.failures)
	r.Lag, h.lag = h.lag, 0
	return r
}

// monotonic reads a clock that all processes of the machine share.
func monotonic() time.Duration {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return time.Duration(now.Nano())
}
