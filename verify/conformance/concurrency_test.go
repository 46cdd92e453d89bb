//go:build linux

package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// crowd runs n tasks beside the test. Its result waits for them.
func crowd(t *testing.T, n int, task func(i int) error) (wait func()) {
	var results []<-chan error
	for i := range n {
		results = append(results, start(func() error { return task(i) }))
	}
	return func() {
		t.Helper()
		var errs []error
		for _, result := range results {
			errs = append(errs, <-result)
		}
		check(t, errors.Join(errs...))
	}
}

// impatiently makes a call with a deadline that may pass at any point of it.
func impatiently(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Microsecond<<rand.N(15))
	defer cancel()
	return call(ctx)
}

// unless drops an error of the given kinds.
func unless(err error, kinds ...error) error {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return nil
		}
	}
	return err
}

func TestManyGoroutinesShareAConnection(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		const goroutines, each = 200, 20
		ctx := testContext(t)
		client, server := connect(t, cfg)
		var seen [goroutines * each]atomic.Int32
		var consumed atomic.Int32
		senders := crowd(t, goroutines, func(i int) (err error) {
			for n := i * each; n < (i+1)*each && err == nil; n++ {
				err = client.Send(ctx, binary.BigEndian.AppendUint32(nil, uint32(n)))
			}
			return err
		})
		// A receive that times out consumes nothing, unless it says so.
		crowd(t, goroutines, func(int) error {
			buf := make([]byte, 4)
			for got := 0; got < each; {
				switch err := impatiently(ctx, func(ctx context.Context) error { return errOf(server.Recv(ctx, buf)) }); {
				case err == nil:
					seen[binary.BigEndian.Uint32(buf)].Add(1)
					got++
				case errors.Is(err, fabric.ErrConsumed):
					consumed.Add(1)
					got++
				case !errors.Is(err, fabric.ErrTimeout) || ctx.Err() != nil:
					return err
				}
			}
			return nil
		})()
		senders()
		var missing int32
		for n := range seen {
			switch times := seen[n].Load(); times {
			case 0:
				missing++
			case 1:
			default:
				t.Fatalf("message %d arrived %d times", n, times)
			}
		}
		wantEqual(t, "messages missing, against those reported as consumed", missing, consumed.Load())
	})
}

// Goroutines keep timing out on a shared connection, and reuse their buffers at once. A
// patient one among them never notices, and no outcome is misreported.
func TestTimeoutsHarmNobodyElse(t *testing.T) {
	newAudit(t)
	const goroutines, size = 32, 100 << 10
	rounds, ctx := over.rounds(40), testContext(t)
	client, server := connect(t, fabric.Config{ChunkSize: 16 << 10, MaxRequests: 8})
	want, counter := pattern(1, size), make([]atomic.Uint64, 1)
	source, sink, word := server.expose(t, want).Key(), server.expose(t, make([]byte, size)).Key(), server.expose(t, bytesOfWords(counter)).Key()
	var applied, unknown atomic.Uint64

	impatient := crowd(t, goroutines, func(int) (err error) {
		buf := make([]byte, size)
		for round := 0; round < rounds && err == nil; round++ {
			read := impatiently(ctx, func(ctx context.Context) error { return client.Read(ctx, source, 0, buf) })
			if read == nil && !bytes.Equal(buf, want) {
				return errors.New("a read succeeded with the wrong bytes")
			}
			taint(buf)
			write := impatiently(ctx, func(ctx context.Context) error { return client.Write(ctx, sink, 0, want) })
			add := impatiently(ctx, func(ctx context.Context) error { return errOf(client.FetchAdd(ctx, word, 0, 1)) })
			if add == nil {
				applied.Add(1)
			} else if !errors.Is(add, fabric.ErrNotExecuted) {
				unknown.Add(1)
			}
			if bytes.Count(buf, []byte{poison}) != size {
				return fmt.Errorf("a buffer was written after its read had ended with: %w", read)
			}
			err = errors.Join(unless(read, fabric.ErrTimeout), unless(write, fabric.ErrTimeout), unless(add, fabric.ErrTimeout))
		}
		return err
	})
	for range rounds {
		client.wantMemory(t, source, want)
	}
	impatient()
	if got := must(client.Load(ctx, word, 0)); got < applied.Load() || got > applied.Load()+unknown.Load() {
		t.Errorf("the counter is %d, after %d additions and %d of unknown outcome", got, applied.Load(), unknown.Load())
	}
}

// Goroutines use every part of a Fabric, and one part is closed under them.
func TestCloseUnderLoad(t *testing.T) {
	for name, closePart := range map[string]func(s side, r *fabric.Region) error{
		"Conn":     func(s side, _ *fabric.Region) error { return s.Close() },
		"Shutdown": func(s side, _ *fabric.Region) error { return impatiently(context.Background(), s.Shutdown) },
		"Queue":    func(s side, _ *fabric.Region) error { return s.queue.Close() },
		"Region":   func(_ side, r *fabric.Region) error { return r.Close() },
		"Fabric":   func(s side, _ *fabric.Region) error { return s.fabric.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			audited(t, func(t *testing.T, _ *audit, cfg fabric.Config) {
				for round := range uint64(over.rounds(4)) {
					closeUnderLoad(t, cfg, 10+40*round, closePart)
				}
			})
		})
	}
}

