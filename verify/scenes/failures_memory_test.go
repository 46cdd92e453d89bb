package scenes

import (
	"bytes"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// bulk is more than the buffers of a connection hold.
const bulk = 2 << 20

// A stall is a connection on which one long transfer has stopped half-way.
type stall struct {
	pair
	region *fabric.Region
	grant  fabric.Key
	memory []byte // the target's, or its receive's
	buf    []byte
	resume func()
}

var transferKinds = []fabric.Kind{fabric.Send, fabric.Write, fabric.Read}

// stall moves zeros, as the client's first operation.
func (s *scene) stall(kind fabric.Kind) stall {
	st := stall{pair: s.tcpPair(fabric.Config{}), memory: make([]byte, bulk), buf: make([]byte, bulk)}
	st.region = must(st.server.Register(st.memory, fabric.RegionOptions{}))
	st.grant = must(st.region.Grant(st.far.Conn, st.memory, allRights))
	op := fabric.Op{Kind: kind, Key: st.grant, Buf: st.buf}
	if kind == fabric.Send {
		op.Key = fabric.Key{}
		check(st.far.post(fabric.Op{Kind: fabric.Recv, Buf: st.memory}))
	}
	check(st.near.post(op))
	for st.client.Stats().BytesReceived+st.server.Stats().BytesReceived < bulk/8 {
		s.sleep(10 * time.Microsecond)
	}
	st.resume = s.Partition(st.client.Host, st.server.Host)
	s.sleep(moment)
	return st
}

func (s *scene) wantPoison(what string, memory []byte, n int) {
	s.Helper()
	if got := bytes.Count(memory, []byte{poison}); got != n {
		s.Fatalf("%s has %d bytes of poison, want %d", what, got, n)
	}
}

// A key that a client has kept is stale once its peer has restarted.
func TestKeyOfAnEarlierLifeIsStale(t *testing.T) {
	for name, death := range deaths {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				_, old := p.server.expose(8)
				check(p.near.Write(s.ctx, old, 0, noise(8)))
				p.server.die(death.kill)()
				memory, fresh := p.server.expose(8)
				near, _ := s.connect(p.client, p.server)
				wantErr(s, "the old key", near.Write(s.ctx, old, 0, noise(8)), fabric.ErrStaleKey)
				wantErr(s, "the old key, raw", near.Write(s.ctx, fabric.RawKey(old.Raw()), 0, noise(8)), fabric.ErrBadKey)
				if !bytes.Equal(memory, make([]byte, 8)) {
					s.Fatal("the old key reached the new memory")
				}
				check(near.Write(s.ctx, fresh, 0, noise(8)))
			})
		})
	}
}

// A stalled transfer is cancelled. It ends at once, its buffer is left alone when the link
// resumes, and the connection goes on.
func TestCancelledTransferLetsGoOfItsBuffer(t *testing.T) {
	for _, kind := range transferKinds {
		t.Run(kind.String(), func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				st := s.stall(kind)
				s.within(moment, "the cancel", func() {
					st.near.queue.Cancel(1)
					wantErr(s, "the transfer", st.near.next().Err, fabric.ErrCanceled) // which poisons the buffer
				})
				st.resume()
				s.sleep(peerTimeout / 2)
				s.exchange(st.near.Conn, st.far.Conn)
				s.wantPoison("the buffer", st.buf, bulk)
				s.wantPoison("the target", st.memory, 0)
			})
		})
	}
}

// The target takes its memory back from a stalled transfer, and reuses it.
func TestRevokedMemoryIsNeitherWrittenNorRead(t *testing.T) {
	for _, kind := range transferKinds[1:] {
		t.Run(kind.String(), func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				st := s.stall(kind)
				check(st.region.Revoke(s.ctx, st.grant))
				copy(st.memory, bytes.Repeat([]byte{poison}, bulk))
				fresh := must(st.region.Grant(st.far.Conn, st.memory, allRights))
				st.resume()
				wantErr(s, "the transfer", s.collect(st.near.queue, 1)[0].Err, fabric.ErrBadKey)
				s.wantPoison("the buffer", st.buf, 0)
				check(st.near.Read(s.ctx, fresh, 0, st.buf))
				s.wantPoison("what the new grant reads", st.buf, bulk)
			})
		})
	}
}

// A write must not complete before its data is at the target.
func TestWriteIsThereWhenItCompletes(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{Plain: s.seed >= 2})
		memory, key := p.server.expose(bulk)
		want := noise(bulk)
		check(p.near.Write(s.ctx, key, 0, want))
		if !bytes.Equal(memory, want) {
			s.Fatal("the write completed before its bytes had landed")
		}
		if err := p.near.Write(s.ctx, fabric.RawKey(0, 12345), 0, make([]byte, bulk)); err == nil || !bytes.Equal(memory, want) {
			s.Fatalf("a write with a bad key ended with %v", err)
		}
	})
}

// A send that has not begun is known not to have been executed.
func TestCancelledSendThatWaitedNeverArrives(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{Window: 4 << 10})
		const sends = 12 // more than the window holds
		for tag := range uint64(sends) {
			check(p.near.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: tag}))
		}
		s.sleep(moment)
		p.near.queue.Cancel(sends)
		last := p.near.next()
		for ; last.ID != sends; last = p.near.next() {
			check(last.Err)
		}
		wantErr(s, "the last send", last.Err, fabric.ErrNotExecuted)
		for tag := range uint64(sends - 1) {
			must(p.far.RecvTagged(s.ctx, tag, nil))
		}
		s.exchange(p.near.Conn, p.far.Conn)
		_, err := p.far.Do(s.ctx, fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged | fabric.NoWait, Tag: sends - 1})
		wantErr(s, "a look for the last send", err, fabric.ErrNoMessage)
	})
}

// A peer's counts and addresses are not trusted.
func TestForgedAccessTouchesNothing(t *testing.T) {
	const write, size = 4, 64
	for name, words := range map[string][3]uint64{ // an offset, a length and a change of the key
		"past the end": {size - 4, 8, 0}, "wrapping round": {^uint64(3), 8, 0}, "a huge length": {0, 1 << 62, 0}, "a wrong key": {0, 8, 1},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				server := s.node("server", fabric.Config{})
				s.bystander(server)
				memory := make([]byte, 3*size)
				_, key := must(server.Register(memory[size:2*size], fabric.RegionOptions{Access: allRights})).Key().Raw()
				m, _ := s.joinAsGo(server, peerTimeout, fabric.AcceptOptions{})
				send := func(payload string, offset, length, key uint64) {
					frame := goFrame(write, 0, payload, offset, length, key, 1)
					frame[5] = 1 // range
					check(m.Write(s.ctx, frame))
					s.sleep(moment)
				}
				send("h", 0, 1, key)
				send("forgery!", words[0], words[1], key+words[2])
				if got := bytes.Trim(memory, "\x00"); string(got) != "h" {
					s.Fatalf("the memory holds %q, want only the honest write", got)
				}
			})
		})
	}
}
