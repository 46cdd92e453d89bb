package drills

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// A witness is a Fabric whose log a drill reads, and whose handshakes are audited after every third step.
type witness struct {
	*fabric.Fabric
	entries []entry
	onStep  func(core.Observation) // if set, is called under the lock
	resolve func() []netip.Addr    // for every name
}

// An entry is an observation and its time.
type entry struct {
	core.Observation
	at time.Duration
}

// A witnessRuntime resolves every name as its witness says.
type witnessRuntime struct {
	core.Runtime
	*witness
}

func (r witnessRuntime) Lookup(_ context.Context, name string, _ core.Time) ([]netip.Addr, error) {
	if addrs := r.resolve(); len(addrs) > 0 {
		return addrs, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

// witness is like open, and returns the Fabric with its log.
func (d *drill) witness(host int, cfg fabric.Config) *witness {
	w, steps := new(witness), d.dice.Below(3)
	cfg.Host = tappedHost{cmp.Or[fabric.Host](cfg.Host, d.hosts[host]), func(seams *core.Host) {
		seams.Runtime = witnessRuntime{seams.Runtime, w}
		seams.Life = func(o core.Observation) {
			w.entries = append(w.entries, entry{o, d.Now()})
			steps++
			if steps%3 == 0 {
				d.Audits.AuditHandshakes()
			}
			core.Observer(w.onStep).Tell(o)
		}
	}}
	w.Fabric = d.open(host, cfg)
	return w
}

// told returns the entries of one step.
func (w *witness) told(step core.Step) []entry {
	return slices.DeleteFunc(slices.Clone(w.entries), func(e entry) bool { return e.Step != step })
}

// hasPending requires that so many handshakes are under way.
func (w *witness) hasPending(n int64) {
	require(w.Stats().PendingHandshakes == n, "there are %d handshakes, and should be %d", w.Stats().PendingHandshakes, n)
}

// rests requires that nothing is left of w's handshakes and connections, not even a timer.
func (w *witness) rests() {
	w.hasPending(0)
	for _, loop := range reflect.ValueOf(w.Fabric).Elem().FieldByName("group").Elem().FieldByName("loops").Seq2() {
		for _, name := range []string{"engine", "env", "Clock", "timers"} {
			loop = reflect.Indirect(loop).FieldByName(name)
		}
		require(loop.Len() == 0, "a Fabric with nothing to do has %d timers", loop.Len())
	}
}

// onMessage calls strike when the first of two Fabrics sends a message of a handshake.
func onMessage(a, b *witness, name string, strike func()) {
	a.onStep = func(o core.Observation) {
		if o.Step == core.HandshakeSent && o.Name == name {
			a.onStep, b.onStep = nil, nil
			strike()
		}
	}
	b.onStep = a.onStep
}

// dialogue returns the messages in w's log, which must go to and fro from the given step on.
func (w *witness) dialogue(turn core.Step) string {
	var names []string
	for _, e := range w.entries {
		if e.Step == turn {
			names, turn = append(names, e.Name), core.HandshakeSent+core.HandshakeReceived-turn
		}
	}
	return strings.Join(names, " ")
}
