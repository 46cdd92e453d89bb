package scenes

import (
	"errors"
	"testing"

	"github.com/fabric/fabric"
)

// lose has a send succeed, and its message vanish in an outage that ends the session on both sides.
func (st *station) lose(to *station) {
	s := st.scene
	heal := s.Partition(st.host, to.host)
	check(st.Send(s.ctx, to.address(), []byte("lost")))
	s.sleep(peerTimeout + peerTimeout/2)
	s.Reset(st.host, to.host)
	heal()
}

// wantLoss requires that the next send fails, and says that earlier ones may have been lost.
func (st *station) wantLoss(to *station) {
	st.scene.Helper()
	err := st.Send(st.scene.ctx, to.address(), []byte("refused"))
	wantErr(st.scene, "the send after a loss", err, fabric.ErrLost)
	wantErr(st.scene, "the send after a loss", err, fabric.ErrNotExecuted)
}

// wantGaps passes one message for each of the flags, which say whether it must come with Gap.
func (st *station) wantGaps(to *station, size int, gaps ...bool) {
	s := st.scene
	s.Helper()
	for i, want := range gaps {
		to.post(fabric.Op{Kind: fabric.Recv, Endpoint: to.Endpoint, Buf: make([]byte, size)})
		check(st.Send(s.ctx, to.address(), noise(size)))
		done := s.collect(to.queue, 1)[0]
		if done.Err != nil || done.N != size || (done.Flags&fabric.Gap != 0) != want {
			s.Fatalf("message %d has come as %+v, want Gap: %t", i, done, want)
		}
	}
}

func TestLossFailsTheNextSendOnceAndFlagsTheNextMessage(t *testing.T) {
	for name, after := range map[string]func(a, b *station){
		"nothing happens":     func(*station, *station) {},
		"the receiver dials":  func(a, b *station) { b.tell(a, "back") },
		"the peer is removed": func(a, b *station) { a.Remove(b.address()) },
		"the peer restarts":   func(a, b *station) { b.reboot(); b.tell(a, "back") },
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 8, func(s *scene) {
				a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
				size := []int{8, 1 << 20}[s.seed>>1&1]
				for range 2 {
					if s.seed&4 != 0 {
						must(a.Peer(b.address()))
					}
					a.wantGaps(b, size, false)
					s.sleep(peerTimeout / 2) // so that b's own sends are confirmed
					a.lose(b)
					after(a, b)
					a.wantLoss(b)
					a.wantGaps(b, size, true, false)
					b.wantGaps(a, size, false)
				}
				check(a.Shutdown(s.ctx)) // the losses have been told
			})
		})
	}
}

func TestLossFailsASendOnTheConn(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		conn := must(a.Peer(b.address()))
		a.tell(b, "first")
		a.lose(b)
		b.tell(a, "back") // so that the send could take the short path
		wantErr(s, "the next send", conn.Send(s.ctx, nil), fabric.ErrLost)
		a.wantGaps(b, 8, true, false)
		wantErr(s, "ConnInfo.Lost", conn.Info().Lost, fabric.ErrLost)
		check(conn.Close())
	})
}

func TestAReplyPassesALossAndLeavesItToTheNextSend(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		a.tell(b, "first")
		a.lose(b)
		if s.seed&1 != 0 {
			b.tell(a, "request")
		}
		b.post(fabric.Op{Kind: fabric.Recv, Endpoint: b.Endpoint, Buf: make([]byte, 8)})
		must(a.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Expected, Addr: b.address(), Buf: []byte("reply")}))
		if done := s.collect(b.queue, 1)[0]; done.Err != nil || done.Flags&fabric.Gap == 0 {
			s.Fatalf("the reply has come as %+v, want it with Gap", done)
		}
		if s.seed&2 != 0 {
			a.wantLoss(b)
		} else {
			wantErr(s, "the close after a loss", a.Close(), fabric.ErrLost)
		}
	})
}

func TestAGapIsFlaggedOnceThoughOnlyRepliesFollowIt(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		reply := fabric.Op{Kind: fabric.Send, Flags: fabric.Expected, Addr: b.address()}
		a.tell(b, "first")
		a.lose(b)
		if s.seed&1 != 0 { // the first reply is late, and its session ends
			must(b.Peer(a.address()))
			must(a.Do(s.ctx, reply))
			s.sleep(moment)
			a.Remove(b.address())
			s.sleep(moment)
		}
		for _, want := range []bool{true, false, false} {
			b.tell(a, "request")
			b.post(fabric.Op{Kind: fabric.Recv, Endpoint: b.Endpoint})
			must(a.Do(s.ctx, reply))
			if done := s.collect(b.queue, 1)[0]; done.Err != nil || (done.Flags&fabric.Gap != 0) != want {
				s.Fatalf("a reply has come as %+v, want Gap: %t", done, want)
			}
			b.Remove(a.address())
			s.sleep(moment)
		}
		a.wantLoss(b)
	})
}

