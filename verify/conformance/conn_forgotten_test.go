//go:build linux

package conformance

import (
	"fmt"
	"io"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// A forgetful server accepts connections and drops its references to them, while their last
// messages are still unreceived.
type forgetful struct {
	t              *testing.T
	client, server *fabric.Fabric
	listener       *fabric.Listener
}

const lastWords = "last words"

func newForgetful(t *testing.T, cfg fabric.Config) *forgetful {
	server := open(t, cfg)
	return &forgetful{t, open(t, fabric.Config{}), server, listen(t, server, fabric.ListenOptions{})}
}

func (f *forgetful) connect(opts fabric.AcceptOptions) (near, far *fabric.Conn) {
	accepted := acceptNext(f.t, f.listener, opts)
	near = must(dial(testContext(f.t), f.client, f.listener.Addr().String(), fabric.DialOptions{}))
	return near, accepted()
}

// leave sends two messages and ends the connection.
func (f *forgetful) leave(near *fabric.Conn) {
	ctx := testContext(f.t)
	check(f.t, near.Send(ctx, []byte(lastWords)))
	check(f.t, near.Send(ctx, []byte(lastWords)))
	check(f.t, near.Shutdown(ctx))
	eventually(f.t, "the server has seen the end", func() bool { return f.server.Stats().Conns == 0 })
}

// awaitPlaces collects garbage until n connections count against MaxConns.
func (f *forgetful) awaitPlaces(n int) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint(n, " connections are left"), func() bool {
		runtime.GC()
		return len(f.server.Conns()) == n
	})
}

// collectGarbage returns once the collector has had the chance to close each of the server's n
// connections, which must all stay. To know that it has run, this makes further connections,
// forgets them, and waits until they have gone.
func (f *forgetful) collectGarbage(n int) {
	f.t.Helper()
	for range 3 {
		near, _ := f.connect(fabric.AcceptOptions{})
		f.leave(near)
		f.awaitPlaces(n)
	}
}

func TestForgottenConnGivesBackItsMessagesAndItsPlace(t *testing.T) {
	f := newForgetful(t, fabric.Config{MaxConns: 1})
	for range 3 {
		near, far := f.connect(fabric.AcceptOptions{})
		f.leave(near)
		wantEqual(t, "it holds messages", f.server.Stats().BufferedBytes > 0, true)
		runtime.KeepAlive(far)
		f.awaitPlaces(0)
		wantEqual(t, "bytes buffered", f.server.Stats().BufferedBytes, 0)
	}
}

func TestForgottenConnLeavesItsLossToTheFabric(t *testing.T) {
	ctx, f := testContext(t), newForgetful(t, fabric.Config{NoResume: true})
	r, accepted := newRelay(t, f.listener.Addr().String()), acceptNext(t, f.listener, fabric.AcceptOptions{})
	near := must(dial(ctx, f.client, r.addr(), fabric.DialOptions{}))
	far := accepted()
	check(t, near.Send(ctx, []byte(lastWords)))
	must(far.Do(ctx, fabric.Op{Kind: fabric.Peek}))
	r.stall()
	check(t, far.Send(ctx, []byte("lost")))
	r.reset()
	<-far.Done()
	f.awaitPlaces(0)
	wantErr(t, f.server.Close(), fabric.ErrLost)
}

func TestForgottenConnStaysForAsLongAsItLives(t *testing.T) {
	f := newForgetful(t, fabric.Config{})
	key := must(f.server.Register(make([]byte, 8), fabric.RegionOptions{Access: allAccess})).Key()
	near, _ := f.connect(fabric.AcceptOptions{})
	for range 100 {
		runtime.GC()
		must(near.Load(testContext(t), key, 0))
	}
	f.leave(near)
	f.awaitPlaces(0)
}

func TestForgottenStreamGivesBackItsMessagesAndItsPlace(t *testing.T) {
	ctx, f := testContext(t), newForgetful(t, fabric.Config{})
	l := must(f.server.ListenStream(ctx, over.anyPort(), fabric.ListenOptions{}))
	near := must(f.client.DialStream(ctx, over.scheme+l.Addr().String(), fabric.DialOptions{}))
	far := must(l.Accept())
	check(t, far.SetDeadline(time.Now().Add(time.Hour)))
	must(io.WriteString(near, lastWords))
	check(t, near.Close())
	eventually(t, "the stream ends", func() bool { return far.(*fabric.Stream).Info().Err != nil })
	f.collectGarbage(1)
	must(io.ReadFull(far, make([]byte, 4))) // its last use
	f.awaitPlaces(0)
	wantEqual(t, "bytes buffered", f.server.Stats().BufferedBytes, 0)
}

