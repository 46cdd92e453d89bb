package drills

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	// beatGap is the time between two heartbeats, and instant is more than a few short frames take.
	beatGap, instant = drillTimeout / 10, moment / 20

	// A puppet that clogs its connection, by not reading, needs sockets that are soon full.
	mostCloggedBuffer = 4 << 10
)

// A puppetAct is a script for a puppet, which gets a Fabric of its own.
type puppetAct struct {
	run     func(*puppet)
	speaks  dialect // asGo or asC
	listens bool    // the Fabric dials it, and it speaks as Go
	cfg     fabric.Config
	timeout time.Duration // the puppet's PeerTimeout, if it is not the Fabric's
	clogs   bool          // it starts to read only when the script says so
}

// A puppet is a scripted peer that notes each frame that comes, and when. Unlike a rogue it can listen, and can be resumed.
// The comment of a puppet's script says what the puppet does, and what the Fabric must do in turn.
type puppet struct {
	*drill
	puppetAct
	fabric      *fabric.Fabric
	listener    *fabric.Listener
	conn        *fabric.Conn
	ops, events *fabric.Queue

	socket, door *sim.Socket // door is where it listens
	heard        []notedFrame
	news         *sim.Cond
	taken, said  uint64 // positions
	end          error  // of its input
}

// A notedFrame is a frame that a puppet has read, with the time of its arrival and the position of its end.
type notedFrame struct {
	frame
	at  time.Duration
	end uint64 // a position
}

// puppetShow returns a drill that runs each act in turn, unless the world's sockets are of the wrong size for it.
func puppetShow(acts ...puppetAct) func(*drill) {
	return inTurn(len(acts), func(d *drill, i int) {
		if d.Buffer < roomyBuffer || acts[i].clogs && d.Buffer > mostCloggedBuffer {
			return
		}
		d.perform(d.open(1, acts[i].cfg), acts[i])
	})
}

// eachPuppet gives each script a puppet of its own, on one Fabric.
func eachPuppet(scripts ...func(*puppet)) func(*puppet) {
	return func(p *puppet) {
		for _, script := range scripts[1:] {
			p.another(script)
		}
		scripts[0](p)
	}
}

// perform runs an act against a Fabric.
func (d *drill) perform(f *fabric.Fabric, act puppetAct) {
	first := puppet{drill: d, puppetAct: act, fabric: f, listener: d.listen(f, fabric.ListenOptions{}), ops: newQueue(f), events: newQueue(f)}
	first.another(act.run)
}

// another runs a script with a new puppet like p, on the same Fabric.
func (p *puppet) another(run func(*puppet)) {
	p = &puppet{drill: p.drill, puppetAct: p.puppetAct, fabric: p.fabric, listener: p.listener, ops: p.ops, events: p.events, news: p.NewCond()}
	var connected func()
	if p.listens {
		p.door = must(p.hosts[0].Listen(port))
		defer p.door.Close()
		connected = p.beside(func() { p.conn = must(p.fabric.Dial(p.ctx, p.at(0, port), fabric.DialOptions{Queue: p.events})) })
		p.admit(must(p.door.Accept(p.ctx)))
	} else {
		connected = p.beside(func() { p.conn = must(p.accept(p.listener, fabric.AcceptOptions{Queue: p.events})) })
		p.socket, _ = p.handshake(p.listener.Addr().AddrPort(), p.speaks, p.hello(cmReady))
	}
	connected()
	if !p.clogs {
		p.startReading()
	}
	run(p)
	p.conn.Abort()
	p.socket.Close()
	for _, q := range []*fabric.Queue{p.ops, p.events} {
		must(q.Wait(p.ctx, make([]fabric.Completion, 64), 0))
	}
}

// hello returns an accept or a ready, for a session that can be resumed.
func (p *puppet) hello(kind byte) []byte {
	return speech(kind, withField(sessionField, 1), withField(timeoutField, uint64(cmp.Or(p.timeout, drillTimeout))),
		withField(creditField, 1<<20), withField(eagerField, 64<<10), withField(requestsField, 256))
}

// admit accepts a dial, whose socket becomes the puppet's.
func (p *puppet) admit(socket *sim.Socket) {
	p.socket, p.end = socket, nil
	m := mockPeer{socket, p.drill}
	must(m.next(p.ctx))
	m.ask(p.hello(cmAccept))
}

// startReading starts a task that notes frames, until the socket ends or is replaced.
func (p *puppet) startReading() {
	socket := p.socket
	p.beside(func() {
		var input []byte
		for buf := make([]byte, 4<<10); socket == p.socket && p.end == nil; p.news.Broadcast() {
			n, err := socket.Read(p.ctx, buf)
			if socket == p.socket {
				input, p.end = p.note(append(input, buf[:n]...)), err
			}
		}
	})
}

