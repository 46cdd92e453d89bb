package scenes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

func (s *scene) wantSent(q *quirk, inHex string) {
	s.Helper()
	pattern := regexp.MustCompile("^" + strings.ReplaceAll(inHex, " ", "") + "$")
	if !slices.ContainsFunc(q.sent, pattern.MatchString) {
		s.Fatalf("%s is not among:\n%s", inHex, strings.Join(q.sent, "\n"))
	}
}

// Both ends run the same code, so a change of format would go unnoticed but for these fixed
// bytes.
func TestBytesOfVersion2OnAQueuePair(t *testing.T) {
	play(t, 0, func(s *scene) {
		q := &quirk{}
		p := s.quirkyPair(way{roce, byCM}, q)
		s.wantSent(q, "01000000 0382000002020000 474f464142524551 ....000000000000 0100000000000000 .+") // one receive posted anew, and ready
		s.wantSent(q, "00000000 0300000000001000 1500000000000000 68656c6c6f")                           // none, and a message

		from := must(p.client.Endpoint(s.ctx, byCM+"client:1", fabric.EndpointOptions{Datagram: true}))
		to := must(p.server.Endpoint(s.ctx, byCM+"server:1", fabric.EndpointOptions{Datagram: true}))
		check(from.Send(s.ctx, to.Addr(), []byte("hi")))
		s.wantSent(q, "00000000000000000000ffff0a000001 0001 6869") // the sender's IP and port
		if key := fmt.Sprintf("%#x", core.DatagramKey); key != "0xfab1c01" {
			s.Fatalf("the queue key is %s", key)
		}
	})
}
