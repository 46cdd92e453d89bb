// Package rdma makes connections of queue pairs.
//
// Between Go peers a Channel is a byte stream of SENDs, so that the handshake, the
// frames and the data machine are those of TCP, and it moves registered memory by
// itself for that machine. A libfabric peer's bare SENDs are translated to and from
// the frames of its tcp provider. With rdma_cm, a Call becomes one or the other.
package rdma

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/timer"
)

const (
	// receiveID marks the ids of receives. Those of sends count up from 1.
	receiveID = 1 << 63
	// maxLinger bounds the wait for the last sends of a link that is closed.
	maxLinger = time.Second
)

// Env is what the links of one engine have in common.
type Env struct {
	*core.Config
	Clock       *timer.Clock
	Stats       *core.Stats
	Transferred *list.List[link.Transfer]
	// Soon calls a function once no machine is in the middle of something.
	Soon func(func())

	closed      bool
	lingering   list.List[base]
	completions [core.MaxCompletions]core.WorkCompletion
	sends       [core.MaxWork]core.SendWork
	receives    [core.MaxWork]core.RecvWork
	segments    [2][core.MaxWork][1]core.Segment
}

// Close cuts short the links that wait for their last sends.
func (env *Env) Close() {
	env.closed = true
	for env.lingering.Len() > 0 {
		env.lingering.Front().destroy()
	}
}

// A Movable is a core.Stream of this package.
type Movable interface {
	core.Stream
	// MoveTo gives it, unwatched, to another engine.
	MoveTo(env *Env)
	// Where names the device, port and GID.
	Where() core.Place
}

// A protocol is what runs on a link.
type protocol interface {
	// received is given the completion of a receive, and retired the id of a send
	// that has completed with all before it.
	received(slot int, c *core.WorkCompletion)
	retired(id uint64)
	ready() core.Events
	// released follows the end of the NIC's work.
	released()
}

// A link is a queue pair that behaves as a level-triggered socket. Beside it runs a
// TCP connection or a call of rdma_cm, whose end says that the peer has closed.
type base struct {
	env           *Env
	pair          core.Pair
	protocol      protocol
	socket        core.Stream
	call          core.Call
	local, remote netip.AddrPort

	memory []byte // for messages
	key    uint32

	posted, done uint64   // ids of sends
	newest       uint64   // the highest that has completed
	reads        []uint64 // those of reads in flight, at most a send queue of them
	sends, recvs int      // described in env, and not yet posted

	nudges     int    // that are left
	nudged     uint64 // the id of the last
	nudgeTimer timer.Timer

	events  core.Events
	handler core.Handler
	timer   timer.Timer
	node    list.Node[base]
	err     *core.Error
	closed  bool
	gone    bool
}

func (l *base) init(env *Env, pair core.Pair, p protocol) {
	l.env, l.pair, l.protocol = env, pair, p
	l.timer.Fire, l.nudgeTimer.Fire = l.handleTimeout, l.nudge
}

// allocate registers the memory for messages, and then calls done unless l has closed.
func (l *base) allocate(size int, done func()) {
	memory, access := make([]byte, size), core.LocalWrite
	if l.pair.Info().IWARP {
		access |= core.RemoteWrite // it reads by having the peer write
	}
	l.pair.Register(memory, access, func(mr core.MR, err *core.Error) {
		if l.closed {
			return
		}
		l.fail(err)
		if err == nil {
			l.memory, l.key = memory, mr.LocalKey()
		}
		done()
	})
}

// Where implements Movable.
func (l *base) Where() core.Place { return l.pair.Info().Where }

// MoveTo implements Movable.
func (l *base) MoveTo(env *Env) {
	l.env = env
	l.pair.MoveTo(env.RDMA)
	if l.socket != nil {
		env.IO.Adopt(l.socket)
	} else {
		l.call.MoveTo(env.RDMA)
	}
}

func (l *base) LocalAddr() netip.AddrPort        { return l.local }
func (l *base) RemoteAddr() netip.AddrPort       { return l.remote }
func (l *base) Established() (bool, *core.Error) { return l.err == nil, l.err }
func (l *base) KeepAlive(time.Duration) bool     { return true }