func TestMessagesWithinReachOutliveGarbageCollection(t *testing.T) {
	// Each case ends a connection, and returns its one way back to that.
	for name, end := range map[string]func(*testing.T, *forgetful) func() *fabric.Conn{
		"the Conn": func(_ *testing.T, f *forgetful) func() *fabric.Conn {
			near, far := f.connect(fabric.AcceptOptions{})
			f.leave(near)
			return func() *fabric.Conn { return far }
		},
		"a completion from before the end": func(t *testing.T, f *forgetful) func() *fabric.Conn {
			s := sideOn(f.server)
			near, far := f.connect(fabric.AcceptOptions{})
			s.post(t, fabric.Op{Kind: fabric.Recv, Conn: far, Buf: make([]byte, 64)})
			f.leave(near)
			return func() *fabric.Conn { return s.next(t).Conn }
		},
		"a part of a Multi receive from after the end": func(t *testing.T, f *forgetful) func() *fabric.Conn {
			s := sideOn(f.server)
			near, far := f.connect(fabric.AcceptOptions{})
			f.leave(near)
			s.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Conn: far, Buf: make([]byte, len(lastWords))})
			return func() *fabric.Conn { return s.take(t, 2)[0].Conn }
		},
		"the final event, which is held back": func(t *testing.T, f *forgetful) func() *fabric.Conn {
			s := sideOn(f.server)
			near, _ := f.connect(fabric.AcceptOptions{Queue: s.queue})
			f.leave(near)
			return func() *fabric.Conn { return s.next(t).Conn }
		},
		"the final event, in a closed queue": func(t *testing.T, f *forgetful) func() *fabric.Conn {
			s := sideOn(f.server)
			near, _ := f.connect(fabric.AcceptOptions{Queue: s.queue})
			f.leave(near)
			must(fabric.WaitAny(testContext(t), s.queue))
			check(t, s.queue.Close())
			return func() *fabric.Conn { return s.next(t).Conn }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newForgetful(t, fabric.Config{PeerTimeout: 2 * time.Second}) // after which the final event comes
			find := end(t, f)
			f.collectGarbage(1)
			side{Conn: find()}.wantMessage(t, []byte(lastWords))
			f.awaitPlaces(0)
		})
	}
}

func TestMessagesAtAnEndpointOutliveGarbageCollection(t *testing.T) {
	ctx, buf := testContext(t), make([]byte, 64)
	t.Run("shared", func(t *testing.T) {
		f := newForgetful(t, fabric.Config{})
		shared := must(f.server.SharedEndpoint())
		near, _ := f.connect(fabric.AcceptOptions{Shared: shared})
		f.leave(near)
		f.collectGarbage(1)
		done := must(shared.Do(ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
		wantEqual(t, "the message", string(buf[:done.N]), lastWords)
		side{Conn: done.Conn}.wantMessage(t, []byte(lastWords))
	})
	t.Run("by address", func(t *testing.T) {
		f := newForgetful(t, fabric.Config{})
		to := must(f.server.Endpoint(ctx, over.anyPort(), fabric.EndpointOptions{}))
		from := must(f.client.Endpoint(ctx, over.anyPort(), fabric.EndpointOptions{}))
		check(t, from.Send(ctx, to.Addr(), []byte(lastWords)))
		check(t, from.Shutdown(ctx))
		must(to.Do(ctx, fabric.Op{Kind: fabric.Peek}))
		for range 20 {
			runtime.GC()
		}
		done := must(to.Do(ctx, fabric.Op{Kind: fabric.Recv, Addr: from.Addr(), Buf: buf}))
		wantEqual(t, "the message", string(buf[:done.N]), lastWords)
	})
}

func TestClosedConnsLeaveTheCollectorNothingToDo(t *testing.T) {
	if ranAlone(t) {
		return
	}
	const conns = 50
	f := newForgetful(t, fabric.Config{})
	for range conns {
		near, far := f.connect(fabric.AcceptOptions{})
		f.leave(near)
		check(t, far.Close())
	}
	runtime.GC()
	queued := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}}
	metrics.Read(queued)
	if queued[0].Value.Uint64() >= conns/2 { // the standard library has a few of its own
		t.Errorf("%d cleanups after %d closed connections", queued[0].Value.Uint64(), conns)
	}
}
