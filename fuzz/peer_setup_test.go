package fuzz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A meeting is one way for two programs to find each other.
type meeting struct {
	dialect
	scheme   string
	reject   bool
	resumes  bool                    // the connection is reset before its first message
	endpoint *fabric.EndpointOptions // nil for a dial
}

var (
	withSecret = fabric.Config{Secret: []byte("open sesame")}
	asPlain    = fabric.Config{Plain: true, RDMA: fabric.RDMAConfig{MaxPlainMessage: maxForged}}
	reliable   = &fabric.EndpointOptions{}
	unreliable = &fabric.EndpointOptions{Datagram: true}

	meetings = []meeting{
		{dialect: dialect{name: "UDP", udp: true}},
		{dialect: dialect{name: "UDP, rejected", udp: true}, reject: true},
		{dialect: dialect{name: "UDP with a secret", udp: true, config: withSecret}},
		{dialect: dialect{name: "an offer of RoCE", nic: sim.RoCE}},
		{dialect: dialect{name: "an offer of RoCE with a secret", nic: sim.RoCE, config: withSecret}},
		{dialect: dialect{name: "an offer of InfiniBand after UDP", nic: sim.InfiniBand, udp: true}},
		{dialect: dialect{name: "rdma_cm", nic: sim.RoCE}, scheme: "rdma://"},
		{dialect: dialect{name: "rdma_cm on iWARP with a secret", nic: sim.IWARP, config: withSecret}, scheme: "rdma://"},
		{dialect: dialect{name: "plain rdma_cm", nic: sim.InfiniBand, config: asPlain}, scheme: "rdma://"},
		{dialect: dialect{name: "plain rdma_cm, rejected", nic: sim.RoCE, config: asPlain}, scheme: "rdma://", reject: true},
		{dialect: dialect{name: "endpoints"}, endpoint: reliable},
		{dialect: dialect{name: "lanes"}, endpoint: &fabric.EndpointOptions{Lanes: 2}},
		{dialect: dialect{name: "plain endpoints", config: asPlain}, endpoint: reliable},
		{dialect: dialect{name: "endpoints by rdma_cm", nic: sim.RoCE}, scheme: "rdma://", endpoint: reliable},
		{dialect: dialect{name: "datagrams on a NIC", nic: sim.RoCE}, scheme: "rdma://", endpoint: unreliable},
		{dialect: dialect{name: "TCP, resumed"}, resumes: true},
		{dialect: dialect{name: "TCP with a secret, resumed", config: withSecret}, resumes: true},
	}
)

// patience is short, because most forgeries end in a timeout.
const patience = time.Second

// A party is a program at a meeting.
type party struct {
	meeting
	*fabric.Fabric
	world    *sim.World
	host     *sim.Host
	listener *fabric.Listener
	ep       *fabric.Endpoint
}

func (m meeting) join(ctx context.Context, w *sim.World, host *sim.Host, seams fabric.Host) *party {
	cfg := m.config
	cfg.PeerTimeout, cfg.Spin = patience, -1
	p := &party{meeting: m, Fabric: open(seams, cfg), world: w, host: host}
	if m.endpoint != nil {
		p.ep = must(p.Endpoint(ctx, p.addr(), *m.endpoint))
		for _, lane := range p.ep.Lanes() {
			host.Go("echo", func() { p.echoAnyone(ctx, lane) })
		}
	} else {
		p.listener = must(p.Listen(ctx, p.addr(), fabric.ListenOptions{UDP: m.udp}))
		host.Go("serve", func() { p.serve(ctx) })
	}
	return p
}

func (p *party) addr() string { return fmt.Sprint(p.scheme, p.host.IPv4(), ":", servicePort) }

// believed checks the private data of a handshake that has succeeded. With a secret, it must
// be exactly what was sent.
func (p *party) believed(data, sent []byte) {
	ensure(len(data) <= fabric.MaxPrivateData, "%d bytes of private data", len(data))
	ensure(p.config.Secret == nil || bytes.Equal(data, sent), "the secret vouched for %q", data)
}

func (p *party) serve(ctx context.Context) {
	for {
		request, err := p.listener.Next(ctx)
		if err != nil {
			ensure(errors.Is(err, fabric.ErrClosed), "the listener ended: %v", err)
			return
		}
		p.believed(request.Data(), dialData)
		if p.reject {
			explained(request.Reject(answerData))
			continue
		}
		p.host.Go("answer", func() {
			conn, err := request.Accept(ctx, fabric.AcceptOptions{Data: answerData})
			explained(err)
			if err != nil {
				return
			}
			limited, cancel := p.world.WithTimeout(ctx, patience)
			defer cancel()
			buf := make([]byte, 64)
			n, err := conn.Recv(limited, buf)
			if err == nil {
				err = conn.Send(limited, buf[:n])
			}
			explained(err)
			explained(conn.Shutdown(limited))
		})
	}
}

