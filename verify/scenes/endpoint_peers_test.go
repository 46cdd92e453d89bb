package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// The client starts first. Its send is refused, and a later one is delivered.
func TestEndpointStartsBeforeItsPeer(t *testing.T) {
	stageProtocols(t, 4, func(s *scene, cfg fabric.Config) {
		client, server := s.station("client", cfg), s.idleStation("server", cfg, fabric.EndpointOptions{})
		s.within(moment, "the refusal", func() {
			err := client.Send(s.ctx, server.address(), []byte("early"))
			wantErr(s, "the early send", err, fabric.ErrRefused)
			wantErr(s, "the early send", err, fabric.ErrNotExecuted)
		})
		client.tell(server.start(), "late")
		server.hearNothing()
	})
}

// The client starts first, and has asked to wait for its peer.
func TestEndpointWaitsForItsPeer(t *testing.T) {
	stageProtocols(t, 4, func(s *scene, cfg fabric.Config) {
		client := s.idleStation("client", cfg, fabric.EndpointOptions{WaitForListener: true}).start()
		server := s.idleStation("server", cfg, fabric.EndpointOptions{})
		start := s.Now()
		ctx, cancel := s.WithTimeout(s.ctx, 3*peerTimeout)
		defer cancel()
		err := client.Send(ctx, server.address(), []byte("too early"))
		wantErr(s, "a send to a peer that never comes", err, fabric.ErrTimeout)
		wantErr(s, "a send to a peer that never comes", err, fabric.ErrNotExecuted)
		wantBetween(s, "the wait", s.Now()-start, 3*peerTimeout, 3*peerTimeout+moment)

		client.post(fabric.Op{Kind: fabric.Send, Endpoint: client.Endpoint, Addr: server.address(), Buf: []byte("early")})
		s.sleep(3 * peerTimeout)
		server.start().hear(client, "early")
		check(s.collect(client.queue, 1)[0].Err)
		server.hearNothing()
	})
}

func TestEndpointConnectsOnFirstUseAndAfterALoss(t *testing.T) {
	stageBreaks(t, 4, func(s *scene, cfg fabric.Config) {
		a, b := s.station("a", cfg), s.station("b", cfg)
		wantDials := func(want int) {
			s.Helper()
			s.sleep(2 * peerTimeout)
			if got := s.World.Stats().Calls["connect"]; got != want {
				s.Fatalf("%d dials, want %d", got, want)
			}
		}
		conn := must(a.Peer(b.address()))
		must(b.Peer(a.address()))
		wantDials(0)
		for round := range 3 {
			a.retell(b, "there")
			if b.retell(a, "back") != conn {
				s.Fatal("a loss has changed the Conn, though the peer has not restarted")
			}
			s.Reset(a.host, b.host)
			wantDials(round + 1)
		}
		s.atEnd(a.fabric.Abort) // the last messages have not been confirmed
		s.atEnd(b.fabric.Abort)
		s.wantQuiet(a.events, b.events)
	})
}

func TestEndpointLossFailsOnlyWhatWasInFlight(t *testing.T) {
	stageBreaks(t, 4, func(s *scene, cfg fabric.Config) {
		a, b, c := s.station("a", cfg), s.station("b", cfg), s.station("c", cfg)
		a.tell(b, "hello")
		a.post(fabric.Op{Kind: fabric.Recv, Endpoint: a.Endpoint, Buf: make([]byte, 8)})
		s.ResetAfter(a.host, b.host, 1)
		_, err := a.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Addr: b.address(), Buf: []byte("cut")})
		if !errors.Is(err, fabric.ErrReset) || errors.Is(err, fabric.ErrNotExecuted) {
			s.Fatalf("got %v, want a reset with an unknown outcome", err)
		}
		a.retell(b, "again")
		check(c.Send(s.ctx, a.address(), nil))
		if done := s.collect(a.queue, 1)[0]; done.Err != nil || done.Addr != c.address() {
			s.Fatalf("the receive from anyone ended with %+v", done)
		}
	})
}

