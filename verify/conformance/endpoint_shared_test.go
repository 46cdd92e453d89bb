//go:build linux

package conformance

import (
	"bytes"
	"testing"

	"github.com/fabric/fabric"
)

// A sharer is a server whose connections all receive through one endpoint.
type sharer struct {
	station
	config   fabric.Config
	listener *fabric.Listener
}

func newSharer(t *testing.T, cfg fabric.Config) sharer {
	s := sharer{station: station{t: t, ctx: testContext(t), fabric: open(t, cfg)}, config: cfg}
	s.Endpoint, s.queue = must(s.fabric.SharedEndpoint()), must(s.fabric.NewQueue(fabric.QueueOptions{}))
	s.listener = listen(t, s.fabric, fabric.ListenOptions{})
	return s
}

// admit connects a new client through addr, which leads to s's listener.
func (s sharer) admit(addr string) (near, far *fabric.Conn) {
	client := open(s.t, s.config)
	dialed := start(func() (err error) {
		near, err = dial(s.ctx, client, addr, fabric.DialOptions{})
		return err
	})
	far = must(must(s.listener.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{Shared: s.Endpoint}))
	check(s.t, <-dialed)
	return near, far
}

func TestSharedContextOutlastsAStalledSender(t *testing.T) {
	const long, passed = 1 << 20, 100_000
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		cfg.PeerTimeout = patience
		s := newSharer(t, cfg)
		r := newRelay(t, s.listener.Addr().String())
		slowNear, slowFar := s.admit(r.addr())
		r.up.allow(passed)
		want, got := pattern(1, long), make([]byte, long)
		s.post(fabric.Op{Kind: fabric.Recv, Buf: got})
		sent := start(func() error { return slowNear.Send(s.ctx, want) })
		eventually(t, "the long message has begun", func() bool { return s.fabric.Stats().BytesReceived > passed/2 })

		for range 5 {
			near, far := s.admit(s.listener.Addr().String())
			check(t, near.Send(s.ctx, []byte("brisk")))
			if s.hear(far.RemoteAddr(), "brisk") != far {
				t.Fatal("the message names another connection")
			}
			s.post(fabric.Op{Kind: fabric.Send, Conn: far})
			must(near.Recv(s.ctx, nil))
			if done := s.collect(s.queue, 1)[0]; done.Err != nil || done.Conn != far {
				t.Fatalf("the reply ended with %+v", done)
			}
		}

		r.resume()
		if done := s.collect(s.queue, 1)[0]; done.Err != nil || done.Conn != slowFar || !bytes.Equal(got, want) {
			t.Fatalf("the stalled message ended with %+v", done)
		}
		check(t, <-sent)
	})
}

func TestSharedContextOutlivesItsConnections(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		s := newSharer(t, cfg)
		goneNear, goneFar := s.admit(s.listener.Addr().String())
		near, far := s.admit(s.listener.Addr().String())
		s.post(fabric.Op{Kind: fabric.Recv}, fabric.Op{Kind: fabric.Recv, Conn: goneFar})
		check(t, goneNear.Close())
		if done := s.collect(s.queue, 1)[0]; done.Err == nil || done.Conn != goneFar {
			t.Fatalf("the loss ended %+v", done)
		}
		check(t, near.Send(s.ctx, nil))
		if done := s.collect(s.queue, 1)[0]; done.Err != nil || done.Conn != far {
			t.Fatalf("the receive from anyone ended with %+v", done)
		}

		wantErr(t, s.Send(s.ctx, s.listener.Addr(), nil), fabric.ErrInvalid)
		check(t, s.Close())
		wantErr(t, far.Send(s.ctx, nil), fabric.ErrClosed)
	})
}

func TestSharedContextOfADialer(t *testing.T) {
	s, l := newStation(t, fabric.Config{}), listen(t, open(t, fabric.Config{}), fabric.ListenOptions{})
	accepted := acceptNext(t, l, fabric.AcceptOptions{})
	conn := must(dial(s.ctx, s.fabric, l.Addr().String(), fabric.DialOptions{Shared: s.Endpoint}))
	check(t, accepted().Send(s.ctx, []byte("hello")))
	if s.hear(l.Addr(), "hello") != conn {
		t.Fatal("the message names another connection")
	}
	for _, unfit := range []station{newStation(t, fabric.Config{}), stationAt(t, fabric.Config{}, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true})} {
		_, err := dial(s.ctx, s.fabric, l.Addr().String(), fabric.DialOptions{Shared: unfit.Endpoint})
		wantErr(t, err, fabric.ErrInvalid)
	}
}
