package fuzz

import (
	"bytes"
	"errors"

	"github.com/fabric/fabric"
)

type closer interface{ Close() error }

// A ledger checks the promises that hold whatever calls a program makes, such as that each
// operation ends once.
type ledger struct {
	serial     uint64
	operations map[uint64]*operation
	arrived    map[uint64]bool // by the send's ID
	answered   map[*fabric.Request]bool
	ended      map[*fabric.Conn]bool // its Closed event has come
	closed     map[closer]bool       // its Close has returned
	frozen     []snapshot
}

// An operation is an Op and what is known of it.
type operation struct {
	fabric.Op
	memory     []byte        // all of its buffers
	queue      *fabric.Queue // nil in a blocking call
	doomed     bool          // something that it needs had been closed before it began
	over       bool
	unexecuted bool
}

// An exposed is a registered region, with the memory behind it.
type exposed struct {
	*fabric.Region
	memory   []byte
	writable bool
}

// A snapshot is memory that must stay as it is.
type snapshot struct {
	what         string
	memory, want []byte
	unless       *bool
}

func newLedger() *ledger {
	return &ledger{
		operations: map[uint64]*operation{}, arrived: map[uint64]bool{}, answered: map[*fabric.Request]bool{},
		ended: map[*fabric.Conn]bool{}, closed: map[closer]bool{},
	}
}

func (l *ledger) freeze(what string, memory []byte, unless *bool) {
	l.frozen = append(l.frozen, snapshot{what, memory, bytes.Clone(memory), unless})
}

func (l *ledger) guarded(size int) []byte {
	all := bytes.Repeat([]byte{guardByte}, size+2*guardSize)
	l.freeze("memory before a buffer", all[:guardSize], nil)
	l.freeze("memory after a buffer", all[guardSize+size:], nil)
	return all[guardSize : guardSize+size]
}

// payload returns what an operation sends. Its first byte is the ID.
func payload(id uint64, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(id) + byte(i%251)
	}
	return b
}

func (l *ledger) newOperation(op fabric.Op, size int) *operation {
	l.serial++
	op.ID, op.Buf = l.serial, l.guarded(size)
	copy(op.Buf, payload(op.ID, size))
	o := &operation{Op: op, memory: op.Buf}
	l.operations[op.ID] = o
	return o
}

// takeBack reuses the memory of an operation that has ended.
func (l *ledger) takeBack(o *operation) {
	ensure(!o.over, "operation %d ended twice", o.ID)
	o.over = true
	if o.Kind != fabric.Recv && o.Kind != fabric.Read {
		ensure(bytes.Equal(o.memory, payload(o.ID, len(o.memory))), "a %v changed its buffer", o.Kind)
	}
	clear(o.memory)
	l.freeze("a buffer that had come back", o.memory, nil)
}

func (l *ledger) refuse(o *operation) {
	o.unexecuted = true
	l.takeBack(o)
}

// collected checks a completion or an event that came from q.
func (l *ledger) collected(q *fabric.Queue, done fabric.Completion) {
	explained(done.Err)
	switch done.Kind {
	case fabric.Requested:
		ensure(done.Request != nil, "an event with no request")
	case fabric.Notified:
		ensure(done.Conn != nil, "a notification from nobody")
	case fabric.Closed:
		ensure(done.Conn != nil && done.Err != nil && !l.ended[done.Conn], "a second or empty final event: %+v", done)
		l.ended[done.Conn] = true
	default:
		o := l.operations[done.ID]
		ensure(o != nil && o.queue == q, "a completion on the wrong queue: %+v", done)
		l.complete(o, done)
	}
}

func (l *ledger) complete(o *operation, done fabric.Completion) {
	ensure(done.ID == o.ID && done.Kind == o.Kind, "%v %d ended as %+v", o.Kind, o.ID, done)
	ensure(done.N >= 0 && done.Offset >= 0 && done.Offset+done.N <= max(len(o.memory), 8), "a completion overruns its buffer: %+v", done)
	ensure(!o.doomed || done.Err != nil, "operation %d succeeded after a Close", o.ID)
	more := done.Flags&fabric.More != 0
	if o.Kind == fabric.Recv && done.N > 0 && more == (o.Flags&fabric.Multi != 0) && (done.Err == nil || errors.Is(done.Err, fabric.ErrTruncated)) {
		l.received(o.memory[done.Offset:][:done.N], done)
	}
	if !more {
		o.unexecuted = errors.Is(done.Err, fabric.ErrNotExecuted)
		l.takeBack(o)
	}
}

func (l *ledger) received(message []byte, done fabric.Completion) {
	sent := l.operations[uint64(message[0])]
	ensure(sent != nil && sent.Kind == fabric.Send && bytes.Equal(message, payload(sent.ID, len(message))), "nobody sent %x", message)
	ensure(done.Len == len(sent.memory) && done.Tag == sent.Tag && done.Data == sent.Data, "message %d arrived as %+v", sent.ID, done)
	ensure(!l.arrived[sent.ID], "message %d arrived twice", sent.ID)
	l.arrived[sent.ID] = true
}

func (l *ledger) answer(r *fabric.Request) {
	ensure(!l.answered[r], "a request was answered twice")
	l.answered[r] = true
}

// expose notes the rights of a new key to r.
func (l *ledger) expose(r *exposed, rights fabric.Access) {
	r.writable = r.writable || rights&(fabric.RemoteWrite|fabric.RemoteAtomic) != 0
	if !r.writable {
		l.freeze("a region that no key could change", r.memory, &r.writable)
	}
}

func (l *ledger) markClosed(what closer) {
	l.closed[what] = true
	if r, ok := what.(*exposed); ok {
		l.freeze("a closed region", r.memory, nil)
	}
}

// balance checks what must hold once everything has ended.
func (l *ledger) balance() {
	for id := uint64(1); id <= l.serial; id++ {
		o := l.operations[id]
		ensure(o.over, "%v %d never ended", o.Kind, id)
		ensure(!o.unexecuted || !l.arrived[id], "message %d was not executed, and arrived", id)
	}
	for _, s := range l.frozen {
		ensure(bytes.Equal(s.memory, s.want) || s.unless != nil && *s.unless, "%s was written: %x", s.what, s.memory)
	}
}