// An endpoint on a wildcard must publish an address that another host can dial.
func TestEndpointOnAWildcardIsReachable(t *testing.T) {
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		client, server := s.station("client", cfg), s.station("server", cfg)
		for _, c := range []struct {
			bind, advertise string
			want            netip.Addr
		}{
			{":0", "", server.host.IPv4()},
			{"0.0.0.0:0", "", server.host.IPv4()},
			{"[::]:0", "", server.host.IPv4()},
			{":0", "server", server.host.IPv4()},
			{":0", server.host.IPv6().String(), server.host.IPv6()},
		} {
			ep := must(server.fabric.Endpoint(s.ctx, c.bind, fabric.EndpointOptions{Advertise: c.advertise}))
			if got := ep.Addr().AddrPort().Addr(); got != c.want {
				s.Fatalf("%+v: advertised %v", c, got)
			}
			check(client.Send(s.ctx, ep.Addr(), nil))
			check(must(ep.Do(s.ctx, fabric.Op{Kind: fabric.Recv})).Conn.Send(s.ctx, nil))
			if from := must(client.Do(s.ctx, fabric.Op{Kind: fabric.Recv})).Addr; from != ep.Addr() {
				s.Fatalf("%+v: the reply of %v came from %v", c, ep.Addr(), from)
			}
		}
	})
}

// The peer cannot be dialled back. The server uses the inbound connection, and once that is
// gone its operations fail promptly.
func TestEndpointThatCannotBeDialledBack(t *testing.T) {
	stageBreaks(t, 4, func(s *scene, cfg fabric.Config) {
		client, server := s.station("client", cfg), s.station("server", cfg)
		client.host.DropConnects()
		memory := make([]byte, 100)
		key := must(client.fabric.Register(memory, fabric.RegionOptions{Access: allRights})).Key()
		for round := range 2 {
			back := client.retell(server, "request")
			if cfg.Plain && round > 0 { // libfabric confirms no send
				wantErr(s, "the send after a loss", back.Send(s.ctx, nil), fabric.ErrLost)
			}
			check(back.Send(s.ctx, []byte("reply")))
			client.hear(server, "reply")
			want, got := noise(100-round), make([]byte, 100-round)
			check(back.Write(s.ctx, key, uint64(round), want))
			check(back.Read(s.ctx, key, uint64(round), got))
			if !bytes.Equal(got, want) || !bytes.Equal(memory[round:], want) {
				s.Fatal("the client's memory does not hold what was written")
			}
			s.Reset(client.host, server.host)
			s.within(moment, "a write with the link cut", func() {
				wantErr(s, "write", back.Write(s.ctx, key, 0, want), fabric.ErrReset)
			})
			s.sleep(moment)
		}

		// A send by address asks for a dial, which can only time out.
		client.retell(server, "request")
		server.retell(client, "reply")
		s.Reset(client.host, server.host)
		s.sleep(moment)
		server.wantLoss(client)
		s.within(peerTimeout+moment, "a send by address", func() {
			wantErr(s, "send", server.Send(s.ctx, client.address(), nil), fabric.ErrNotExecuted)
		})

		// The client's own dial gets through while the server's hangs.
		server.post(fabric.Op{Kind: fabric.Send, Endpoint: server.Endpoint, Addr: client.address(), Buf: []byte("waiting")})
		s.sleep(time.Second)
		s.within(moment, "a dial that meets a hanging one", func() {
			client.retell(server, "request")
			client.hear(server, "waiting")
		})
	})
}

// A peer restarts on the same address, with no FIN. Old operations fail once as restarted,
// none is replayed, and new ones succeed. No process id takes part.
func TestEndpointPeerRestarts(t *testing.T) {
	for _, dialer := range []string{"survivor", "victim"} {
		for _, speaker := range []string{"survivor", "victim", "both", "nobody"} {
			t.Run(fmt.Sprintf("%s dialled/%s speaks", dialer, speaker), func(t *testing.T) {
				stageProtocols(t, 4, func(s *scene, cfg fabric.Config) { restartPeer(s, cfg, dialer, speaker) })
			})
		}
	}
}

