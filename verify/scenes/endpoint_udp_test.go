package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	// An undisturbed handshake is request, cookie, request, challenge, proof and answer.
	handshakeDatagrams = 6
	stepOffset         = 8 // of the step in a datagram
	unwelcome          = "unwelcome"
)

// The device is named because the relay hides the dialer's address.
var udpConfigs = map[string]fabric.Config{
	"open":   {},
	"secret": {Secret: []byte("s")},
	"verbs":  {Secret: []byte("s"), RDMA: fabric.RDMAConfig{Device: "sim0"}},
}

// datagramsWith adds the round in which a secret lets the private data go, and the offer of a queue pair.
func datagramsWith(cfg fabric.Config) int {
	n := handshakeDatagrams
	if cfg.Secret != nil {
		n += 2
	}
	if cfg.RDMA.Device != "" {
		n += 2
	}
	return n
}

// A udpScene is a dialer and a listener with a relay between them. The relay is on the
// listener's host, so the TCP link that an accept offers goes past it.
type udpScene struct {
	*scene
	client, server *node
	relay          *fabric.Endpoint
	dialer         fabric.Addr // the last one that the relay has heard
	seen           []relayed
	copies         func(nth int) int // how often the relay passes a datagram on

	requests int
	accepted []*fabric.Conn
}

type relayed struct {
	payload    []byte
	fromDialer bool
}

func (s *scene) overUDP(cfg fabric.Config) *udpScene {
	var nic sim.NICConfig
	if cfg.RDMA.Device != "" {
		nic = roce
	}
	u := &udpScene{scene: s, client: s.nodeWith("client", cfg, nic, ""), server: s.nodeWith("server", cfg, nic, ""), copies: func(int) int { return 1 }}
	u.server.relisten(fabric.ListenOptions{UDP: true})
	f := must(fabric.Open(fabric.Config{Host: u.server.Host}))
	s.atEnd(func() { check(f.Close()) })
	u.relay = must(f.Endpoint(s.ctx, ":0", fabric.EndpointOptions{Datagram: true}))
	s.Go("relay", u.runRelay)
	s.Go("serve", u.serve)
	return u
}

func (u *udpScene) runRelay() {
	for buf := make([]byte, fabric.MaxDatagram); ; {
		n, from, err := u.relay.Recv(u.ctx, buf)
		if errors.Is(err, fabric.ErrClosed) {
			return
		}
		check(err)
		d := relayed{bytes.Clone(buf[:n]), from.AddrPort().Addr() == u.client.IPv4()}
		if d.fromDialer {
			u.dialer = from
		}
		u.seen = append(u.seen, d)
		for range u.copies(len(u.seen) - 1) {
			u.pass(d)
		}
	}
}

func (u *udpScene) pass(d relayed) {
	to := u.dialer
	if d.fromDialer {
		to = fabric.AddrFrom(addrOf(u.server.Host))
	}
	check(u.relay.Send(u.ctx, to, d.payload))
}

func (u *udpScene) serve() {
	for {
		r, err := u.server.listener.Next(u.ctx)
		if err != nil {
			return
		}
		u.requests++
		if string(r.Data()) == unwelcome {
			check(r.Reject([]byte("go away")))
		} else if conn, err := r.Accept(u.ctx, fabric.AcceptOptions{Data: []byte("welcome")}); err == nil {
			u.accepted = append(u.accepted, conn)
		}
	}
}

func (u *udpScene) dial(data string) (*fabric.Conn, error) {
	opts := fabric.DialOptions{UDP: true, Data: []byte(data), Timeout: 5 * time.Minute}
	return u.client.Fabric.Dial(u.ctx, u.relay.Addr().String(), opts)
}

