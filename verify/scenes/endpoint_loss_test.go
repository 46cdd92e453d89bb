package scenes

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

func TestShutdownReportsSendsLostWithAnEarlierLink(t *testing.T) {
	for name, c := range map[string]struct{ inserted, wholeEndpoint bool }{
		"conn": {true, false}, "endpoint": {true, true}, "forgotten peer": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				a, b := s.idleStation("a", fabric.Config{NoResume: true}, fabric.EndpointOptions{}), s.station("b", fabric.Config{})
				a.fabric = must(fabric.Open(a.config)) // with no queue, so that no event tells of the loss
				a.Endpoint = must(a.fabric.Endpoint(s.ctx, a.address().String(), a.options))
				if c.inserted {
					must(a.Peer(b.address()))
				}
				a.tell(b, "first")
				conn, _ := a.Lookup(b.address())
				check(conn.Info().Lost)

				heal := s.Block(a.host, b.host)
				check(conn.Send(s.ctx, []byte("lost")))
				s.sleep(moment)
				s.Reset(a.host, b.host)
				heal()
				b.hearNothing()

				shutdown := conn.Shutdown
				if c.wholeEndpoint {
					shutdown = a.Shutdown
				}
				wantErr(s, "the shutdown", shutdown(s.ctx), fabric.ErrReset)
				wantErr(s, "ConnInfo.Lost", conn.Info().Lost, fabric.ErrReset)
			})
		})
	}
}

func TestShutdownIsCleanAfterALossOfConfirmedSendsOnly(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.station("a", fabric.Config{NoResume: true}), s.station("b", fabric.Config{})
		conn := must(a.Peer(b.address()))
		b.post(fabric.Op{Kind: fabric.Recv, Endpoint: b.Endpoint})
		must(conn.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered}))
		s.Reset(a.host, b.host)
		s.sleep(moment)
		if err := conn.Shutdown(s.ctx); err != nil {
			s.Fatalf("nothing was lost, but: %v", err)
		}
	})
}

// The peer refuses the redial as crossed, under its own name, until it notices the loss.
func TestRedialByAnAliasOutlastsAOneSidedLoss(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		alias := fabric.AddrFrom(netip.AddrPortFrom(b.host.IPv6(), port))
		check(a.Send(s.ctx, alias, []byte("before")))
		b.hear(a, "before")
		s.sleep(peerTimeout / 2) // until it is confirmed
		heal := s.Block(a.host, b.host)
		must(a.Peer(alias)).Abort()
		s.sleep(moment)
		heal()
		if err := a.Send(s.ctx, alias, []byte("after")); err != nil {
			s.Fatal(err)
		}
		b.hear(a, "after")
	})
}

func TestWaitForListenerStartsAfreshAfterACancel(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a := s.idleStation("a", fabric.Config{}, fabric.EndpointOptions{WaitForListener: true}).start()
		b := s.idleStation("b", fabric.Config{}, fabric.EndpointOptions{})
		ctx, cancel := s.WithTimeout(s.ctx, moment)
		defer cancel()
		wantErr(s, "the impatient send", a.Send(ctx, b.address(), nil), fabric.ErrTimeout)
		s.sleep(peerTimeout * 7 / 10)
		a.post(fabric.Op{Kind: fabric.Send, Endpoint: a.Endpoint, Addr: b.address(), Buf: []byte("hello")})
		s.sleep(peerTimeout / 2)
		b.start()
		if err := s.collect(a.queue, 1)[0].Err; err != nil {
			s.Fatalf("the second send did not get its own wait: %v", err)
		}
		b.hear(a, "hello")
	})
}

func TestMessagesOfAnEarlierIncarnationAreReceivedByAddress(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		must(a.Peer(b.address()))
		must(b.visit(a, 1, []byte("old")))
		b.reboot()
		check(b.Send(s.ctx, a.address(), []byte("new")))
		s.sleep(moment)
		if must(a.events.Wait(s.ctx, make([]fabric.Completion, 1), 0)) > 0 {
			s.Error("the final event did not wait for the old message")
		}
		for _, want := range []string{"old", "new"} {
			buf := make([]byte, 8)
			if got := buf[:must(a.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Addr: b.address(), Buf: buf})).N]; string(got) != want {
				s.Fatalf("received %q, want %q", got, want)
			}
		}
		s.within(moment, "the final event", func() {
			wantErr(s, "the final event", s.collect(a.events, 1)[0].Err, fabric.ErrRestarted)
		})
	})
}

func TestShutdownFinishesSendsToOwnLanes(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a := s.idleStation("a", fabric.Config{}, fabric.EndpointOptions{Lanes: 2}).start()
		for _, lane := range a.Lanes() {
			a.post(fabric.Op{Kind: fabric.Recv, Endpoint: lane}, fabric.Op{Kind: fabric.Send, Endpoint: a.Endpoint, Addr: lane.Addr()})
		}
		if err := a.Shutdown(s.ctx); err != nil {
			s.Fatal(err)
		}
		for _, done := range s.collect(a.queue, 4) {
			if done.Err != nil {
				s.Fatalf("%v to %v: %v", done.Kind, done.Addr, done.Err)
			}
		}
	})
}

func TestUDPDialToAPlainListenerNamesTheOption(t *testing.T) {
	play(t, 0, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		_, err := client.Fabric.Dial(s.ctx, addrOf(server.Host).String(), fabric.DialOptions{UDP: true})
		wantErr(s, "the dial", err, fabric.ErrTimeout)
		if !strings.Contains(err.Error(), "ListenOptions.UDP") {
			s.Fatalf("%q does not name the option", err)
		}
	})
}

func TestShutdownReportsSendsLostInARestart(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.idleStation("a", fabric.Config{}, fabric.EndpointOptions{}), s.station("b", fabric.Config{})
		a.fabric = must(fabric.Open(a.config)) // with no queue, so that no event tells of the loss
		a.Endpoint = must(a.fabric.Endpoint(s.ctx, a.address().String(), a.options))
		a.tell(b, "first")
		restart := b.host.PowerOff()
		check(a.Send(s.ctx, b.address(), []byte("lost")))
		s.sleep(moment)
		restart()
		b.start().tell(a, "back") // before a's kernel has sent it again, and been reset
		wantErr(s, "the shutdown", a.Shutdown(s.ctx), fabric.ErrRestarted)
	})
}

// After a reset, an endpoint tries to resume, or else dials once to learn whether the peer has restarted.
func TestASendJustAfterAResetWaitsOnePeerTimeout(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a, b := s.station("a", fabric.Config{NoResume: s.seed&2 != 0}), s.station("b", fabric.Config{})
		a.tell(b, "first")
		s.sleep(peerTimeout / 2) // until it is confirmed
		a.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Endpoint: a.Endpoint, Addr: b.address()})
		s.sleep(moment)
		defer s.Partition(a.host, b.host)()
		s.Reset(a.host, b.host)
		s.sleep(moment)
		s.within(peerTimeout+moment, "the next send", func() {
			wantErr(s, "the next send", a.Send(s.ctx, b.address(), nil), fabric.ErrNotExecuted)
		})
		wantErr(s, "the send that was cut off", s.collect(a.queue, 1)[0].Err, fabric.ErrReset)
	})
}
