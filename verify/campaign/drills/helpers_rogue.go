package drills

import (
	"encoding/binary"
	"net/netip"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// The limits of a rogue's victim, and the raw keys of its regions, which have regionBytes each.
const (
	victimEager, victimWindow, victimRequests = 64, 1 << 10, 2
	memoryKey, fileKey, regionBytes           = 1, 2, 64
)

// A rogue is a scripted peer that sends whatever frames it is told to. Its victim is the connection under test.
type rogue struct {
	*drill
	socket *sim.Socket
	speaks dialect
	order  interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
	victim *fabric.Conn
	credit int    // what the listener's answer has granted
	taken  uint64 // bytes of frames
	unseen []byte // those of them that no talk has looked at
	deaf   bool   // it does not close when its victim has
}

// victim opens a Fabric for rogues to dial, which has small limits, a region in memory and one in a file, and does not resume.
func (d *drill) victim(cfg fabric.Config) (*fabric.Fabric, *fabric.Listener) {
	cfg.EagerLimit, cfg.MaxRequests, cfg.NoResume = victimEager, victimRequests, true
	f := d.open(1, cfg)
	must(f.Register(make([]byte, regionBytes), fabric.RegionOptions{Access: readWrite | fabric.RemoteAtomic, RawKey: new(uint64(memoryKey))}))
	must(f.RegisterFile(emptyFile{}, regionBytes, fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(fileKey))}))
	return f, d.listen(f, fabric.ListenOptions{})
}

// An emptyFile takes every read and write, and moves no bytes.
type emptyFile struct{}

func (emptyFile) ReadAt(b []byte, _ int64) (int, error)  { return len(b), nil }
func (emptyFile) WriteAt(b []byte, _ int64) (int, error) { return len(b), nil }

// knock returns a rogue that has made its handshake. The caller has it accepted, and sets its victim.
func (d *drill) knock(addr netip.AddrPort, speaks dialect) *rogue {
	socket, answer := d.handshake(addr, speaks, speech(cmReady, withField(sessionField, 1), withField(featuresField, 0),
		withField(creditField, victimWindow), withField(eagerField, victimEager), withField(requestsField, victimRequests)))
	r := &rogue{drill: d, socket: socket, speaks: speaks, order: binary.LittleEndian, credit: int(answer.hello[creditField])}
	if speaks == asBigEndianC {
		r.order = binary.BigEndian
	}
	return r
}

// admitRogue returns a rogue that the listener has accepted, and that does not read yet.
func (d *drill) admitRogue(l *fabric.Listener, speaks dialect, opts fabric.AcceptOptions) *rogue {
	var victim *fabric.Conn
	accepted := d.beside(func() { victim = must(d.accept(l, opts)) })
	r := d.knock(l.Addr().AddrPort(), speaks)
	accepted()
	r.victim = victim
	return r
}

// rogue returns a rogue that the listener has accepted, and that reads all that comes.
func (d *drill) rogue(l *fabric.Listener, speaks dialect, shared *fabric.Endpoint) *rogue {
	r := d.admitRogue(l, speaks, fabric.AcceptOptions{Shared: shared})
	r.drain()
	return r
}

// drain starts to read all that comes.
func (r *rogue) drain() {
	r.beside(func() {
		buf := make([]byte, 256)
		for n, err := r.socket.Read(r.ctx, buf); err == nil; n, err = r.socket.Read(r.ctx, buf) {
			r.taken, r.unseen = r.taken+uint64(n), append(r.unseen, buf[:n]...)
		}
		if !r.deaf {
			r.socket.Close()
		}
	})
}

// send sends frames for as long as the victim lives, and gives it time to answer each.
func (r *rogue) send(frames ...frame) {
	for _, f := range frames {
		if r.victim.Info().Err == nil {
			_ = r.socket.Write(r.ctx, f.bytes(r.order)) // the victim may hang up first
			r.sleep(moment / 10)
		}
	}
}
