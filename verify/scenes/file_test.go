package scenes

import (
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestAFileThatIsCutShortLosesItsEnd(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p, file, got := s.tcpPair(fabric.Config{}), s.NewFile(sim.FileConfig{}), make([]byte, 8)
		key := must(p.server.RegisterFile(file, 8, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite})).Key()
		check(p.near.Write(s.ctx, key, 0, []byte("abcdefgh")))
		file.Truncate(4)
		wantErr(s, "a read past the end", p.near.Read(s.ctx, key, 0, got), fabric.ErrFile)
		file.Truncate(8)
		check(p.near.Read(s.ctx, key, 0, got))
		if string(got) != "abcd\x00\x00\x00\x00" {
			s.Fatalf("the file has grown again to %q", got)
		}
	})
}