// fail notes the first failure, unless a later one explains it.
func (l *base) fail(err *core.Error) {
	if l.err == nil || err != nil && err.Code == core.DeviceGone {
		l.err = err
	}
}

// send describes a work request for the next flush, and returns it with its id set.
func (l *base) send(verb core.Verb, buf []byte, key uint32) *core.SendWork {
	if l.sends == core.MaxWork {
		l.flush()
	}
	l.posted++
	if verb == core.VerbRead {
		l.reads = append(l.reads, l.posted)
	}
	work := &l.env.sends[l.sends]
	*work = core.SendWork{ID: l.posted, Verb: verb}
	if len(buf) > 0 {
		l.env.segments[0][l.sends][0] = core.Segment{Buf: buf, Key: key}
		work.Segments = l.env.segments[0][l.sends][:]
	}
	if verb <= core.VerbSendImmediate && len(buf) > 0 && len(buf) <= l.pair.Info().Inline {
		work.Flags = core.SendInline
	}
	l.sends++
	return work
}

// receive describes a receive for the next flush.
func (l *base) receive(slot int, buf []byte) {
	if l.recvs == core.MaxWork {
		l.flush()
	}
	l.env.segments[1][l.recvs][0] = core.Segment{Buf: buf, Key: l.key}
	l.env.receives[l.recvs] = core.RecvWork{ID: receiveID | uint64(slot), Segments: l.env.segments[1][l.recvs][:]}
	l.recvs++
}

// flush posts what has been described, receives first because sends may announce them.
func (l *base) flush() {
	env := l.env
	if l.recvs > 0 && l.err == nil {
		env.Stats.Doorbells++
		l.fail(l.pair.PostRecv(env.receives[:l.recvs]))
	}
	if l.sends > 0 && l.err == nil {
		env.Stats.Doorbells++
		l.fail(l.pair.PostSend(env.sends[:l.sends]))
	}
	clear(env.segments[0][:l.sends])
	clear(env.segments[1][:l.recvs])
	l.sends, l.recvs = 0, 0
}

// probe posts a write of nothing. Its completion shows that the peer's NIC has all
// that went before.
func (l *base) probe() {
	l.send(core.VerbWrite, nil, 0).Flags = core.SendSignaled
	l.flush()
}

// pump takes all completions.
func (l *base) pump() {
	for n := core.MaxCompletions; n > 0 && !l.gone; {
		var err *core.Error
		n, err = l.pair.Poll(l.env.completions[:])
		for i := range n {
			l.complete(&l.env.completions[i])
		}
		l.fail(err)
		if n < core.MaxCompletions {
			break
		}
	}
}

func (l *base) complete(c *core.WorkCompletion) {
	switch {
	case c.Status == core.WorkRetriesExceeded:
		l.env.Marks.Hit(mark.RetriesExceeded)
		l.fail(core.Errorf(core.Unreachable, "its NIC does not answer"))
	case c.Status == core.WorkFlushed && l.call != nil && l.call.State().Phase == core.CallEnded:
		l.fail(l.call.State().Err)
	case c.Status == core.WorkFlushed && l.pair.Info().IWARP:
		l.fail(core.EOF) // there a disconnect flushes the pair before rdma_cm tells of it
	case c.Status != core.WorkOK:
		l.fail(core.Errorf(core.Reset, "the queue pair has failed: %v", c.Status))
	case c.ID&receiveID != 0:
		l.nudges = 0
		l.protocol.received(int(c.ID&^receiveID), c)
	case l.err == nil:
		l.retireUpTo(c.ID)
	}
}

// retireUpTo takes a send's completion, which stands for those before it too. But it stops
// at a read in flight, since Soft-iWARP completes later sends and writes ahead of that.
func (l *base) retireUpTo(id uint64) {
	l.newest = max(l.newest, id)
	if i := slices.Index(l.reads, id); i >= 0 {
		l.reads = slices.Delete(l.reads, 0, i+1)
	}
	for l.done < l.newest && (len(l.reads) == 0 || l.done+1 < l.reads[0]) {
		l.done++
		l.protocol.retired(l.done)
	}
}

