// Package drills has the campaign's scripts. A drill takes Fabrics on two new hosts where no plan goes: to a limit, a mistake
// of the program's or a peer that breaks the rules. There are no faults but its own, so it can require one exact outcome.
//
// list.go names the drills, drill.go runs them, and the files named helpers_*.go have what several of them share. Frames, flags
// and fields are named as in docs/wire-protocol.md. "C" stands for libfabric, and "the laws" are the invariants in
// verify/workload/laws, which an audit checks. A scripted peer has a socket and no Fabric, and is one of these:
//
//   - A mockPeer sends and reads the messages of a handshake. The others make their handshakes with it.
//   - A rogue sends any frame, legal or not, and only counts what comes back. The Fabric under test is its victim.
//   - A talk adds the victim's program to a rogue, and requires each frame and each completion exactly.
//   - A puppet notes when each frame comes, and can listen and be resumed. It serves the drills of timing and of closing.
package drills

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/workload"
)

// inTurn runs each of a drill's cases with new Fabrics. If the dice chose one, a mistake would show only in many more seeds.
func inTurn(cases int, run func(*drill, int)) func(*drill) {
	return func(d *drill) {
		for i := range cases {
			run(d, i)
			d.closeAll()
		}
	}
}

// eachOf makes one drill of several scripts, each of which runs with new Fabrics.
func eachOf(scripts ...func(*drill)) func(*drill) {
	return inTurn(len(scripts), func(d *drill, i int) { scripts[i](d) })
}

const (
	// drillTimeout is the PeerTimeout of a drill's Fabrics.
	drillTimeout = time.Second

	// moment is more than a handshake or an exchange takes, through the smallest buffers and at the longest latency.
	moment = drillTimeout / 10

	// patientTimeout is the library's default PeerTimeout. With it, what waits for a heartbeat cannot pass for prompt.
	patientTimeout = 10 * time.Second

	// roomyBuffer is the size from which a socket takes a few short frames with no acknowledgment.
	roomyBuffer = 200

	// The ports that a drill's listeners and endpoints usually have.
	port, endpointPort = 7471, 7472
)

// The bounds of a Stage within which a moment is enough.
const (
	LeastBuffer = 16
	MostLatency = 300 * time.Microsecond
)

// A Stage is the world of a seed, from which a drill takes its timing, buffers, loops and NICs.
type Stage struct {
	*sim.World
	Audits  *workload.Run   // holds the drill's Fabrics to the laws
	Like    []workload.Host // their loops are as those of these
	NIC     sim.NICConfig
	Machine string

	Jitter        uint64
	Latency       time.Duration
	Buffer, Procs int
}

// A drill is the state of a script that is running. Host 0 dials, and host 1 listens.
type drill struct {
	Stage
	name     Name
	ctx      context.Context
	dice     workload.Source
	exported graft.Files
	nic      sim.NICConfig
	hosts    [2]*sim.Host
	fabrics  []*fabric.Fabric
	tasks    []*sim.Task
}

// Run runs a drill to its end, and fails the world if an outcome is not the documented one.
func Run(ctx context.Context, name Name, t Stage) {
	plan, d := all[name], &drill{Stage: t, name: name, ctx: ctx, dice: workload.Seeded(t.Jitter), exported: graft.Files{}}
	cfg := sim.HostConfig{Procs: t.Procs}
	if plan.setting != onlyTCP && plan.setting != oneMachine && t.NIC.Kind != sim.IWARP {
		cfg.NIC = t.NIC
	}
	if plan.setting == anyTransport {
		cfg.Machine = t.Machine
	}
	if plan.setting == oneMachine || plan.setting == offTCP && cfg.NIC.Kind == sim.NoNIC {
		cfg.Machine = "machine"
	}
	if plan.setting == withNICs {
		cfg.NIC.Kind = cmp.Or(cfg.NIC.Kind, sim.RoCE)
	}
	cfg.NIC.Memlock, cfg.NIC.MaxWindow, cfg.NIC.MTU = 0, 0, 0
	d.nic, d.hosts = cfg.NIC, [2]*sim.Host{t.AddHost("near", cfg), t.AddHost("far", cfg)}
	d.beside(func() {
		plan.run(d)
		d.closeAll()
	})
	for ; len(d.tasks) > 0; d.tasks = d.tasks[1:] { // one may start others
		_ = d.tasks[0].Wait(ctx) // the context never ends
	}
}

// A surprise is the panic with which require ends a task of a drill.
type surprise string

// require fails the drill unless ok holds. The message ends with the lines that have led there.
func require(ok bool, format string, args ...any) {
	if ok {
		return
	}
	var places []string
	for depth := 1; ; depth++ {
		_, file, line, found := runtime.Caller(depth)
		if !found {
			panic(surprise(fmt.Sprintf(format, args...) + ", at " + strings.Join(places, " ")))
		}
		if name := filepath.Base(file); filepath.Base(filepath.Dir(file)) == "drills" && name != "drill.go" {
			places = append(places, fmt.Sprint(name, ":", line))
		}
	}
}

func succeeds(err error) { require(err == nil, "a call has failed: %v", err) }

func must[T any](v T, err error) T {
	succeeds(err)
	return v
}

func errOf[T any](_ T, err error) error { return err }

// fails requires an error of a kind, whose text has each of the words. A kind of nil requires success.
func fails(err, kind error, words ...string) {
	lacks := func(word string) bool { return !strings.Contains(fmt.Sprint(err), word) }
	require(errors.Is(err, kind) && !slices.ContainsFunc(words, lacks), "a call should end with %v %q, and has ended with: %v", kind, words, err)
}

