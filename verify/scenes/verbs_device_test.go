package scenes

import (
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tap"
)

// A quirk makes the model's NIC behave as some hardware does, and notes what it is asked.
type quirk struct {
	fabric.Host
	config    fabric.Config // of both ends
	maxInline int

	inlined, longestInline int
	emptyReads             int
	writable               [][]byte // the memory that it lets peers write
	sent                   []string // in hexadecimal
}

type (
	quirkyDomain struct {
		core.Domain
		*quirk
	}
	quirkyQP struct {
		core.QP
		*quirk
	}
)

func (q *quirk) Seams() core.Host {
	seams := q.Host.Seams()
	load := seams.Device
	seams.Device = func() (core.Device, *core.Error) {
		device, err := load()
		return tap.Domains(device, func(d core.Domain) core.Domain { return quirkyDomain{d, q} }), err
	}
	return seams
}

func (n quirkyDomain) Register(memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	if access&core.RemoteWrite != 0 {
		n.writable = append(n.writable, memory)
	}
	return n.Domain.Register(memory, access)
}

func (n quirkyDomain) NewQP(config core.QPConfig) (core.QP, core.Errno) {
	if config.Caps.InlineBytes > n.maxInline {
		return nil, core.EINVAL
	}
	qp, errno := n.Domain.NewQP(config)
	return quirkyQP{qp, n.quirk}, errno
}

func (qp quirkyQP) PostSend(work []core.SendWork) (int, core.Errno) {
	for _, w := range work {
		if w.Verb == core.VerbRead && len(w.Segments[0].Buf) == 0 {
			qp.emptyReads++
		}
		var whole []byte
		for _, segment := range w.Segments {
			whole = append(whole, segment.Buf...)
		}
		if w.Verb == core.VerbSend {
			qp.sent = append(qp.sent, fmt.Sprintf("%x", whole))
		}
		if w.Flags&core.SendInline != 0 {
			qp.inlined, qp.longestInline = qp.inlined+1, max(qp.longestInline, len(whole))
		}
	}
	return qp.QP.PostSend(work)
}

// quirkyPair connects over verbs from a host with q.
func (s *scene) quirkyPair(w way, q *quirk) (p pair) {
	p.client, p.server = s.nodeWith("client", q.config, w.nic, w.scheme), s.nodeWith("server", q.config, w.nic, w.scheme)
	check(p.client.Close())
	q.Host, p.client.config.Host = p.client.Host, q
	p.client.open()
	p.near, p.far = s.connect(p.client, p.server)
	s.wantVerbs(p.near)
	s.exchange(p.near.Conn, p.far.Conn)
	return p
}

func (s *scene) wantVerbs(ends ...*end) {
	s.Helper()
	for _, e := range ends {
		if info := e.Info(); info.Transport != "verbs" {
			s.Fatalf("the connection is on %s: %v", info.Transport, info.Fallback)
		}
	}
}

func TestShortSendsAreInlineUpToWhatTheNICTakes(t *testing.T) {
	for _, most := range []int{0, 100, 256} {
		t.Run(fmt.Sprint(most), func(t *testing.T) {
			play(t, 0, func(s *scene) {
				q := &quirk{maxInline: most}
				near := s.quirkyPair(way{nic: roce}, q).near
				before := q.inlined
				check(near.Send(s.ctx, []byte("short")))
				inline := q.inlined > before
				check(near.Send(s.ctx, make([]byte, 200)))
				if inline != (most > 0) || q.longestInline > most {
					s.Fatalf("a short send was inline: %v; the longest that was had %d bytes", inline, q.longestInline)
				}
				check(near.Close())
			})
		})
	}
}

func TestManyReadsOnIWARPLockLittleMemory(t *testing.T) {
	const reads, size = 500, 4096
	stage(t, 2, func(s *scene) {
		p := s.pair(way{sim.NICConfig{Kind: sim.IWARP, Memlock: 1 << 20}, byCM}, fabric.Config{})
		local, _ := p.client.expose(size)
		_, key := p.server.expose(size)
		for range reads {
			check(p.near.post(fabric.Op{Kind: fabric.Read, Key: key, Buf: local}))
		}
		for _, done := range s.collect(p.near.queue, reads) {
			check(done.Err)
		}
		if stats := p.client.Stats(); stats.DirectBytes != reads*size {
			s.Fatalf("the NIC has moved %d bytes, and %d registrations failed", stats.DirectBytes, stats.FailedRegistrations)
		}
	})
}