// connects makes one connection, whose first message leaves before the accept has returned.
func (u *udpScene) connects() (near, far *fabric.Conn) {
	u.Helper()
	before := len(u.accepted)
	near = must(u.dial("hello"))
	check(near.Send(u.ctx, []byte("first")))
	u.sleep(moment)
	if len(u.accepted) != before+1 {
		u.Fatalf("one dial made %d connections", len(u.accepted)-before)
	}
	far = u.accepted[before]
	buf := make([]byte, 8)
	if got := fmt.Sprintf("%s %s %s", far.Info().Data, near.Info().Data, buf[:must(far.Recv(u.ctx, buf))]); got != "hello welcome first" {
		u.Fatalf("the private data and the first message are %q", got)
	}
	u.exchange(near, far)
	if u.client.config.RDMA.Device != "" {
		u.wantVerbs(&end{Conn: near}, &end{Conn: far})
	}
	return near, far
}

func (u *udpScene) isRejected() {
	u.Helper()
	_, err := u.dial(unwelcome)
	wantErr(u, "dial", err, fabric.ErrRejected)
	if e, _ := errors.AsType[*fabric.Error](err); string(e.Data) != "go away" {
		u.Fatalf("the reject carried %q", e.Data)
	}
}

// wantTotals checks the listener's books once every timer has run out.
func (u *udpScene) wantTotals(requests int, conns int64) {
	u.Helper()
	u.sleep(3 * peerTimeout)
	c, s := u.client.Stats(), u.server.Stats()
	if u.requests != requests || c.Conns != conns || s.Conns != conns || s.PendingHandshakes != 0 {
		u.Fatalf("%d requests, want %d with %d connections; client %+v, server %+v", u.requests, requests, conns, c, s)
	}
}

// eachDatagram runs a handshake of each outcome for each of its datagrams, which alone
// is passed on the given number of times.
func eachDatagram(t *testing.T, copies int) {
	for name, cfg := range udpConfigs {
		for victim := range datagramsWith(cfg) {
			disturb := func(s *scene) *udpScene {
				u := s.overUDP(cfg)
				u.copies = func(nth int) int {
					if nth == victim {
						return copies
					}
					return 1
				}
				return u
			}
			t.Run(fmt.Sprint(name, "/accept/datagram", victim), func(t *testing.T) {
				stage(t, 4, func(s *scene) {
					u := disturb(s)
					u.connects()
					u.wantTotals(1, 1)
				})
			})
			t.Run(fmt.Sprint(name, "/reject/datagram", victim), func(t *testing.T) {
				stage(t, 4, func(s *scene) {
					u := disturb(s)
					u.isRejected()
					u.wantTotals(1, 0)
				})
			})
		}
	}
}

// The tests that disturb each datagram in turn rely on this count.
func TestUDPHandshakeLength(t *testing.T) {
	for name, cfg := range udpConfigs {
		play(t, 0, func(s *scene) {
			u := s.overUDP(cfg)
			u.connects()
			u.wantTotals(1, 1)
			if len(u.seen) != datagramsWith(cfg) {
				s.Fatalf("%s: %d datagrams", name, len(u.seen))
			}
		})
	}
}

// A handshake message is lost, the last one too. There is one request and one outcome. A lost
// reject is repeated by a listener whose request has already ended.
func TestUDPHandshakeLosesEachDatagram(t *testing.T) { eachDatagram(t, 0) }

// The very last message goes over the offered link, and its SYN is lost.
func TestUDPHandshakeLosesItsLink(t *testing.T) {
	stage(t, 4, func(s *scene) {
		u := s.overUDP(fabric.Config{})
		heal := u.server.DropConnects()
		s.Go("heal", func() { s.sleep(2 * time.Second); heal() })
		u.connects()
		u.wantTotals(1, 1)
	})
}

// A control datagram arrives twice. There is one request and one outcome.
func TestUDPHandshakeRepeatsEachDatagram(t *testing.T) { eachDatagram(t, 2) }

// Copies come after a close, both during a new connect and after it, while the listener
// remembers the old attempt and when it has forgotten.
func TestUDPHandshakeIgnoresLateCopies(t *testing.T) {
	for _, delay := range []time.Duration{0, peerTimeout - time.Second, peerTimeout + time.Second, 3 * peerTimeout} {
		t.Run(delay.String(), func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				u := s.overUDP(fabric.Config{})
				u.isRejected()
				near, far := u.connects()
				check(errors.Join(near.Close(), far.Close()))
				stale := slices.Clone(u.seen)
				s.sleep(delay)

				next := 0
				u.copies = func(int) int {
					if next < 2*len(stale) { // each copy may draw an answer, and that another copy
						u.pass(stale[next%len(stale)])
						next++
					}
					return 1
				}
				near, far = u.connects()
				for _, d := range stale {
					u.pass(d)
				}
				u.wantTotals(3, 1)
				s.exchange(near, far)
			})
		})
	}
}

