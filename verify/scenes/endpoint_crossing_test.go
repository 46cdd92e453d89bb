package scenes

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A crossing is one way for two dials to meet, and the record of how they did.
type crossing struct {
	lead     time.Duration // of the lower address, whose dial loses; it may be negative
	blackout time.Duration // when its packets are dropped for an instant, if ever
	faults   sim.Rates

	order     strings.Builder // of the hosts' steps before the first message
	dialers   map[string]bool
	delivered bool
	inbound   int  // the higher host's descriptor for the lower one's dial
	heardLate bool // from that, after the first message
	loserLast bool // and it was not the connection that remained
}

func (c *crossing) note(e sim.Event) {
	inbound := e.Host == "high" && e.FD == c.inbound
	switch {
	case e.Call == "connect":
		c.dialers[e.Host] = true
	case e.Errno != "":
		return
	case e.Call == "accept" && e.Host == "high":
		c.inbound = e.N
	case e.Call == "read":
		c.heardLate = c.heardLate || inbound && c.delivered && e.N > 0
		return
	case e.Call == "close":
		c.loserLast = c.loserLast || inbound && c.heardLate
	case e.Call != "accept" && e.Call != "write":
		return
	}
	if !c.delivered {
		fmt.Fprintln(&c.order, e.Host, e.Call, e.FD)
	}
}

const instant = 50 * time.Microsecond

func crossings() (all []*crossing) {
	for lead := -12 * instant; lead <= 12*instant; lead += instant {
		for _, faults := range []sim.Rates{nil, {sim.Stall: 0.2}, {sim.Loss: 0.15}, nuisances} {
			all = append(all, &crossing{lead: lead, faults: faults})
		}
	}
	// A packet that is dropped comes again long after the other dial has finished.
	for lead := range 8 {
		for blackout := range 12 {
			all = append(all, &crossing{lead: time.Duration(lead) * instant, blackout: time.Duration(blackout+1) * instant})
		}
	}
	return all
}

// Both sides connect at once. Whatever the order of the handshakes' steps, all messages arrive
// once and in order, no error is raised, and one connection remains.
func TestEndpointsDialEachOther(t *testing.T) {
	for name, cfg := range map[string]fabric.Config{"go": {}, "plain": {Plain: true}, "secret": {Secret: []byte("s")}} {
		t.Run(name, func(t *testing.T) {
			orders, loserLast, ran := map[string]bool{}, 0, 0
			all := crossings()
			for seed, c := range all {
				t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
					ran++
					play(t, uint64(seed), func(s *scene) { c.run(s, cfg) })
				})
				if len(c.dialers) == 2 {
					orders[c.order.String()] = true
				}
				if c.loserLast {
					loserLast++
				}
			}
			t.Logf("%d orders of two dials; the loser came last %d times", len(orders), loserLast)
			if ran == len(all) && (len(orders) < 30 || loserLast == 0) {
				t.Fatal("too few orders were tried")
			}
		})
	}
}

func (c *crossing) run(s *scene, cfg fabric.Config) {
	const messages = 100
	cfg.PeerTimeout = time.Minute // repeated losses must not look like a death
	low, high := s.station("low", cfg), s.station("high", cfg)
	idle := low.host.Descriptors()
	c.dialers, s.onEvent = map[string]bool{}, c.note
	defer func() { s.onEvent = func(sim.Event) {} }()
	s.SetFaults(c.faults)
	if c.blackout > 0 {
		s.Go("blackout", func() {
			s.sleep(c.blackout)
			defer s.Block(low.host, high.host)()
			s.sleep(instant)
		})
	}

	talk := func(from, to *station, delay time.Duration) *sim.Task {
		return s.Go(from.host.String(), func() {
			s.sleep(max(delay, 0))
			sends := make([]fabric.Op, messages)
			for i := range sends {
				sends[i] = fabric.Op{Kind: fabric.Send, Endpoint: from.Endpoint, Addr: to.address(), Buf: ordinal(i)}
			}
			from.post(sends...)
			for i := range messages {
				buf := make([]byte, 8)
				done := must(from.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
				c.delivered = true
				if !bytes.Equal(buf, ordinal(i)) || done.Addr != to.address() {
					s.Fatalf("message %d is %v, from %v", i, buf, done.Addr)
				}
			}
			for _, done := range s.collect(from.queue, messages) {
				check(done.Err)
			}
		})
	}
	for _, task := range []*sim.Task{talk(low, high, -c.lead), talk(high, low, c.lead)} {
		check(task.Wait(s.ctx))
	}
	s.SetFaults(nil)
	s.wantQuiet(low.events, high.events)
	low.tell(high, "still")
	high.tell(low, "there")
	for _, st := range []*station{low, high} {
		if held := st.host.Descriptors() - idle; held != 1 {
			s.Fatalf("%v holds %d connections", st.host, held)
		}
	}
}
