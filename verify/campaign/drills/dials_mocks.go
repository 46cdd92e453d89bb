package drills

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// A witness is a Fabric whose log a drill reads, and whose handshakes are audited after every third step.
type witness struct {
	*fabric.Fabric
	entries []entry
	onStep  func(core.Observation) // if set, is called under the lock
	resolve func() []netip.Addr    // for every name
}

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

// witness is like open, but keeps a PeerTimeout that is set.
func (d *drill) witness(host int, cfg fabric.Config) *witness {
	w, like, steps := new(witness), d.Like[host], d.dice.Below(3)
	cfg.PeerTimeout, cfg.Loops, cfg.Spin = cmp.Or(cfg.PeerTimeout, drillTimeout), cmp.Or(cfg.Loops, like.Loops, 1), like.Spin
	cfg.Host = tappedHost{cmp.Or[fabric.Host](cfg.Host, d.hosts[host]), func(seams *core.Host) {
		seams.Runtime = witnessRuntime{seams.Runtime, w}
		seams.Audit = func(unreturned int) {
			require(unreturned == 0, "a Fabric has closed with its budgets off by %d", unreturned)
		}
		seams.Life = func(o core.Observation) {
			w.entries = append(w.entries, entry{o, d.Now()})
			steps++
			if steps%3 == 0 {
				d.Audits.AuditHandshakes()
			}
			core.Observer(w.onStep).Tell(o)
		}
	}}
	w.Fabric = must(d.Audits.OpenAudited(cfg))
	d.fabrics = append(d.fabrics, w.Fabric)
	return w
}

// told returns the entries of one step.
func (w *witness) told(step core.Step) []entry {
	return slices.DeleteFunc(slices.Clone(w.entries), func(e entry) bool { return e.Step != step })
}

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

// speech returns a valid message of a Go peer, after some changes.
func speech(kind byte, changes ...func(*request)) []byte {
	r := resumption()
	r.kind, r.hello[epochField], r.hello[sessionField], r.hello[featuresField] = kind, 0, 0, 1
	for _, change := range changes {
		change(&r)
	}
	if kind == cmRequest && r.hello[epochField] == 0 {
		r.hello = nil
	}
	return r.bytes()
}

func refusal(reason byte) []byte {
	return speech(cmReject, withData('w', 'h', 'y'), func(r *request) { r.reason = reason })
}

func unmarked(r *request)                  { r.marked = false }
func withData(data ...byte) func(*request) { return func(r *request) { r.data = data } }
func withFlags(flags byte) func(*request)  { return func(r *request) { r.flags = flags } }
func ofDial(dial byte) func(*request)      { return func(r *request) { r.dial = dial } }

// echoing gives a message the two words that a heard one has in a field and the next.
func echoing(heard request, field byte) func(*request) {
	return func(r *request) { r.hello[field], r.hello[field+1] = heard.hello[field], heard.hello[field+1] }
}

// parseSpeech leaves the fields that are not words in the tail.
func parseSpeech(b []byte) request {
	end := 32 + binary.BigEndian.Uint16(b[2:])
	r := request{kind: b[1], reason: b[6], data: b[32:end], hello: map[byte]uint64{}}
	for r.tail = b[end:]; len(r.tail) > 0 && r.tail[0] <= lastField; r.tail = r.tail[10:] {
		r.hello[r.tail[0]] = binary.LittleEndian.Uint64(r.tail[2:])
	}
	return r
}

// A mockPeer is one side of a handshake over TCP, with no Fabric.
type mockPeer struct {
	*sim.Socket
	d *drill
}

// mockDial connects to a listener, and says something.
func (d *drill) mockDial(to fabric.Addr, first []byte) mockPeer {
	m := mockPeer{d.dialRaw(to.AddrPort()), d}
	m.say(first)
	return m
}

// say gives the peer time to react.
func (m mockPeer) say(b []byte) {
	_ = m.Write(m.d.within(moment/5), b) // the peer may hang up first, or not be reading
	m.d.sleep(moment / 20)
}

// next returns a message, or false if none comes.
func (m mockPeer) next(ctx context.Context) (request, bool) {
	b := make([]byte, 32)
	for have := 0; have < len(b); {
		n, err := m.Read(ctx, b[have:])
		if err != nil {
			return request{}, false
		}
		have += n
		if have == 32 {
			b = append(b, make([]byte, binary.BigEndian.Uint16(b[2:])+binary.BigEndian.Uint16(b[16:]))...)
		}
	}
	return parseSpeech(b), true
}

// hear requires a message of a kind within a moment. It passes over a pending.
func (m mockPeer) hear(kind byte) request {
	r, ok := m.next(m.d.within(moment))
	if r.kind == cmPending && kind != cmPending {
		return m.hear(kind)
	}
	require(ok && r.kind == kind, "a mock peer should hear %#x, and has heard %+v", kind, r)
	return r
}

// isRefused requires a reject, and then the end of the stream.
func (m mockPeer) isRefused(reason byte) {
	r := m.hear(cmReject)
	require(r.reason == reason, "a reject has the reason %d, and should have %d", r.reason, reason)
	m.isDropped()
}

// isDropped requires that the peer closes within a moment, whatever it says first.
func (m mockPeer) isDropped() {
	require(!errors.Is(m.skip(m.d.within(moment)), context.DeadlineExceeded), "a mock peer has not been hung up on")
	m.Close()
}

// skip reads until that fails.
func (m mockPeer) skip(ctx context.Context) (err error) {
	for buf := make([]byte, 256); err == nil; {
		_, err = m.Read(ctx, buf)
	}
	return err
}

// shown returns the listener's one new request.
func (d *drill) shown(l *fabric.Listener) *fabric.Request {
	r := must(l.Next(d.within(moment)))
	d.showsNothing(l)
	return r
}

func (d *drill) showsNothing(l *fabric.Listener) {
	fails(errOf(l.Next(d.within(time.Millisecond))), fabric.ErrTimeout)
}

// accepting begins an accept, and returns what waits for its outcome.
func (d *drill) accepting(ctx context.Context, r *fabric.Request) func() (*fabric.Conn, error) {
	var conn *fabric.Conn
	var err error
	wait := d.beside(func() { conn, err = r.Accept(ctx, fabric.AcceptOptions{}) })
	return func() (*fabric.Conn, error) {
		wait()
		return conn, err
	}
}

// An entry is an observation and its time.
type entry struct {
	core.Observation
	at time.Duration
}