func closeUnderLoad(t *testing.T, cfg fabric.Config, after uint64, closePart func(side, *fabric.Region) error) {
	const size = 80 << 10
	ctx, memory := testContext(t), make([]byte, size)
	s, peer := connect(t, cfg)
	region, far := s.expose(t, memory), peer.expose(t, make([]byte, size)).Key()
	var posted, collected atomic.Int64
	collect := func() error {
		out := make([]fabric.Completion, 4)
		n, err := s.queue.Wait(ctx, out, 1)
		for _, c := range out[:n] {
			if c.Kind != fabric.Closed {
				collected.Add(1)
			}
		}
		return err
	}
	chores := []func() error{
		func() error { return s.Send(ctx, make([]byte, size)) },
		func() error { return errOf(peer.Recv(ctx, make([]byte, size))) },
		func() error { return s.Read(ctx, far, 0, make([]byte, size)) },
		func() error { return peer.Write(ctx, region.Key(), 0, make([]byte, size)) },
		func() error { return region.WaitWrites(ctx, region.Writes()+1) },
		func() error { return errOf(fabric.WaitAny(ctx, s.queue)) },
		func() error {
			grant, err := region.Grant(s.Conn, memory, allAccess)
			if err != nil {
				return err
			}
			return errors.Join(region.Revoke(ctx, grant), s.Write(ctx, far, 0, nil))
		},
		func() error {
			n, err := s.queue.Post(fabric.Op{Kind: fabric.Recv, Conn: s.Conn, ID: 1}, fabric.Op{Kind: fabric.Read, Conn: s.Conn, Key: far, ID: 1})
			posted.Add(int64(n))
			s.queue.Cancel(1)
			return errors.Join(unless(err, fabric.ErrFull), s.Write(ctx, far, 0, nil))
		},
		collect,
	}
	var stop atomic.Bool
	workers := crowd(t, 2*len(chores), func(i int) (err error) {
		for err == nil && !stop.Load() {
			err = chores[i%len(chores)]()
		}
		return unless(err, fabric.ErrClosed, fabric.ErrReset, fabric.ErrShutdown, fabric.ErrBadKey, fabric.ErrProtocol)
	})
	eventually(t, "there is traffic", func() bool { return peer.fabric.Stats().Operations >= after })
	crowd(t, 2, func(int) error {
		return unless(closePart(s, region), fabric.ErrTimeout, fabric.ErrClosed, fabric.ErrReset)
	})()
	stop.Store(true)
	for _, f := range []*fabric.Fabric{s.fabric, peer.fabric} {
		wantOneOf(t, f.Close(), nil, fabric.ErrReset, fabric.ErrProtocol) // the peer may have ended first
	}
	workers()
	wantEqual(t, "completions", collected.Load()+int64(countFinal(t, s.queue)), posted.Load())
}

// Dials and accepts time out at every point. No half of a connection is left behind.
func TestCanceledHandshakesLeaveNothing(t *testing.T) {
	audited(t, func(t *testing.T, _ *audit, cfg fabric.Config) {
		ctx, f, server := testContext(t), open(t, cfg), open(t, cfg)
		l := listen(t, server, fabric.ListenOptions{})
		must(f.Discover(fabric.Hints{})) // a Fabric keeps each RDMA device open from its first use on
		must(server.Discover(fabric.Hints{}))
		descriptors := countDescriptors()
		andClose := func(conn *fabric.Conn, err error) error {
			if err != nil {
				return unless(err, fabric.ErrTimeout, fabric.ErrReset)
			}
			return conn.Close()
		}
		acceptors := crowd(t, 4, func(int) (err error) {
			for err == nil {
				var req *fabric.Request
				if req, err = l.Next(ctx); err == nil {
					err = impatiently(ctx, func(ctx context.Context) error { return andClose(req.Accept(ctx, fabric.AcceptOptions{})) })
				}
			}
			return unless(err, fabric.ErrClosed)
		})
		crowd(t, 16, func(int) (err error) {
			for i := 0; i < 30 && err == nil; i++ {
				err = impatiently(ctx, func(ctx context.Context) error {
					return andClose(dial(ctx, f, l.Addr().String(), fabric.DialOptions{}))
				})
			}
			return err
		})()
		eventually(t, "every socket is closed", func() bool { return countDescriptors() == descriptors })
		check(t, l.Close())
		acceptors()
		wantEqual(t, "connections", f.Stats().Conns+server.Stats().Conns, 0)
	})
}
