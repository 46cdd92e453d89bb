package scenes

import (
	"bytes"
	"testing"

	"github.com/fabric/fabric"
)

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
