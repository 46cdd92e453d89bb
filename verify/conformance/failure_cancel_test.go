//go:build linux

package conformance

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/fabric/fabric"
)

// bulkSize is more than the kernel's socket buffers take from a sender whose peer has
// stopped reading, so that a stalled transfer still needs its buffer.
const bulkSize = 24 << 20

// A stalled transfer has had some of its bytes arrive, and the rest are held up.
type stalled struct {
	client, server *ledger
	relay          *relay
	op, recv       *entry
	region         *fabric.Region
	grant          fabric.Key
	memory         []byte
}

func stall(t *testing.T, a *audit, cfg fabric.Config, x transfer) *stalled {
	t.Helper()
	const arrived = 300 << 10 // in the middle of a chunk
	client, server, r := connectRelayed(t, cfg)
	s := &stalled{client: a.watch(client), server: a.watch(server), relay: r, memory: make([]byte, bulkSize)}
	s.region = server.expose(t, s.memory)
	s.grant = must(s.region.Grant(server.Conn, s.memory, allAccess))
	bulk, _ := x.valves(r)
	bulk.allow(arrived)
	s.op, s.recv = x.start(s.client, s.server, s.grant, bulkSize)
	eventually(t, "a part has arrived", func() bool {
		return max(client.fabric.Stats().BytesReceived, server.fabric.Stats().BytesReceived) >= arrived
	})
	return s
}

// resume lets the held bytes go, and waits until they have arrived or the connection has
// ended. It reports whether that lives.
func (s *stalled) resume(t *testing.T) bool {
	t.Helper()
	s.relay.resume()
	client, server := s.client.side, s.server.side
	probe := fabric.Op{Kind: fabric.Write, Key: server.expose(t, nil).Key()}
	if errOf(client.Do(testContext(t), probe)) == nil {
		return true
	}
	wantNot(t, client.awaitEnd(t))
	wantNot(t, server.awaitEnd(t))
	return false
}

// A long transfer stalls half-way, and its initiator cancels or closes and then reuses
// the buffer. When the link resumes, nothing writes that buffer and nothing reads it.
func TestBufferIsSafeAfterCancelOrClose(t *testing.T) {
	for _, x := range transfers {
		t.Run(x.name+" canceled", func(t *testing.T) {
			audited(t, func(t *testing.T, a *audit, cfg fabric.Config) {
				s := stall(t, a, cfg, x)
				wantErr(t, s.op.cancel(), fabric.ErrCanceled)
				wantNot(t, s.op.Err, fabric.ErrNotExecuted)
				// libfabric's protocol cannot end a frame early.
				wantEqual(t, "the connection lives", s.resume(t), !cfg.Plain || x.back)
				s.wantNoTaintArrived(t)
			})
		})
		t.Run(x.name+" closed", func(t *testing.T) {
			audited(t, func(t *testing.T, a *audit, cfg fabric.Config) {
				s := stall(t, a, cfg, x)
				check(t, s.client.side.Close())
				wantErr(t, s.op.await(), fabric.ErrClosed)
				wantEqual(t, "the connection lives", s.resume(t), false)
				s.wantNoTaintArrived(t)
			})
		})
	}
}

// wantNoTaintArrived requires that the server got only the zeros that were posted.
func (s *stalled) wantNoTaintArrived(t *testing.T) {
	t.Helper()
	check(t, s.server.side.fabric.Close())
	if s.recv != nil {
		s.memory = s.recv.buf // the ledger has not collected it, so it is as the library left it
	}
	wantEqual(t, "bytes read from a buffer that had been handed back", bytes.Count(s.memory, []byte{poison}), 0)
}

// A long write or read stalls half-way, and the target takes its memory back and reuses
// it. When the link resumes, the transfer fails and neither writes nor reads that memory.
func TestMemoryIsSafeAfterRevokeOrClose(t *testing.T) {
	for name, withdraw := range map[string]func(*stalled) error{
		"revoked": func(s *stalled) error { return s.region.Revoke(context.Background(), s.grant) },
		"closed":  func(s *stalled) error { return s.region.Close() },
	} {
		for _, x := range transfers[1:] {
			t.Run(x.name+" "+name, func(t *testing.T) {
				audited(t, func(t *testing.T, a *audit, cfg fabric.Config) {
					s := stall(t, a, cfg, x)
					check(t, withdraw(s))
					taint(s.memory)
					wantEqual(t, "the connection lives", s.resume(t), !cfg.Plain)
					eventually(t, "the transfer ends", func() bool { return s.client.side.fabric.Stats().FailedOperations > 0 })
					wantEqual(t, "bytes read from withdrawn memory", bytes.Count(s.op.buf, []byte{poison}), 0)
					wantTainted(t, s.memory)
					wantNot(t, s.op.await(), fabric.ErrNotExecuted)
					if !cfg.Plain {
						wantErr(t, s.op.Err, fabric.ErrBadKey)
					}
				})
			})
		}
	}
}

