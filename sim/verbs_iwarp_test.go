package sim_test

import (
	"bytes"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// A spy is a host that notes the memory that it lets peers write.
type spy struct {
	*sim.Host
	writable [][]byte
}

type spyDevice struct {
	core.Device
	spy *spy
}

type spyNIC struct {
	core.NIC
	spy *spy
}

func (s *spy) Seams() core.Host {
	seams := s.Host.Seams()
	load := seams.Device
	seams.Device = func() (core.Device, *core.Error) {
		device, err := load()
		return spyDevice{device, s}, err
	}
	return seams
}

func (d spyDevice) Open(name string) (core.NIC, core.Errno) {
	nic, errno := d.Device.Open(name)
	return spyNIC{nic, d.spy}, errno
}

func (n spyNIC) Register(memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	if access&core.RemoteWrite != 0 {
		n.spy.writable = append(n.spy.writable, memory)
	}
	return n.NIC.Register(memory, access)
}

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
				p := pair{server: s.nodeWith("server", inChunks, iWARP, byCM), client: s.nodeWith("client", inChunks, iWARP, byCM)}
				spy := &spy{Host: p.client.Host}
				check(p.client.Close())
				p.client.config.Host = spy
				p.client.open()
				p.near, p.far = s.connect(p.client, p.server)
				memory, _ := p.client.registered(3 * size)
				buf := memory[size : 2*size]
				fetchNew := func() (direct bool) {
					from, before := bytes.Repeat([]byte{buf[0] + 1}, size), p.client.Stats().DirectBytes
					if fetch(s, p, from, buf); !bytes.Equal(buf, from) {
						s.Fatal("the wrong bytes came")
					}
					return p.client.Stats().DirectBytes > before
				}

				spy.writable = nil
				fetchNew() // the first message is copied
				if s.sleep(moment); !fetchNew() || len(spy.writable) == 0 {
					s.Fatal("the NIC did not fetch the bytes")
				}
				for _, shown := range spy.writable {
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