func (p *party) echoAnyone(ctx context.Context, lane *fabric.Endpoint) {
	for buf := make([]byte, 64); ; {
		n, from, err := lane.Recv(ctx, buf)
		explained(err)
		if errors.Is(err, fabric.ErrClosed) {
			return
		}
		ensure(n <= len(buf), "received %d bytes", n)
		if string(buf[:n]) == "ping" {
			limited, cancel := p.world.WithTimeout(ctx, patience)
			explained(lane.Send(limited, from, []byte("pong")))
			cancel()
		}
	}
}

// visit makes one exchange with another party.
func (p *party) visit(ctx context.Context, other *party) error {
	ctx, cancel := p.world.WithTimeout(ctx, 2*patience)
	defer cancel()
	if p.ep != nil {
		lanes, before := other.ep.Lanes(), p.Stats().BytesReceived
		to := lanes[len(lanes)-1].Addr()
		defer p.ep.Remove(to)
		if err := p.ep.Send(ctx, to, []byte("ping")); err != nil {
			return err
		}
		check(p.world.Sleep(context.WithoutCancel(ctx), lull))
		if p.Stats().BytesReceived == before {
			return &fabric.Error{Op: "echo", Kind: fabric.ErrNoMessage}
		}
		return nil
	}
	start := p.world.Now()
	conn, err := p.Dial(ctx, other.addr(), fabric.DialOptions{Data: dialData, UDP: p.udp})
	ensure(p.world.Now()-start <= patience+lull, "the dial took %v", p.world.Now()-start)
	if failure := new(fabric.Error); p.reject && errors.Is(err, fabric.ErrRejected) && errors.As(err, &failure) {
		p.believed(failure.Data, answerData)
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	p.believed(conn.Info().Data, answerData)
	if p.resumes {
		check(p.world.Sleep(context.WithoutCancel(ctx), lull))
		p.world.Reset(p.host, other.host)
	}
	if err := conn.Send(ctx, []byte("ping")); err != nil {
		return err
	}
	_, err = conn.Recv(ctx, make([]byte, 8))
	return err
}

// explained checks that a failure is an *Error that has a cause.
func explained(err error) {
	failure := new(fabric.Error)
	ensure(err == nil || errors.As(err, &failure) && failure.Op != "" && (failure.Kind != nil || failure.Err != nil), "an error with no cause: %#v", err)
}

// forgeMeeting connects a forger and a victim, with either as the dialer, and returns what the
// forger sent. Afterwards the victim must have kept nothing, and must still work with an
// honest peer.
func forgeMeeting(t testing.TB, m meeting, calls bool, which int, forgery []byte) (sent [][]byte) {
	w := sim.New(sim.Config{Seed: fuzzingSeed, MaxLatency: 20 * time.Microsecond})
	add := func(name string) *sim.Host { return w.AddHost(name, sim.HostConfig{NIC: sim.NICConfig{Kind: m.nic}}) }
	bad := &forger{Host: add("forger"), forged: which, forgery: forgery}
	host, third := add("victim"), add("honest")
	err := w.Run(func(ctx context.Context) {
		victim := m.join(ctx, w, host, host)
		meet := func(other *party) error {
			if calls {
				return other.visit(ctx, victim)
			}
			return victim.visit(ctx, other)
		}
		peer := m.join(ctx, w, bad.Host, bad)
		err := meet(peer)
		if len(forgery) == 0 {
			check(err)
		} else {
			explained(err)
		}
		sent = bad.sent
		bad.Crash() // what its own library makes of the answers is beside the point
		check(w.Sleep(ctx, 3*patience))
		s := victim.Stats()
		ensure(s.Conns == 0 && s.PendingHandshakes == 0 && s.BufferedBytes == 0, "something is left: %+v", s)
		honest := m.join(ctx, w, third, third)
		check(meet(honest))
		check(honest.Close())
		closedOrLost(victim.Close())
	})
	if err != nil {
		t.Fatalf("%s: %v", m.name, err)
	}
	return sent
}

// FuzzSetUp replaces one message of a real peer, on each carrier and in each role. The
// world is always the same, so the seeds have the right cookies, tokens and queue pairs.
func FuzzSetUp(f *testing.F) {
	for i, m := range meetings {
		for _, calls := range []bool{true, false} {
			for which, message := range forgeMeeting(f, m, calls, 0, nil) {
				f.Add(uint8(i), calls, uint8(which), message)
			}
		}
	}
	f.Fuzz(func(t *testing.T, m uint8, calls bool, which uint8, forgery []byte) {
		forgeMeeting(t, meetings[int(m)%len(meetings)], calls, int(which), forgery)
	})
}