func TestUDPHandshakeOnABadNetwork(t *testing.T) {
	stage(t, 32, func(s *scene) {
		u := s.overUDP(fabric.Config{Secret: []byte("s"), PeerTimeout: 2 * peerTimeout})
		s.SetFaults(sim.Rates{sim.Loss: 0.15, sim.Duplicate: 0.3, sim.Reorder: 0.3})
		u.isRejected()
		near := must(u.dial("hello"))
		s.SetFaults(nil)
		u.wantTotals(2, 1)
		s.exchange(near, u.accepted[0])
	})
}

// Sequence numbers wrap. The step has eight bits, so it must count messages, and neither their
// repeats nor the handshakes that went before.
func TestUDPStepNeverWraps(t *testing.T) {
	const many = 300
	play(t, 0, func(s *scene) {
		u := s.overUDP(fabric.Config{})
		u.copies = func(nth int) int { return min(nth/many, 1) }
		for range many {
			near, far := u.connects()
			check(errors.Join(near.Close(), far.Close()))
		}
		u.wantTotals(many, 0)
		for i, d := range u.seen {
			if step := d.payload[stepOffset]; step != 1 && step != 2 {
				s.Fatalf("datagram %d has the step %d", i, step)
			}
		}
	})
}

func TestUDPListenerKeepsNothingBeforeTheCookie(t *testing.T) {
	stage(t, 4, func(s *scene) {
		u := s.overUDP(fabric.Config{})
		s.Block(u.server.Host, u.client.Host)
		for range 20 {
			_, err := u.client.Fabric.Dial(s.ctx, u.relay.Addr().String(), fabric.DialOptions{UDP: true, Timeout: moment})
			wantErr(s, "a dial that hears nothing", err, fabric.ErrTimeout)
			if stats := u.server.Stats(); stats.PendingHandshakes != 0 {
				s.Fatalf("%+v", stats)
			}
		}
		u.wantTotals(0, 0)
		var sent, answered int
		for _, d := range u.seen {
			if d.fromDialer {
				sent += len(d.payload)
			} else {
				answered += len(d.payload)
			}
		}
		if answered == 0 || answered > sent {
			s.Fatalf("%d bytes from an unproven address drew %d", sent, answered)
		}
	})
}

func TestUDPDialBacksOffAndTimesOut(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, absent := s.node("client", fabric.Config{}), s.AddHost("absent", sim.HostConfig{})
		var arrivals []time.Duration
		s.onEvent = func(e sim.Event) {
			if e.Packet == "datagram" {
				arrivals = append(arrivals, e.Time)
			}
		}
		_, err := client.Fabric.Dial(s.ctx, addrOf(absent).String(), fabric.DialOptions{UDP: true})
		wantErr(s, "dial", err, fabric.ErrTimeout)
		wantBetween(s, "the dial", s.Now(), peerTimeout, peerTimeout+moment)
		if len(arrivals) < 10 {
			s.Fatalf("%d datagrams", len(arrivals))
		}
		wantBetween(s, "the first pause", arrivals[1]-arrivals[0], time.Millisecond, moment)
		wantBetween(s, "the ninth pause", arrivals[9]-arrivals[8], 4*moment, time.Second)
	})
}

func TestUDPDialWithNoRouteFailsAtOnce(t *testing.T) {
	stage(t, 1, func(s *scene) {
		client := s.nodeOn(s.AddHost("client", sim.HostConfig{NoIPv6: true}), fabric.Config{}, "")
		_, err := client.Fabric.Dial(s.ctx, "[fd00::9]:7471", fabric.DialOptions{UDP: true})
		wantErr(s, "dial", err, fabric.ErrUnreachable)
		wantBetween(s, "the dial", s.Now(), 0, moment)
	})
}
