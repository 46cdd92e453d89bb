package scenes

import (
	"bytes"
	"testing"

	"github.com/fabric/fabric"
)

// fetches are the ways in which the client's NIC fetches the server's bytes into buf.
var fetches = map[string]func(s *scene, p pair, from, buf []byte){
	"read": func(s *scene, p pair, from, buf []byte) {
		key := must(p.server.Register(from, fabric.RegionOptions{Access: fabric.RemoteRead})).Key()
		check(p.near.Read(s.ctx, key, 0, buf))
	},
	"pull": func(s *scene, p pair, from, buf []byte) {
		check(p.far.post(fabric.Op{Kind: fabric.Send, Buf: bytes.Clone(from)}))
		must(p.near.Recv(s.ctx, buf))
		check(p.far.next().Err)
	},
}

func TestAReadOnIWARPShowsThePeerOnlyItsBuffer(t *testing.T) {
	const size = 8 << 10
	for name, fetch := range fetches {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				q := &quirk{config: inChunks, maxInline: 256}
				p := s.quirkyPair(way{iWARP, byCM}, q)
				memory, _ := p.client.registered(3 * size)
				buf := memory[size : 2*size]
				fetchNew := func() (direct bool) {
					from, before := bytes.Repeat([]byte{buf[0] + 1}, size), p.client.Stats().DirectBytes
					fetch(s, p, from, buf)
					if !bytes.Equal(buf, from) {
						s.Fatal("the wrong bytes came")
					}
					return p.client.Stats().DirectBytes > before
				}

				q.writable = nil
				fetchNew() // the first message is copied
				s.sleep(moment)
				if !fetchNew() || len(q.writable) == 0 {
					s.Fatal("the NIC did not fetch the bytes")
				}
				for _, shown := range q.writable {
					if &shown[0] != &buf[0] || len(shown) != size {
						s.Fatalf("%d bytes could be written, for a buffer of %d", len(shown), size)
					}
				}

				p.client.SetMemlock(1)
				if fetchNew() || p.client.Stats().FailedRegistrations == 0 {
					s.Fatal("a buffer that cannot be registered was not copied")
				}
			})
		})
	}
}

// Soft-iWARP answers an empty read wrongly while it is sending, so none confirms a write.
func TestAWriteOnIWARPHasLandedWhenItCompletes(t *testing.T) {
	for name, access := range map[string]fabric.Access{"by a read": allRights, "by a message": fabric.RemoteWrite} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				q := new(quirk)
				p := s.quirkyPair(way{iWARP, byCM}, q)
				near, client, server := p.near, p.client, p.server
				local, _ := client.expose(4096)
				local[len(local)-1] = 1
				remote := make([]byte, len(local))
				region := must(server.Register(remote, fabric.RegionOptions{Access: access}))
				check(near.Write(s.ctx, region.Key(), 0, local))
				landed := remote[len(remote)-1] == 1
				s.sleep(moment)
				if direct := client.Stats().DirectBytes; !landed || direct != 4096 || q.emptyReads > 0 || region.Writes() != 1 {
					s.Fatalf("landed: %v; %d bytes direct, %d empty reads, %d writes counted", landed, direct, q.emptyReads, region.Writes())
				}
			})
		})
	}
}
