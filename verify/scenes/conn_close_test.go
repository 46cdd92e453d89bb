package scenes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// The closing side has input that it has not read, which would make its kernel reset the
// connection. The peer's program receives only once the power has gone.
func TestSendThenCloseLosesNothing(t *testing.T) {
	const messages, size = 50, 3000
	for name, w := range map[string]way{"tcp": {}, "verbs": {nic: roce}, "rdma_cm": {roce, byCM}} {
		t.Run(name, func(t *testing.T) {
			stage(t, 10, func(s *scene) {
				p := s.anyPair(w, fabric.Config{})
				s.Go("chatter", func() {
					for p.far.Send(s.ctx, noise(size)) == nil {
						s.sleep(20 * time.Microsecond)
					}
				})
				for i := range messages {
					check(p.near.Send(s.ctx, noise(size+i)))
				}
				s.within(moment, "the Close", func() { check(p.near.Close()) })
				p.client.die((*sim.Host).PowerOff)
				s.sleep(moment)
				buf := make([]byte, 2*size)
				for i := range messages {
					if got := buf[:must(p.far.Recv(s.ctx, buf))]; !bytes.Equal(got, noise(size+i)) {
						s.Fatalf("message %d has %d other bytes", i, len(got))
					}
				}
				wantErr(s, "a receive after the last", errOf(p.far.Recv(s.ctx, buf)), fabric.ErrShutdown)
				p.server.Abort() // its chatter is lost
			})
		})
	}
}

func TestCloseWaitsOnlyForWhatIsOutstanding(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		busy, _ := s.connect(p.client, p.server)
		s.exchange(p.near.Conn, p.far.Conn)
		s.sleep(peerTimeout / 5) // a heartbeat confirms that
		defer s.Partition(p.client.Host, p.server.Host)()
		check(busy.Send(s.ctx, nil))
		s.within(moment, "the idle one's Close", func() { check(p.near.Close()) })
		s.within(peerTimeout, "the busy one's Close", func() { wantErr(s, "the Close", busy.Close(), fabric.ErrUnreachable) })
	})
}

func TestShutdownThatRunsOutOfTimeTellsOfItsLoss(t *testing.T) {
	type shutdowner interface{ Shutdown(context.Context) error }
	shutDown := func(s *scene, what shutdowner, lost bool) {
		ctx, cancel := s.WithTimeout(s.ctx, moment)
		defer cancel()
		err := what.Shutdown(ctx)
		wantErr(s, "the Shutdown", err, fabric.ErrTimeout)
		if errors.Is(err, fabric.ErrLost) != lost {
			s.Fatalf("the Shutdown has returned %v; want ErrLost to be %v", err, lost)
		}
	}
	for name, lost := range map[string]bool{"all confirmed": false, "one on its way": true} {
		t.Run("connection/"+name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				s.exchange(p.near.Conn, p.far.Conn)
				s.sleep(peerTimeout / 5) // a heartbeat confirms that
				defer s.Partition(p.client.Host, p.server.Host)()
				if lost {
					check(p.near.Send(s.ctx, nil))
				}
				shutDown(s, p.near.Conn, lost)
			})
		})
		t.Run("endpoint/"+name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
				a.tell(b, "hello")
				s.sleep(peerTimeout / 5)
				defer s.Partition(a.host, b.host)()
				if lost {
					check(a.Send(s.ctx, b.address(), nil))
				}
				shutDown(s, a.Endpoint, lost)
			})
		})
	}
}

func TestGoroutinesCloseAndAbort(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 4}, func(ctx context.Context, w *sim.World) {
		client, server := w.AddHost("client", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
		l := must(server.Fabric().Listen(ctx, ":1", fabric.ListenOptions{}))
		connect := func() (near, far *fabric.Conn) {
			accepted := make(chan *fabric.Conn)
			go func() { accepted <- must(must(l.Next(ctx)).Accept(ctx, fabric.AcceptOptions{})) }()
			return must(client.Fabric().Dial(ctx, "server:1", fabric.DialOptions{})), <-accepted
		}
		closed, closedPeer := connect()
		aborted, abortedPeer := connect()
		cutOff, _ := connect()

		time.AfterFunc(time.Second, w.Partition(client, server))
		start := time.Now()
		check(aborted.Send(ctx, nil))
		aborted.Abort()
		wantBetween(t, "the Abort", time.Since(start), 0, moment)
		check(closed.Send(ctx, nil))
		check(closed.Close())
		wantBetween(t, "the Close", time.Since(start), time.Second, peerTimeout/2)
		must(closedPeer.Recv(ctx, nil))
		wantErr(t, "a receive after a Close", errOf(closedPeer.Recv(ctx, nil)), fabric.ErrShutdown)
		<-abortedPeer.Done()
		wantErr(t, "the end after an Abort", abortedPeer.Info().Err, fabric.ErrReset)

		w.Partition(client, server)
		check(cutOff.Send(ctx, nil))
		wantErr(t, "a Close that cannot deliver", cutOff.Close(), fabric.ErrUnreachable)
	})
}

// As net/http does, they close under a mutex that others want. The host's exit then delivers.
func TestGoroutinesCloseStreamsUnderAMutex(t *testing.T) {
	const streams = 4
	sim.Run(t, sim.Config{Seeds: 4, Unrepeatable: true}, func(ctx context.Context, w *sim.World) {
		data := noise(100_000)
		l := must(w.AddHost("server", sim.HostConfig{Fabric: smallWindow}).Fabric().ListenStream(ctx, ":1", fabric.ListenOptions{}))
		w.Start("client", sim.HostConfig{}, func(ctx context.Context, f *fabric.Fabric) error {
			var mu sync.Mutex
			var closers sync.WaitGroup
			var all [streams]net.Conn
			for i := range all {
				all[i] = must(f.DialStream(ctx, "server:1", fabric.DialOptions{}))
				must(all[i].Write(data))
			}
			for _, stream := range all {
				closers.Go(func() {
					mu.Lock()
					defer mu.Unlock()
					check(stream.Close())
				})
			}
			closers.Wait()
			return nil
		})
		time.Sleep(time.Second)
		for range streams {
			if got := must(io.ReadAll(must(l.Accept()))); !bytes.Equal(got, data) {
				t.Errorf("%d bytes of %d have arrived", len(got), len(data))
			}
		}
	})
}
