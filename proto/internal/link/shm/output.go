package shm

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// output is the writer of a ring. The first message of a batch, and the long ones that follow it, are encoded in place. Other
// frames, and all that find the ring full, wait in a journal until Flush copies them there.
type output struct {
	ring   []byte
	record []byte // the bytes of the record at tail, which is not published yet, and its room
	tail   uint64
	head   uint64 // what the peer was last seen to have consumed
	direct int    // bytes that have been encoded in place since the last Flush
	wanted int    // the bytes for which there has been no room
	unrung bool   // a record has been published since the peer was last looked at

	journal link.Writer
}

func (l *shmLink) HasRoom() bool { return l.out.journal.HasRoom() }
func (l *shmLink) Given() uint64 { return l.out.journal.Given() }

func (l *shmLink) Reclaim(frame uint64, cause wire.Status) bool {
	return l.out.journal.Reclaim(frame, cause)
}

func (l *shmLink) Send(f *wire.Frame, p *link.Payload) (borrowed bool) {
	return l.out.journal.Send(f, p)
}

func (l *shmLink) SendCopy(payload []byte, tagged bool, tag uint64) bool {
	o := &l.out
	// Short messages reach the ring faster in one copy. One by one, each waits for its cache line to come back from the reader.
	if o.direct > 0 && o.journal.SendCopy(payload, tagged, tag) {
		return true
	}
	most := wire.ShortHeader + len(payload)
	if !o.journal.Empty() || l.err != nil || most > cap(o.record)-len(o.record) && !l.nextRecord(most) {
		return o.journal.SendCopy(payload, tagged, tag)
	}
	used := len(o.record)
	frame := o.record[used : used+most]
	header := wire.EncodeShort((*[wire.ShortHeader]byte)(frame), len(payload), tagged, tag, 0)
	if !usermem.CopyIn(frame[header:], payload) {
		l.announce() // the end of the ring may have been skipped, and no Flush follows
		return false
	}
	size := header + len(payload)
	o.record = o.record[:used+size]
	if o.direct == 0 { // it may be the batch's only message, and then the peer can start on it during our bookkeeping
		l.publish()
	}
	o.direct += size
	o.journal.Bypass(size)
	return true
}

func (l *shmLink) Flush() (p link.Progress) {
	o := &l.out
	if len(o.record) > 0 {
		l.publish()
	}
	if o.journal.Empty() {
		o.journal.Idle(&p)
	} else {
		p = o.journal.Flush()
	}
	if o.direct > 0 {
		l.env.Stats.Flushes++
		l.env.Stats.BytesSent += uint64(o.direct)
		p.Bytes, o.direct = p.Bytes+o.direct, 0
	}
	if l.closed() {
		return p
	}
	l.announce()
	l.memory.PrefetchForWrite(l.ours.ring + l.ours.offset(o.tail+lineSize)) // the peer is polling the line before
	l.stir()
	return p
}

// announce is called after publish. It wakes the peer if that sleeps.
func (l *shmLink) announce() {
	if l.out.unrung {
		l.out.unrung = false
		l.wakePeer(forInput)
	}
}

// ringBytes is the ring as the journal sees it.
type ringBytes shmLink

// Write implements link.BytesWriter. It keeps a buffer in one record if it can, since that may be the
// payload of a message.
func (b *ringBytes) Write(bufs [][]byte) (n int, err *core.Error) {
	l := (*shmLink)(b)
	if l.err != nil {
		return 0, l.err
	}
	for _, buf := range bufs {
		copied, ok := l.write(buf)
		n += copied
		if !ok && n == 0 {
			err = core.ErrFault
		}
		if copied < len(buf) {
			break
		}
	}
	if len(l.out.record) > 0 {
		l.publish()
	}
	return n, err
}

// write copies what there is room for. It reports false if it has stopped at a fault.
func (l *shmLink) write(buf []byte) (n int, ok bool) {
	o := &l.out
	for n < len(buf) {
		piece := min(len(buf)-n, o.piece())
		if piece > cap(o.record)-len(o.record) {
			room := l.nextRecord(piece)
			l.announce() // so that the peer reads while we write
			if !room {
				l.env.Marks.Hit(mark.RingFull)
				o.wanted = piece
				break
			}
		}
		end := len(o.record) + piece
		if !usermem.CopyInShared(o.record[len(o.record):end], buf[n:]) { // buf may be a region's memory
			return n, false
		}
		o.record, n = o.record[:end], n+piece
	}
	return n, true
}

func (o *output) piece() int { return min(maxPiece, len(o.ring)/pieceShare) }

// nextRecord publishes the open record, and opens one with room for n bytes, if it can.
func (l *shmLink) nextRecord(n int) bool {
	o := &l.out
	if n > o.piece()+wire.MaxHeader {
		return false
	}
	if len(o.record) > 0 {
		l.publish()
	}
	if !l.hasRoom(n) {
		return false
	}
	if rest := len(o.ring) - l.ours.offset(o.tail); span(n) > rest {
		l.env.Marks.Hit(mark.RingSkipped)
		l.advance(skip, rest)
	}
	l.openRecord()
	return true
}

var errConsumed = &core.Error{Code: core.Protocol, Detail: "the peer claims to have consumed a part of the ring that it cannot have"}

// hasRoom reports whether a record of n bytes fits. It reads the peer's position only if it has to,
// since that is on a line which the peer writes.
func (l *shmLink) hasRoom(n int) bool {
	o := &l.out
	need := span(n)
	if rest := len(o.ring) - l.ours.offset(o.tail); need > rest {
		need += rest
	}
	if need <= o.free() {
		return true
	}
	head := l.memory.Load(l.theirs.consumed)
	if head-o.head > o.tail-o.head || head%lineSize != 0 {
		l.fail(errConsumed)
		return false
	}
	o.head = head
	return need <= o.free()
}

// free returns how far the tail may advance. A line is left for the word that is cleared behind it.
func (o *output) free() int { return len(o.ring) - lineSize - int(o.tail-o.head) }

// openRecord gives the record at the tail all the room that is known.
func (l *shmLink) openRecord() {
	o := &l.out
	start := l.ours.offset(o.tail) + wordSize
	room := min(o.free()-wordSize, len(o.ring)-start, o.piece()+wire.MaxHeader)
	o.record = o.ring[start : start : start+max(room, 0)]
}

// publish gives the open record to the peer, and opens the next.
func (l *shmLink) publish() {
	n := len(l.out.record)
	l.advance(uint32(n), span(n))
	l.openRecord()
}

// advance stores the word of the record at the tail, and moves on by its size.
func (l *shmLink) advance(length uint32, size int) {
	o := &l.out
	at := o.tail
	o.tail, o.unrung = at+uint64(size), true
	binary.NativeEndian.PutUint64(o.ring[l.ours.offset(o.tail):], 0)
	l.memory.Store(l.ours.ring+l.ours.offset(at), recordWord(at, length))
}
