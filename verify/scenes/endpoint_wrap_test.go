package scenes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// Sequence numbers wrap. The id of an exchange is used again once that has ended, so the late
// reply to a cancelled read must not reach the id's next owner.
func TestExchangeIDsAreReused(t *testing.T) {
	const rounds, batch = 100, 32 // more reads than there are ids
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		cfg.PeerTimeout = 5 * time.Minute // repeated losses must not look like a death
		a, b := s.station("a", cfg), s.station("b", cfg)
		var memory []byte
		for i := range rounds * batch {
			memory = append(memory, ordinal(i)...)
		}
		key := must(b.fabric.Register(memory, fabric.RegionOptions{Access: fabric.RemoteRead})).Key()
		a.tell(b, "hello")
		s.SetFaults(sim.Rates{sim.Loss: 0.05, sim.Fragment: 0.3, sim.ShortRead: 0.3})

		got, want, abandoned := make([]byte, len(memory)), bytes.Clone(memory), 0
		for round := range uint64(rounds) {
			reads := make([]fabric.Op, batch)
			for i := range reads {
				id := round*batch + uint64(i)
				reads[i] = fabric.Op{Kind: fabric.Read, ID: id, Endpoint: a.Endpoint, Addr: b.address(), Key: key, Offset: 8 * id, Buf: got[8*id:][:8]}
			}
			a.post(reads...)
			s.sleep(10 * time.Microsecond)
			for _, op := range reads[round%batch:] {
				a.queue.Cancel(op.ID)
			}
			for _, done := range s.collect(a.queue, batch) {
				if done.Err != nil {
					wantErr(s, "read", done.Err, fabric.ErrCanceled)
					clear(got[8*done.ID:][:8])
					clear(want[8*done.ID:][:8])
					if !errors.Is(done.Err, fabric.ErrNotExecuted) {
						abandoned++
					}
				}
			}
		}
		s.wantQuiet(a.queue, a.events)
		if !bytes.Equal(got, want) || abandoned < rounds {
			s.Fatalf("after %d reads were abandoned, the rest are right: %t", abandoned, bytes.Equal(got, want))
		}
	})
}

// A mockC speaks libfabric's protocol for connectionless endpoints on a bare socket.
type mockC struct {
	scene  *scene
	socket *sim.Socket
	frames byte // read so far
}

const opRTS, opCTS, opRendezvousData = 5, 6, 7

func dialAsC(s *scene, to *station) *mockC {
	c := &mockC{scene: s, socket: must(s.AddHost("c", sim.HostConfig{}).Dial(s.ctx, addrOf(to.host)))}
	s.atEnd(c.socket.Close)
	request := [40]byte{0: 3, 3: 8, 24: 1} // version, length of the private data, byte order
	copy(request[32:], []byte{1, 0, port >> 8, port & 0xFF, 0, 0, 0, 1})
	check(c.socket.Write(s.ctx, request[:]))
	if answer := c.read(len(request)); answer[1] != 1 || answer[32] != 0x81 {
		s.Fatalf("%x is not an accept that allows rendezvous", answer)
	}
	return c
}

func (c *mockC) read(n int) []byte {
	buf := make([]byte, n)
	for at := 0; at < n; {
		at += must(c.socket.Read(c.scene.ctx, buf[at:]))
	}
	return buf
}

func (c *mockC) write(op, index byte, fields, payload []byte) {
	size := 16 + len(fields)
	frame := binary.LittleEndian.AppendUint64([]byte{3, op, 0, 0, index, 0, byte(size), 0}, uint64(size+len(payload)))
	check(c.socket.Write(c.scene.ctx, append(append(frame, fields...), payload...)))
}

// readCTS returns the index of a message that may now be sent.
func (c *mockC) readCTS() byte {
	frame := c.read(16)
	if frame[1] != opCTS || frame[7] != c.frames {
		c.scene.Fatalf("%x is not a CTS with the count %d", frame, c.frames)
	}
	c.frames++
	return frame[4]
}

// libfabric has two counters of eight bits, and both must survive wrapping: the index of a
// rendezvous, all of which are in use at once and then again, and the count in each frame's
// header, which its debug builds check.
func TestLibfabricCountersWrap(t *testing.T) {
	const rounds, indexes = 4, 254
	stage(t, 4, func(s *scene) {
		st := s.station("go", fabric.Config{})
		c := dialAsC(s, st)
		if s.seed >= 2 {
			s.SetFaults(sim.Rates{sim.Loss: 0.02, sim.Fragment: 0.3})
		}
		for round := range rounds {
			var tags [256]int // by index
			for i := range indexes {
				tag, index := round*indexes+i, byte(1+(i+100*round)%indexes)
				tags[index] = tag
				c.write(opRTS, index, append(ordinal(tag), ordinal(8)...), nil)
			}
			got := map[uint64][]byte{}
			for i := range indexes {
				tag := uint64((round+1)*indexes - 1 - i) // last first
				got[tag] = make([]byte, 8)
				st.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Endpoint: st.Endpoint, ID: tag, Tag: tag, Buf: got[tag]})
			}
			for range indexes {
				index := c.readCTS()
				c.write(opRendezvousData, index, nil, ordinal(tags[index]))
			}
			for _, done := range s.collect(st.queue, indexes) {
				if done.Err != nil || done.Tag != done.ID || !bytes.Equal(got[done.ID], ordinal(int(done.ID))) {
					s.Fatalf("%+v received %v", done, got[done.ID])
				}
			}
		}
		st.hearNothing()
	})
}
