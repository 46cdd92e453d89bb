package scenes

import (
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// postChain posts a receive, and behind it two sends. Their ids are 1 to 3.
func postChain(e *end) {
	must(e.queue.Post(
		fabric.Op{Kind: fabric.Recv, ID: 1, Conn: e.Conn},
		fabric.Op{Kind: fabric.Send, ID: 2, Conn: e.Conn, Flags: fabric.Chained, Buf: []byte("second")},
		fabric.Op{Kind: fabric.Send, ID: 3, Conn: e.Conn, Flags: fabric.Chained, Buf: []byte("third")},
	))
}

// wantEndings takes one completion for each error, with the ids from first on.
func (e *end) wantEndings(first uint64, errs ...error) {
	e.scene.Helper()
	for i, done := range e.scene.collect(e.queue, len(errs)) {
		if done.ID != first+uint64(i) {
			e.scene.Fatalf("completion %d is %+v", i, done)
		}
		wantErr(e.scene, done.Kind.String(), done.Err, errs[i])
	}
}

func (e *end) wantMessages(texts ...string) {
	e.scene.Helper()
	buf := make([]byte, 16)
	for _, text := range texts {
		if got := buf[:must(e.Recv(e.scene.ctx, buf))]; string(got) != text {
			e.scene.Fatalf("received %q, want %q", got, text)
		}
	}
}

// The chained sends are short and have credit, yet must wait. One outside the chain need not.
func TestChainHoldsBackOnlyItsOwnSends(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		postChain(p.near)
		check(p.near.Send(s.ctx, []byte("outside")))
		check(p.far.Send(s.ctx, nil))
		p.near.wantEndings(1, nil, nil, nil)
		p.far.wantMessages("outside", "second", "third")
	})
}

func TestShortSendReleasesItsChain(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(noTimers)
		send := func(id uint64, flags fabric.Flags, text string) fabric.Op {
			return fabric.Op{Kind: fabric.Send, ID: id, Conn: p.near.Conn, Flags: flags, Buf: []byte(text)}
		}
		must(p.near.queue.Post(send(1, 0, "alone"), send(2, 0, "head"), send(3, fabric.Chained, "tail")))
		s.within(moment, "the chain", func() { p.near.wantEndings(1, nil, nil, nil) })
		p.far.wantMessages("alone", "head", "tail")
	})
}

func TestCancelInTheMiddleOfAChainSparesItsHead(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		postChain(p.near)
		p.near.queue.Cancel(2)
		p.near.wantEndings(2, fabric.ErrCanceled, fabric.ErrChain)
		check(p.far.Send(s.ctx, nil))
		p.near.wantEndings(1, nil)
		s.exchange(p.near.Conn, p.far.Conn) // which would receive a send of the chain
	})
}

func TestChainEndsBeforeItsConnectionsFinalEvent(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		postChain(p.near)
		p.server.die((*sim.Host).Crash)
		p.near.wantEndings(1, fabric.ErrReset, fabric.ErrChain, fabric.ErrChain)
		wantErr(s, "the final event", p.near.next().Err, fabric.ErrReset)
	})
}

func TestShutdownWaitsForAChain(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		postChain(p.near)
		leaving := s.Go("shutdown", func() { check(p.near.Shutdown(s.ctx)) })
		s.sleep(moment)
		check(p.far.Send(s.ctx, nil))
		check(leaving.Wait(s.ctx))
		p.near.wantEndings(1, nil, nil, nil)
		p.far.wantMessages("second", "third")
	})
}