func TestGapOutlastsSessionsWithNoMessage(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		a.tell(b, "first")
		a.lose(b)
		a.wantLoss(b)
		b.tell(a, "back")
		_, err := a.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Expected | fabric.Delivered, Addr: b.address()})
		wantErr(s, "a message that is dropped", err, fabric.ErrUnexpected)
		b.Remove(a.address())
		s.sleep(moment)
		a.wantGaps(b, 8, true)
		b.Remove(a.address())
		s.sleep(moment)
		a.wantGaps(b, 8, false)
	})
}

func TestLossThatNoSendHasToldIsToldOnceAtTheEnd(t *testing.T) {
	for name, end := range map[string]func(*station) error{
		"shutdown":     func(st *station) error { return st.Shutdown(st.scene.ctx) },
		"close":        func(st *station) error { return st.Close() },
		"fabric close": func(st *station) error { return st.fabric.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 8, func(s *scene) {
				a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
				if s.seed&2 != 0 {
					must(a.Peer(b.address()))
				}
				a.tell(b, "first")
				a.lose(b)
				if s.seed&4 != 0 {
					a.Remove(b.address())
				}
				wantErr(s, name, end(a), fabric.ErrLost)
				check(a.fabric.Close())
			})
		})
	}
}

// One task closes the peer while the link is down, and another sends to its address meanwhile.
func TestSendWaitsForAnEarlierPeerToFinishItsGoodbye(t *testing.T) {
	for _, ending := range []string{"resumed", "timed out", "given up by the peer"} {
		t.Run(ending, func(t *testing.T) { stage(t, 4, func(s *scene) { sendBehindAClose(s, ending) }) })
	}
}

func sendBehindAClose(s *scene, ending string) {
	a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
	if s.seed&2 != 0 {
		b.tell(a, "dialled")
	}
	back := a.tell(b, "first")
	s.sleep(peerTimeout / 2) // until all is confirmed
	conn := must(a.Peer(b.address()))
	heal := s.Partition(a.host, b.host)
	check(conn.Send(s.ctx, []byte("second")))
	var closed error
	closing := s.Go("close", func() { closed = conn.Close() })
	s.sleep(moment)
	s.Reset(a.host, b.host)
	s.sleep(moment)
	third := fabric.Op{Kind: fabric.Send, Endpoint: a.Endpoint, Addr: b.address(), Buf: []byte("third")}
	switch ending {
	case "resumed":
		heal()
		a.post(third) // a fresh dial would now come before the next attempt to resume
		check(closing.Wait(s.ctx))
		check(errors.Join(closed, s.collect(a.queue, 1)[0].Err))
		b.hear(a, "second")
		b.hear(a, "third")
		return
	case "timed out":
		a.post(third)
		s.sleep(peerTimeout)
		heal()
	default:
		back.Abort()
		heal()
		a.post(third)
		b.tell(a, "afresh")
	}
	check(closing.Wait(s.ctx))
	wantErr(s, "the close", closed, fabric.ErrLost)
	wantErr(s, "the send behind it", s.collect(a.queue, 1)[0].Err, fabric.ErrLost)
	a.wantGaps(b, 8, true)
}

// The peer shuts down, and is cut off once its goodbye has come. It then either goes on, or restarts.
func TestPeerThatIsCutOffInItsGoodbye(t *testing.T) {
	stage(t, 8, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		if s.seed&2 != 0 {
			must(a.Peer(b.address()))
		}
		conn := a.tell(b, "first")
		heal := s.Block(a.host, b.host)
		b.post(fabric.Op{Kind: fabric.Recv, Conn: conn, Buf: make([]byte, 8)})
		check(a.Send(s.ctx, b.address(), []byte("second")))
		leaving := b.host.Go("shutdown", func() { check(conn.Shutdown(s.ctx)) })
		s.sleep(moment)
		a.post(fabric.Op{Kind: fabric.Send, Endpoint: a.Endpoint, Addr: b.address(), Buf: []byte("third")})
		s.sleep(moment)
		if s.seed&4 != 0 {
			b.reboot()
			heal()
			s.within(moment, "the newcomer's message", func() { b.tell(a, "back") })
			wantErr(s, "the send behind the goodbye", s.collect(a.queue, 1)[0].Err, fabric.ErrLost)
			a.wantGaps(b, 8, true)
			check(a.Close())
			return
		}
		s.Reset(a.host, b.host)
		heal()
		check(leaving.Wait(s.ctx))
		check(s.collect(a.queue, 1)[0].Err)
		check(s.collect(b.queue, 1)[0].Err)
		b.hear(a, "third")
	})
}

func TestEndpointResumesUnseen(t *testing.T) {
	stage(t, 4, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		for _, to := range []*station{b, a} {
			conn := a.tell(to, "first")
			for cut := range 100 {
				s.ResetAfter(a.host, to.host, cut)
				a.wantGaps(to, 100, false)
				to.wantGaps(a, 100, false)
			}
			if a.tell(to, "last") != conn || conn.Info().Resumptions < 100 {
				s.Fatalf("the connection has become %+v", conn.Info())
			}
		}
		s.wantQuiet(a.events, b.events)
	})
}