// Watch implements core.Socket.
func (l *base) Watch(events core.Events, h core.Handler) *core.Error {
	was := l.events
	l.events, l.handler = events, h
	if events == was || l.closed {
		return nil
	}
	if events == 0 {
		l.env.Clock.Stop(&l.timer)
		l.env.Clock.Stop(&l.nudgeTimer)
		return l.watch(nil)
	}
	l.awaitNudge()
	l.recheck() // something may have come while nobody looked
	return l.watch(l)
}

func (l *base) watch(h core.Handler) *core.Error {
	err := l.pair.Watch(h)
	switch {
	case l.call != nil:
		return cmp.Or(err, l.call.Watch(h))
	case l.socket != nil && h != nil && l.err == nil:
		return cmp.Or(err, l.socket.Watch(core.Readable, (*sideWatch)(l)))
	case l.socket != nil:
		l.socket.Watch(0, nil)
	}
	return err
}

// A sideWatch waits for the end of a link's TCP connection.
type sideWatch base

func (w *sideWatch) HandleReady(core.Events) {
	l := (*base)(w)
	n, err := l.socket.Read([][]byte{make([]byte, 1)})
	if n > 0 {
		err = core.Errorf(core.Protocol, "bytes on the TCP connection beside a queue pair")
	}
	if err != nil {
		l.pump() // the peer's last messages came first
		l.fail(err)
		l.socket.Watch(0, nil)
		l.HandleReady(core.Readable)
	}
}

// recheck has HandleReady called on the loop's next turn, so that a busy link cannot
// keep the loop to itself.
func (l *base) recheck() {
	if l.events != 0 && !l.closed && !l.timer.Running() {
		l.env.Clock.Set(&l.timer, l.env.Clock.Now+1)
	}
}

func (l *base) ready() core.Events {
	if l.err != nil {
		return core.Broken | core.PeerClosed | l.events
	}
	return l.protocol.ready() & l.events
}

// notify keeps the promise of level triggering, after a change that no event tells of.
func (l *base) notify() {
	if l.ready() != 0 {
		l.recheck()
	}
}

// HandleReady implements core.Handler.
func (l *base) HandleReady(core.Events) {
	l.pump()
	if l.call != nil {
		l.fail(l.call.State().Err)
	}
	if l.closed {
		if l.done == l.posted || l.err != nil {
			l.destroy()
		}
		return
	}
	if events := l.ready(); events != 0 && l.events != 0 {
		l.handler.HandleReady(events)
		l.notify()
	}
}

func (l *base) handleTimeout() {
	if l.closed {
		l.destroy()
	} else {
		l.HandleReady(core.Readable)
	}
}

// close lets the last sends go first, if linger is set. The peer takes the end of
// the TCP connection or the call to mean that nothing more will come.
func (l *base) close(linger bool) {
	if l.closed {
		return
	}
	l.closed, l.events = true, 0
	if !linger || l.done == l.posted || l.err != nil || l.env.closed || l.watch(l) != nil {
		l.destroy()
		return
	}
	l.env.lingering.Push(&l.node, l)
	l.env.Marks.Hit(mark.CloseLingers)
	l.env.Clock.Set(&l.timer, l.env.Clock.Now.Add(min(maxLinger, l.env.PeerTimeout)))
	l.probe()
	l.HandleReady(core.Readable)
}

func (l *base) destroy() {
	if l.gone {
		return
	}
	l.gone = true
	l.fail(&core.Error{Code: core.Closed})
	l.node.Remove()
	l.env.Clock.Stop(&l.timer)
	l.env.Clock.Stop(&l.nudgeTimer)
	if l.socket != nil {
		l.socket.Close()
	}
	if l.call != nil {
		l.call.Close()
	}
	l.pair.Close(l.protocol.released)
}
