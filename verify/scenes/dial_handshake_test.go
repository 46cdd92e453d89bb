package scenes

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A proxy passes on so many messages and no more, which must be enough for Dial to return.
func TestRoundTripsOfADial(t *testing.T) {
	secret, data := []byte("sesame"), []byte("hi")
	for name, c := range map[string]struct {
		secret, data []byte
		roundTrips   int
	}{
		"no secret":                  {nil, data, 1},
		"a secret":                   {secret, nil, 2},
		"a secret, and private data": {secret, data, 3},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				k, proxy := s.seekerWith(way{}, c.secret), s.service("proxy", way{}, fabric.Config{})
				k.pointAt(proxy.Host)
				proxy.relay(s.service("server", way{}, fabric.Config{Secret: c.secret}), 2*c.roundTrips)
				s.within(moment, "the dial", func() { must(k.dial(s.ctx, fabric.DialOptions{Data: c.data})).Abort() })
			})
		})
	}
}

// An impostor replays a real listener's challenge, and then reflects what the dialer has signed.
func TestPrivateDataGoesOnlyToAListenerWithTheSecret(t *testing.T) {
	stage(t, 2, func(s *scene) {
		secret, data := []byte("sesame"), []byte("tenant-token")
		k, impostor := s.seekerWith(way{}, secret), s.service("impostor", way{}, fabric.Config{})
		server := s.service("server", way{}, fabric.Config{Secret: secret})
		var heard []byte
		impostor.impostor(func(conn *sim.Socket) {
			request, other := s.readHandshakeMessage(conn), must(impostor.Host.Dial(s.ctx, addrOf(server.Host)))
			defer other.Close()
			check(other.Write(s.ctx, request))
			check(conn.Write(s.ctx, s.readHandshakeMessage(other)))
			proof := s.readHandshakeMessage(conn)
			confirm := bytes.Replace(proof, []byte("GOFABREQ"), []byte("GOFABRSP"), 1)
			confirm[1] = 0x86
			check(conn.Write(s.ctx, confirm))
			rest, _ := readAll(s.ctx, conn)
			heard = append(append(request, proof...), rest...)
		})
		k.pointAt(impostor.Host)
		_, err := k.dial(s.ctx, fabric.DialOptions{Data: data})
		wantErr(s, "the dial", err, fabric.ErrAuth)
		s.sleep(moment)
		if len(heard) == 0 || bytes.Contains(heard, data) {
			s.Fatalf("the impostor has heard %q", heard)
		}
	})
}

// The server's program takes no more requests, and others keep dialling.
func TestAConnectionIsResumedAtAFullListener(t *testing.T) {
	const maxPending, dials = 2, 100
	stage(t, 4, func(s *scene) {
		server, client, crowd := s.node("server", fabric.Config{}), s.node("client", fabric.Config{}), s.node("crowd", fabric.Config{})
		server.relisten(fabric.ListenOptions{MaxPending: maxPending})
		near, far := s.connect(client, server)
		var dialing []*sim.Task
		for range dials {
			dialing = append(dialing, s.Go("dial", func() {
				_, err := crowd.dial(server, nil)
				wantErr(s, "a dial that nobody answers", err, fabric.ErrTimeout)
			}))
		}
		s.sleep(moment)
		s.Reset(client.Host, server.Host)
		s.within(peerTimeout/5, "an exchange after the reset", func() { s.exchange(near.Conn, far.Conn) })
		for _, task := range dialing {
			check(task.Wait(s.ctx))
		}
	})
}

// A listener waits for an accepted dialer whose connection has broken. It must not wait for one that has given up.
func TestAnAcceptDoesNotWaitForADialerThatHasGivenUp(t *testing.T) {
	withdrawn := 0
	stage(t, 100, func(s *scene) {
		s.SetFaults(sim.Rates{sim.ShortRead: 0.2, sim.Fragment: 0.2}) // a dialer whose socket is full cannot say that it gives up
		cfg := fabric.Config{Secret: []byte("a secret of sixteen bytes or more")}
		client, server := s.node("client", cfg), s.node("server", cfg)
		ctx, cancel := s.WithCancel(s.ctx)
		var dialErr error
		dialing := s.Go("dial", func() {
			dialErr = errOf(client.Fabric.Dial(ctx, fmt.Sprint(server.Host, ":", port), fabric.DialOptions{}))
		})
		request := must(server.listener.Next(s.ctx))
		canceling := s.Go("cancel", func() { s.sleep(time.Duration(s.seed) * time.Microsecond); cancel() })
		s.within(moment, "the accept", func() { _, _ = request.Accept(s.ctx, fabric.AcceptOptions{}) }) // it may be in time
		check(canceling.Wait(s.ctx))
		check(dialing.Wait(s.ctx))
		if dialErr != nil {
			withdrawn++
		}
	})
	if withdrawn < 50 {
		t.Fatalf("only %d dials have given up", withdrawn)
	}
}
