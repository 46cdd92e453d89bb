package scenes

import (
	"testing"

	"github.com/fabric/fabric"
)

func TestClosedQueueReturnsTheCreditOfItsMessages(t *testing.T) {
	const rounds, messages = 20, 16
	stage(t, 2, func(s *scene) {
		server := s.node("server", fabric.Config{Window: 32 << 10})
		near, far := s.connect(s.node("client", fabric.Config{}), server)
		for round := range rounds {
			q := must(server.NewQueue(fabric.QueueOptions{}))
			must(q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Conn: far.Conn, Buf: make([]byte, 1024)}))
			ctx, cancel := s.WithTimeout(s.ctx, peerTimeout)
			for range messages {
				if _, err := near.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: ordinal(round)}); err != nil {
					s.Fatalf("after %d closed queues: %v", round, err)
				}
			}
			cancel()
			check(q.Close())
		}
	})
}

func TestClosedQueueReturnsTheBudgetAndKeepsItsEvents(t *testing.T) {
	const notifications = 200 // past a connection's own 32 KiB
	for name, collects := range map[string]bool{"abandoned": false, "collected later": true} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				server := s.node("server", fabric.Config{})
				near, far := s.connect(s.node("client", fabric.Config{}), server)
				_, key := server.expose(8)
				for i := range uint64(notifications) {
					check(near.WriteNotify(s.ctx, key, 0, nil, i))
				}
				if server.Stats().BufferedBytes == 0 {
					s.Fatal("the notifications took nothing from the budget")
				}
				check(far.queue.Close())
				check(far.queue.Close())
				check(far.Close())
				if collects {
					for i, event := range s.collect(far.queue, notifications) {
						if event.Kind != fabric.Notified || event.Data != uint64(i) || event.Conn != far.Conn {
							s.Fatalf("event %d is %+v", i, event)
						}
					}
				}
				s.sleep(moment)
				if stats := server.Stats(); stats.BufferedBytes != 0 || stats.Conns != 0 {
					s.Fatalf("%d bytes and %d connections are still held", stats.BufferedBytes, stats.Conns)
				}
			})
		})
	}
}

func TestClosedQueueTellsOfAMessageThatAMultiReceiveHadMatched(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.connect(client, server)
		check(near.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, 100<<10)}))
		s.sleep(moment)
		defer client.Pause()() // so that the offer gets no bytes
		q := must(server.NewQueue(fabric.QueueOptions{}))
		must(q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Conn: far.Conn, Buf: make([]byte, 200<<10)}))
		check(q.Close())
		done := s.collect(q, 2)
		wantErr(s, "the part", done[0].Err, fabric.ErrConsumed)
		wantErr(s, "the receive", done[1].Err, fabric.ErrClosed)
	})
}