func restartPeer(s *scene, cfg fabric.Config, dialer, speaker string) {
	a, b := s.station("survivor", cfg), s.station("victim", cfg)
	if s.seed&2 != 0 { // the order of the addresses decides a crossing
		a, b = b, a
	}
	if dialer == "victim" {
		b.tell(a, "hello")
	}
	a.tell(b, "hello")
	old := must(a.Peer(b.address()))
	key := must(b.fabric.Register(make([]byte, 8), fabric.RegionOptions{Access: allRights})).Key()

	b.host.Pause()
	inFlight := []fabric.Op{
		{Kind: fabric.Send, Flags: fabric.Delivered, Conn: old, Buf: []byte("old")},
		{Kind: fabric.Send, Flags: fabric.Delivered, Endpoint: a.Endpoint, Addr: b.address(), Buf: []byte("old")},
		{Kind: fabric.Write, Conn: old, Key: key, Buf: []byte("old")},
		{Kind: fabric.Recv, Conn: old, Buf: make([]byte, 8)},
	}
	a.post(inFlight...)
	s.sleep(moment)
	b.reboot()

	if speaker == "survivor" || speaker == "both" {
		inFlight = append(inFlight, inFlight[0])
		a.post(inFlight[0])
	}
	if speaker == "victim" || speaker == "both" {
		b.tell(a, "new")
	}
	s.within(peerTimeout+moment, "failing the old operations", func() {
		for _, done := range s.collect(a.queue, len(inFlight)) {
			// With libfabric's protocol a reset is reported at once, before its cause is known.
			if !cfg.Plain || speaker == "victim" || !errors.Is(done.Err, fabric.ErrReset) {
				wantErr(s, "an old "+done.Kind.String(), done.Err, fabric.ErrRestarted)
			}
		}
	})

	a.wantLoss(b) // the victim never confirmed the greeting
	a.tell(b, "new")
	if b.tell(a, "newer") == old {
		s.Fatal("the new incarnation has the old one's Conn")
	}
	wantErr(s, "a send to the old incarnation", old.Send(s.ctx, nil), fabric.ErrRestarted)
	if event := s.collect(a.events, 1)[0]; event.Kind != fabric.Closed || event.Conn != old || !errors.Is(event.Err, fabric.ErrRestarted) {
		s.Fatalf("the event is %+v", event)
	}
	b.hearNothing()
	s.wantQuiet(a.queue, a.events, b.events)
}

func TestEndpointSendsToItself(t *testing.T) {
	stageProtocols(t, 4, func(s *scene, cfg fabric.Config) {
		a := s.station("a", cfg)
		for range 3 {
			a.retell(a, "note")
			s.sleep(2 * peerTimeout)
			a.tell(a, "later")
			s.Reset(a.host, a.host)
			s.sleep(moment)
		}
		a.retell(a, "last")
		a.hearNothing()
	})
}

// The NIC lets go before the endpoint has found out why the connection ended.
func TestARestartFailsTheNICsTransfersAsRestarted(t *testing.T) {
	stage(t, 4, func(s *scene) {
		s.stationNIC = roce
		cfg := inChunks
		cfg.NoResume = true // otherwise they fail as reset, with their queue pair
		a, b := s.station("survivor", cfg), s.station("victim", cfg)
		a.tell(b, "hello")
		key := must(b.fabric.Register(make([]byte, siegeSize), fabric.RegionOptions{Access: allRights})).Key()
		buf := noise(siegeSize)
		must(a.fabric.Register(buf, fabric.RegionOptions{}))
		a.post(fabric.Op{Kind: fabric.Write, Conn: must(a.Peer(b.address())), Key: key, Buf: buf})
		for a.fabric.Stats().DirectBytes == 0 {
			s.sleep(10 * time.Microsecond)
		}
		b.host.Crash()()
		b.start()
		err := s.collect(a.queue, 1)[0].Err
		wantErr(s, "the write", err, fabric.ErrRestarted)
		if errors.Is(err, fabric.ErrNotExecuted) {
			s.Fatalf("a write that had begun ended with %v", err)
		}
	})
}

func TestEndpointLetsALibfabricPeerUseRendezvous(t *testing.T) {
	const rts, cts, index = 5, 6, 9
	stage(t, 2, func(s *scene) {
		st := s.station("go", fabric.Config{})
		socket := must(s.AddHost("c", sim.HostConfig{}).Dial(s.ctx, addrOf(st.host)))
		defer socket.Close()
		ask := func(question []byte, n int) []byte {
			check(socket.Write(s.ctx, question))
			answer := make([]byte, n)
			for at := 0; at < n; {
				at += must(socket.Read(s.ctx, answer[at:]))
			}
			return answer
		}
		request := [40]byte{0: 3, 3: 8, 24: 1} // version, length of the private data, byte order
		copy(request[32:], []byte{1, 0, port >> 8, port & 0xFF, 0, 0, 0, 1})
		if answer := ask(request[:], len(request)); answer[1] != 1 || answer[32] != 0x81 {
			s.Fatalf("%x is not an accept that allows rendezvous", answer)
		}
		st.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Endpoint: st.Endpoint, Tag: 1, Buf: make([]byte, 8)})
		offer := [32]byte{0: 3, 1: rts, 4: index, 6: 32, 8: 32, 16: 1, 24: 8} // of 8 bytes with the tag 1
		if answer := ask(offer[:], 16); answer[1] != cts || answer[4] != index {
			s.Fatalf("%x is not the CTS", answer)
		}
	})
}
