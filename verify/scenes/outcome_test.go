package scenes

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// A message takes several round trips to arrive, and the receiver polls with a shorter deadline.
func TestAReceivesDeadlineDestroysNoMessageThatWasSent(t *testing.T) {
	const messages = 20
	for name, size := range map[string]int{"short": 48 << 10, "long": 100 << 10} {
		t.Run(name, func(t *testing.T) {
			playWithBuffers(t, 16<<10, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				s.roundTrip(p.client, p.server, 10*time.Millisecond)
				var sent, received []byte // the messages' numbers
				sending := s.Go("send", func() {
					for i := range byte(messages) {
						err := p.near.Send(s.ctx, bytes.Repeat([]byte{i}, size))
						if err == nil {
							sent = append(sent, i)
						} else {
							wantErr(s, "a send", err, fabric.ErrAbandoned)
						}
					}
					check(p.near.Shutdown(s.ctx))
				})
				timeouts, buf := 0, make([]byte, size)
				for turn, err := 0, error(nil); !errors.Is(err, fabric.ErrShutdown); turn++ {
					ctx, cancel := s.WithTimeout(s.ctx, time.Duration(1+turn%8)*15*time.Millisecond)
					_, err = p.far.Recv(ctx, buf)
					cancel()
					if err == nil && bytes.Count(buf, buf[:1]) == size {
						received = append(received, buf[0])
					} else if errors.Is(err, fabric.ErrTimeout) {
						timeouts++
					}
				}
				check(sending.Wait(s.ctx))
				if !bytes.Equal(sent, received) || name == "short" && len(sent) != messages || len(sent) == 0 || timeouts == 0 {
					s.Fatalf("sent %v and received %v, with %d timeouts", sent, received, timeouts)
				}
			})
		})
	}
}

func TestAReceiveOutlastsItsSendersCancel(t *testing.T) {
	for name, after := range map[string]int{"as an offer": 0, "in mid-transfer": bulk / 8} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				buf := make([]byte, bulk)
				receiving := s.Go("receive", func() {
					if got := buf[:must(p.far.Recv(s.ctx, buf))]; string(got) != "next" {
						s.Fatalf("received %d other bytes", len(got))
					}
				})
				s.sleep(moment)
				check(p.near.post(fabric.Op{Kind: fabric.Send, Buf: noise(bulk)}))
				for carried := s.countData(p.server.Host); *carried < after; {
					s.sleep(instant)
				}
				p.near.queue.Cancel(p.near.posted)
				wantErr(s, "the send", p.near.next().Err, fabric.ErrCanceled)
				check(p.near.Send(s.ctx, []byte("next")))
				check(receiving.Wait(s.ctx))
			})
		})
	}
}
