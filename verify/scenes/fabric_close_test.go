package scenes

import (
	"os"
	"testing"

	"github.com/fabric/fabric"
)

func TestFabricCloseKeepsItsLimitForAStreamThatClosesMeanwhile(t *testing.T) {
	for _, loops := range []int{1, 3} {
		stage(t, 2, func(s *scene) {
			client, server := s.node("client", fabric.Config{Loops: loops}), s.node("server", fabric.Config{Window: 32 << 10})
			// The peer reads nothing, so each stream has output left.
			var stalled [4]*fabric.Stream
			for i := range stalled {
				stalled[i], _ = s.streams(client, server)
				check(stalled[i].SetWriteDeadline(s.after(moment)))
				_, err := stalled[i].Write(make([]byte, 1<<20))
				wantErr(s, "the write", err, os.ErrDeadlineExceeded)
			}
			check(stalled[0].Close())
			s.Go("late closer", func() {
				s.sleep(peerTimeout / 2)
				for _, stream := range stalled[1:] {
					check(stream.Close())
				}
			})
			start := s.Now()
			check(client.Close())
			wantBetween(s, "Fabric.Close", s.Now()-start, peerTimeout-moment, peerTimeout+moment)
		})
	}
}