// A transfer is cut off half-way. The Fabrics live on, but keep none of its memory from
// the garbage collector.
func TestEndedTransferPinsNoMemory(t *testing.T) {
	for _, x := range transfers {
		t.Run(x.name, func(t *testing.T) {
			protocols(t, func(t *testing.T, cfg fabric.Config) {
				cfg.NoResume = true
				s := stall(t, &audit{t: t}, cfg, x)
				buffers := map[string]weak.Pointer[byte]{"buffer": weak.Make(&s.op.buf[0]), "region": weak.Make(&s.memory[0])}
				s.relay.reset()
				wantErr(t, s.client.awaitClosed(), fabric.ErrReset)
				wantErr(t, s.server.awaitClosed(), fabric.ErrReset)
				check(t, s.region.Close())
				runtime.GC()
				for name, buffer := range buffers {
					wantEqual(t, "the "+name+" is still reachable", buffer.Value() != nil, false)
				}
			})
		})
	}
}

// A read is delayed while its grant is revoked and the same memory is granted anew with
// other contents. The read sees none of those, and other requests go on.
func TestLateReadSeesNothing(t *testing.T) {
	newAudit(t)
	client, server, r := connectRelayed(t, fabric.Config{})
	memory, got := []byte("mine "), []byte(".....")
	region := server.expose(t, memory)
	old := must(region.Grant(server.Conn, memory, fabric.RemoteRead))
	r.up.allow(0)
	client.post(t, fabric.Op{Kind: fabric.Read, Key: old, Buf: got})

	check(t, region.Revoke(testContext(t), old))
	copy(memory, "yours")
	fresh := must(region.Grant(server.Conn, memory, fabric.RemoteRead))
	r.resume()
	client.wantMemory(t, fresh, []byte("yours"))
	wantErr(t, client.next(t).Err, fabric.ErrBadKey, fabric.ErrNotExecuted)
	wantEqual(t, "the late read's buffer", string(got), ".....")
}

// A write's completion means that every byte is at the target, even if the target is told
// by another channel. A write with a bad key does not complete as if it had worked.
func TestWriteCompletesOnlyOnceApplied(t *testing.T) {
	audited(t, func(t *testing.T, _ *audit, cfg fabric.Config) {
		const size = 2 << 20
		client, server, r := connectRelayed(t, cfg)
		memory := make([]byte, size)
		key := server.expose(t, memory).Key()
		for round := range 5 {
			want := pattern(round, size)
			r.up.allow(size - 1)
			client.post(t, fabric.Op{Kind: fabric.Write, Key: key, Buf: want})
			r.up.awaitHeld(t)
			client.wantQuiet(t)
			r.resume()
			client.takeOK(t, 1)
			wantSame(t, "memory", memory, want)
		}
		wantNot(t, client.Write(testContext(t), fabric.RawKey(0, 12345), 0, make([]byte, size)), fabric.ErrTimeout)
		wantSame(t, "memory", memory, pattern(4, size))
	})
}

