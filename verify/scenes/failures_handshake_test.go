package scenes

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// greeting returns the first bytes that n sends when it dials.
func greeting(s *scene, n *node) []byte {
	recorder := s.AddHost("recorder", sim.HostConfig{})
	listener := must(recorder.Listen(port))
	defer listener.Close()
	_, err := n.Fabric.Dial(s.ctx, addrOf(recorder).String(), fabric.DialOptions{Data: []byte("hi"), Timeout: moment})
	wantErr(s, "a dial that nobody answers", err, fabric.ErrTimeout)
	conn := must(listener.Accept(s.ctx))
	defer conn.Close()
	data, _ := readAll(s.ctx, conn)
	if len(data) == 0 {
		s.Fatal("the dialer sent nothing")
	}
	return data
}

func wantNoRequest(s *scene, n *node) {
	s.Helper()
	ctx, cancel := s.WithTimeout(s.ctx, moment)
	defer cancel()
	_, err := n.listener.Next(ctx)
	wantErr(s, "a wait for a request", err, fabric.ErrTimeout)
}

// A stranger connects and leaves.
func TestStrangersLeave(t *testing.T) {
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		s.bystander(server)
		hello := greeting(s, client)
		for n := range hello {
			for _, leave := range []func(*sim.Socket){(*sim.Socket).Close, (*sim.Socket).Abort} {
				stranger := must(client.Host.Dial(s.ctx, addrOf(server.Host)))
				check(stranger.Write(s.ctx, hello[:n]))
				leave(stranger)
			}
			if n%10 == 0 {
				s.serves(client, server)
			}
		}
		wantNoRequest(s, server)
		spoke := uint64(2 * (len(hello) - 1)) // the first two were health checks
		if stats := server.Stats(); stats.RefusedHandshakes != spoke || stats.PendingHandshakes != 0 {
			s.Fatalf("after %d strangers: %+v", 2*len(hello), stats)
		}
	})
}

// A stranger connects and stays.
func TestStrangersStay(t *testing.T) {
	const maxPending = 16
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		server.relisten(fabric.ListenOptions{MaxPending: maxPending})
		s.bystander(server)
		before := server.Descriptors()
		var strangers []*sim.Task
		for i := range 101 {
			stranger := must(client.Host.Dial(s.ctx, addrOf(server.Host)))
			if i == 100 {
				check(stranger.Write(s.ctx, []byte("GET / HTTP/1.1\r\nHost: server\r\nAccept: */*\r\n\r\n")))
			}
			strangers = append(strangers, s.Go("stranger", func() {
				defer stranger.Close()
				s.within(peerTimeout+moment, "dropping a stranger", func() { _, _ = readAll(s.ctx, stranger) })
			}))
			if pending := server.Stats().PendingHandshakes; pending > maxPending {
				s.Fatalf("%d handshakes are pending", pending)
			}
		}
		s.serves(client, server)
		for _, stranger := range strangers {
			check(stranger.Wait(s.ctx))
		}
		wantNoRequest(s, server)
		if held := server.Descriptors() - before; held != 1 {
			s.Fatalf("one connection holds %d descriptors", held)
		}
	})
}

// Descriptors run out.
func TestDescriptorsRunOut(t *testing.T) {
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		s.bystander(server)
		server.SetDescriptors(server.Descriptors() + 2)
		_, spare := s.connect(client, server)
		near, far := s.connect(client, server)

		accepts := s.World.Stats().Calls["accept"]
		last := s.Go("last", func() {
			near, far := s.connect(client, server)
			s.exchange(near.Conn, far.Conn)
		})
		s.sleep(3 * time.Second)
		s.exchange(near.Conn, far.Conn)
		accepts = s.World.Stats().Calls["accept"] - accepts
		if s.done(last) || server.Stats().AcceptErrors == 0 || accepts > 500 {
			s.Fatalf("with no descriptor: connected %t, %d accepts, %+v", s.done(last), accepts, server.Stats())
		}
		check(spare.Close())
		s.within(2*time.Second, "the last connect", func() { check(last.Wait(s.ctx)) })
	})
}

// The server dies between request and reply.
func TestServerDiesBeforeItsReply(t *testing.T) {
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		s.bystander(client)
		var heal func()
		s.Go("killer", func() {
			must(server.listener.Next(s.ctx))
			heal = s.Partition(client.Host, server.Host)
			server.die((*sim.Host).PowerOff)()
		})
		s.within(peerTimeout+moment, "the dial", func() {
			_, err := client.dial(server, nil)
			wantErr(s, "dial", err, fabric.ErrTimeout)
		})
		heal()
		s.serves(client, server)
	})
}

// The first three attempts of a dial are reset.
func TestDialOutlastsThreeResets(t *testing.T) {
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		for _, n := range []int{0, 1, 20} {
			s.ResetAfter(client.Host, server.Host, n)
		}
		near, far := s.connect(client, server)
		s.exchange(near.Conn, far.Conn)
		wantNoRequest(s, server)
		if c, v := client.Stats(), server.Stats(); c.DialRetries != 3 || c.Conns != 1 || v.Conns != 1 {
			s.Fatalf("client %+v, server %+v", c, v)
		}
	})
}

// Every attempt of a dial is reset.
func TestDialGivesUpAfterSpacedAttempts(t *testing.T) {
	const resets = 100
	stage(t, 8, func(s *scene) {
		server, client := s.node("server", fabric.Config{}), s.node("client", fabric.Config{})
		s.bystander(server)
		for range resets {
			s.ResetAfter(client.Host, server.Host, 0)
		}
		var attempts []time.Duration
		s.onEvent = func(e sim.Event) {
			if e.Call == "connect" {
				attempts = append(attempts, e.Time)
			}
		}
		s.within(peerTimeout, "the dial", func() {
			_, err := client.Fabric.Dial(s.ctx, addrOf(server.Host).String(), fabric.DialOptions{})
			if !errors.Is(err, fabric.ErrReset) || errors.Is(err, context.DeadlineExceeded) {
				s.Fatalf("got %v, want a reset", err)
			}
		})
		wantNoRequest(s, server)
		if len(attempts) != 6 {
			s.Fatalf("%d attempts, want 6", len(attempts))
		}
		for i, at := range attempts[1:] {
			wantBetween(s, "the pause between attempts", at-attempts[i], 5*time.Millisecond<<i, peerTimeout)
		}
	})
}