// beside starts a task, and returns what waits for it.
func (d *drill) beside(run func()) (wait func()) {
	task := d.Go("drill", func() {
		defer func() {
			switch r := recover().(type) {
			case nil:
			case surprise:
				d.Fail(fmt.Errorf("%w: in the drill %s, %s", workload.Documented, d.name, r))
			default:
				panic(r)
			}
		}()
		run()
	})
	d.tasks = append(d.tasks, task)
	return func() { _ = task.Wait(d.ctx) } // the context never ends
}

func (d *drill) sleep(length time.Duration) {
	_ = d.Sleep(context.Background(), length) // the context never ends
}

// takes requires that run takes from least to a moment more.
func (d *drill) takes(least time.Duration, run func()) { d.takesUpTo(least, least+moment, run) }

func (d *drill) takesUpTo(least, most time.Duration, run func()) {
	began := d.Now()
	run()
	took := d.Now() - began
	require(least-time.Millisecond <= took && took <= most, "a call has taken %v, and should take from %v to %v", took, least, most)
}

// within returns a context that ends by itself.
func (d *drill) within(limit time.Duration) context.Context {
	ctx, _ := d.WithTimeout(d.ctx, limit)
	return ctx
}

// A tappedHost is a host whose seams, the interfaces through which a Fabric reaches the system, a drill has changed.
type tappedHost struct {
	fabric.Host
	change func(*core.Host)
}

func (h tappedHost) Seams() core.Host {
	seams := h.Host.Seams()
	h.change(&seams)
	return seams
}

// observing returns a host that tells observe of each step in its handshakes and in the lives of its connections.
func observing(host fabric.Host, observe core.Observer) fabric.Host {
	return tappedHost{host, func(seams *core.Host) { seams.Life = seams.Life.And(observe) }}
}

// open opens an audited Fabric on one of the hosts, or on cfg.Host if that is set. Its PeerTimeout is drillTimeout by default.
func (d *drill) open(host int, cfg fabric.Config) *fabric.Fabric {
	like := d.Like[host%len(d.Like)]
	cfg.PeerTimeout, cfg.Loops, cfg.Spin = cmp.Or(cfg.PeerTimeout, drillTimeout), cmp.Or(cfg.Loops, like.Loops, 1), like.Spin
	cfg.Host = tappedHost{cmp.Or[fabric.Host](cfg.Host, d.hosts[host]), func(seams *core.Host) {
		seams.Audit = func(unreturned int) {
			require(unreturned == 0, "a Fabric has closed with its budgets off by %d", unreturned)
		}
	}}
	f := must(d.Audits.OpenAudited(cfg))
	d.fabrics = append(d.fabrics, f)
	return f
}

func (d *drill) closeAll() {
	for _, f := range d.fabrics {
		_ = f.Close() // a drill that cares has closed it already
	}
	d.fabrics = nil
}

// at returns the address of a host's port.
func (d *drill) at(host, port int) string { return fmt.Sprint(d.hosts[host].IPv4(), ":", port) }

// nearAddr returns the address of a port on host 0.
func (d *drill) nearAddr(port uint16) fabric.Addr {
	return fabric.AddrFrom(netip.AddrPortFrom(d.hosts[0].IPv4(), port))
}

func (d *drill) listen(f *fabric.Fabric, opts fabric.ListenOptions) *fabric.Listener {
	return must(f.Listen(d.ctx, d.at(1, 0), opts))
}

func (d *drill) dial(f *fabric.Fabric, l *fabric.Listener, opts fabric.DialOptions) error {
	return errOf(f.Dial(d.ctx, l.Addr().String(), opts))
}

// accept takes the listener's next request.
func (d *drill) accept(l *fabric.Listener, opts fabric.AcceptOptions) (*fabric.Conn, error) {
	return must(l.Next(d.ctx)).Accept(d.ctx, opts)
}

// connect dials a listener, with a scheme unless that is empty.
func (d *drill) connect(f *fabric.Fabric, scheme string, l *fabric.Listener, opts fabric.AcceptOptions) (near, far *fabric.Conn) {
	wait := d.beside(func() { far = must(d.accept(l, opts)) })
	near = must(f.Dial(d.ctx, scheme+l.Addr().String(), fabric.DialOptions{}))
	wait()
	return near, far
}

// pair connects two new Fabrics.
func (d *drill) pair(dialer, listener fabric.Config) (a, b *fabric.Fabric, near, far *fabric.Conn) {
	a, b = d.open(0, dialer), d.open(1, listener)
	near, far = d.connect(a, "", d.listen(b, fabric.ListenOptions{}), fabric.AcceptOptions{})
	return a, b, near, far
}

func newQueue(f *fabric.Fabric) *fabric.Queue {
	return must(f.NewQueue(fabric.QueueOptions{Depth: 2048}))
}

// next returns a queue's next completion, which must come within a moment.
func (d *drill) next(q *fabric.Queue) fabric.Completion {
	var out [1]fabric.Completion
	must(q.Wait(d.within(moment), out[:], 1))
	return out[0]
}

// exchange requires that a connection works.
func (d *drill) exchange(from, to *fabric.Conn) {
	buf := make([]byte, 8)
	succeeds(from.Send(d.within(moment), []byte("hello")))
	require(string(buf[:must(to.Recv(d.within(moment), buf))]) == "hello", "a message has arrived as %q", buf)
}