// A queued send, a half-sent one and a matched receive are cancelled while the link is
// stalled. Each ends at once and says what became of it, and the others go on.
func TestCancelWhileStalled(t *testing.T) {
	a := newAudit(t)
	cfg := fabric.Config{PeerTimeout: time.Hour}
	client, server, r := connectRelayed(t, cfg)
	sender, receiver := a.watch(client), a.watch(server)
	send := func(tag uint64, size int) *entry {
		return sender.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: tag, Buf: pattern(int(tag), size)})
	}
	recv := func(tag uint64) *entry { return receiver.post(taggedRecv(0, tag, 0, make([]byte, longSize))) }

	halfSent, sendOfMatched, spared := send(1, longSize), send(2, longSize), send(3, longSize)
	server.do(t, fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged, Tag: 3})
	r.up.allow(longSize / 2)
	recvOfHalfSent := recv(1)
	r.up.awaitHeld(t)
	r.down.allow(0)
	matched := recv(2)
	// Without the peer's credit, these two are more than the window that it started with.
	send(4, 60<<10)
	queued := send(5, 60<<10)

	wantErr(t, queued.cancel(), fabric.ErrCanceled, fabric.ErrNotExecuted)
	wantErr(t, halfSent.cancel(), fabric.ErrCanceled)
	wantNot(t, halfSent.Err, fabric.ErrNotExecuted)
	wantErr(t, matched.cancel(), fabric.ErrCanceled, fabric.ErrConsumed)

	r.resume()
	wantErr(t, sendOfMatched.await(), fabric.ErrAbandoned)
	got := make([]byte, longSize)
	server.do(t, taggedRecv(0, 4, 0, got))
	server.do(t, taggedRecv(0, 3, 0, got))
	wantSame(t, "the message that was spared", got, pattern(3, longSize))
	check(t, spared.await())
	// That receive waits again, unless the kernel had every byte before the cancel.
	wantOneOf(t, recvOfHalfSent.cancel(), nil, fabric.ErrCanceled)
	wantEqual(t, "it has lost a message", errors.Is(recvOfHalfSent.Err, fabric.ErrConsumed), false)
	wantWorking(t, client.Conn, server.Conn)
	wantErr(t, errOf(server.Do(testContext(t), fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged | fabric.NoWait, Ignore: anyTag})), fabric.ErrNoMessage)
}

// A send is cancelled while it waits for its receive. The peer never gets it.
func TestCanceledOfferIsWithdrawn(t *testing.T) {
	a := newAudit(t)
	client, server := connect(t, fabric.Config{})
	send := a.watch(client).post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, longSize)})
	eventually(t, "the offer has come", func() bool { return server.Info().Buffered > 0 })
	wantErr(t, send.cancel(), fabric.ErrCanceled)
	eventually(t, "the offer is gone", func() bool { return server.Info().Buffered == 0 })
	wantWorking(t, client.Conn, server.Conn)
}

// A Fabric is closed while a call of every kind is blocked in it. All return "closed".
func TestCloseWakesEveryBlockedCall(t *testing.T) {
	audited(t, func(t *testing.T, _ *audit, cfg fabric.Config) {
		cfg.PeerTimeout = time.Hour
		ctx := testContext(t)
		client, server, r := connectRelayed(t, cfg)
		f, key, region := client.fabric, server.expose(t, make([]byte, 8)).Key(), client.expose(t, nil)
		idle, busy := must(f.NewQueue(fabric.QueueOptions{})), must(f.NewQueue(fabric.QueueOptions{BusyPoll: true}))
		l, silent, unbound := listen(t, f, fabric.ListenOptions{}), mockListener(t, nil), heldPort(t)
		r.stall()
		calls := map[string]func() error{
			"Next":            func() error { return errOf(l.Next(ctx)) },
			"Dial":            func() error { return errOf(f.Dial(ctx, silent, fabric.DialOptions{})) },
			"WaitForListener": func() error { return errOf(f.Dial(ctx, unbound, fabric.DialOptions{WaitForListener: true})) },
			"Recv":            func() error { return errOf(client.Recv(ctx, nil)) },
			"Write":           func() error { return client.Write(ctx, key, 0, nil) },
			"Wait":            func() error { return errOf(idle.Wait(ctx, make([]fabric.Completion, 1), 1)) },
			"busy Wait":       func() error { return errOf(busy.Wait(ctx, make([]fabric.Completion, 1), 1)) },
			"WaitWrites":      func() error { return region.WaitWrites(ctx, 1) },
		}
		results := map[string]<-chan error{}
		for name, call := range calls {
			results[name] = start(call)
		}
		eventually(t, "the calls have had time to block", func() bool { return f.Stats().DialRetries >= 2 })
		check(t, f.Close())
		for name, result := range results {
			t.Run(name, func(t *testing.T) { wantErr(t, <-result, fabric.ErrClosed, net.ErrClosed) })
		}
	})
}

// A Fabric or a listener is closed straight after it was opened, as a call enters it.
func TestCloseStraightAfterOpen(t *testing.T) {
	newAudit(t)
	for round := range 100 {
		f := open(t, fabric.Config{})
		l := listen(t, f, fabric.ListenOptions{})
		closed := start([]func() error{f.Close, l.Close}[round%2])
		wantErr(t, errOf(l.Next(testContext(t))), fabric.ErrClosed)
		check(t, <-closed)
		check(t, f.Close())
	}
}