// note notes the whole frames in b, and returns the rest.
func (p *puppet) note(b []byte) []byte {
	for f, size := range wholeFrames(binary.LittleEndian, &b) {
		if f.op != opResume && f.op != opReplay {
			p.taken += size
		}
		p.heard = append(p.heard, notedFrame{f, p.Now(), p.taken})
	}
	return b
}

func (p *puppet) write(b []byte) { _ = p.socket.Write(p.ctx, b) } // the Fabric may hang up first

// encode returns the bytes of frames, and counts them as sent.
func (p *puppet) encode(frames ...frame) []byte {
	b := encodeFrames(binary.LittleEndian, frames)
	p.said += uint64(len(b))
	return b
}

func (p *puppet) say(frames ...frame) { p.write(p.encode(frames...)) }

// beat sends a heartbeat that confirms all that has come.
func (p *puppet) beat(flags uint16) { p.say(frameOf(opBeat, p.taken).flagged(flags)) }

// await returns the next frame of a kind to come, and forgets those before it.
func (p *puppet) await(op byte) notedFrame {
	p.heard = nil
	found := func() int { return slices.IndexFunc(p.heard, func(f notedFrame) bool { return f.op == op }) }
	require(p.news.Wait(p.within(drillTimeout), func() bool { return found() >= 0 }) == nil, "no frame %#x has come", op)
	f := p.heard[found()]
	p.heard = p.heard[found()+1:]
	return f
}

// recent returns the frames that have come since the last call, apart from heartbeats and credit.
func (p *puppet) recent() []notedFrame {
	frames := slices.DeleteFunc(p.heard, func(f notedFrame) bool { return f.op == opBeat || f.op == opCredit })
	p.heard = nil
	return frames
}

// expect requires that, in an instant, the recent frames are of just these kinds.
func (p *puppet) expect(ops ...byte) []notedFrame {
	p.sleep(instant)
	frames := p.recent()
	require(slices.EqualFunc(frames, ops, func(f notedFrame, op byte) bool { return f.op == op }), "the frames %#x should have come, and not %+v", ops, frames)
	return frames
}

func (p *puppet) post(ops ...fabric.Op) {
	for i := range ops {
		ops[i].Conn = p.conn
	}
	must(p.ops.Post(ops...))
}

// waitsFor requires what the connection's Info says that it is waiting for.
func (p *puppet) waitsFor(words string) {
	got := p.conn.Info().Waiting
	require(got == words, "a connection waits for %q, and should for %q", got, words)
}

// clog sends messages until the sockets are full, and returns how many.
func (p *puppet) clog(size int) (n int) {
	for ; p.conn.Info().Waiting == ""; n++ {
		p.post(sendOf(size))
		p.sleep(instant / 2)
	}
	p.waitsFor("output waits for room in the socket")
	return n
}

// expose registers memory under memoryKey.
func (p *puppet) expose(size int) *fabric.Region {
	return must(p.fabric.Register(make([]byte, size), fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(memoryKey))}))
}

// access returns a read or a write, in the puppet's dialect. A write has all its payload.
func (p *puppet) access(op byte, id, key uint64, at, size int) frame {
	f := frameOf(op, uint64(at), uint64(size), key).ranges(1)
	if p.speaks == asGo {
		f.words = append(f.words, 0, id)
	}
	if op == opWrite {
		return f.flagged(wantAck).carrying(size)
	}
	return f
}

// until calls each, unless it is nil, at the pace of heartbeats. It returns nil at the limit, or the connection's error once that has ended.
func (p *puppet) until(limit time.Duration, each func()) error {
	var event [1]fabric.Completion
	for end := p.Now() + limit; p.Now() < end; {
		next := min(p.Now()+beatGap, end)
		if each != nil {
			each()
		}
		if errOf(p.events.Wait(p.within(next-p.Now()), event[:], 1)) == nil {
			return event[0].Err
		}
	}
	return nil
}

// outlasts requires that the connection lives for longer than it would take to give up on a peer that is stuck.
func (p *puppet) outlasts(each func()) { succeeds(p.until(drillTimeout+5*beatGap/2, each)) }

// endsAfter requires that the connection ends after least, and at most slack later.
func (p *puppet) endsAfter(least, slack time.Duration, each func(), kind error, words ...string) {
	p.takesUpTo(least, least+slack, func() { fails(p.until(least+slack+instant, each), kind, words...) })
}

// beforeTick returns just before the Fabric's next heartbeat is due.
func (p *puppet) beforeTick() {
	p.await(opBeat)
	p.beat(0)
	p.sleep(beatGap - 2*instant)
}
