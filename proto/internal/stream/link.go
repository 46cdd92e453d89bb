// Package stream carries a data machine's frames over a byte stream. Framing and
// libfabric's quirks end here.
package stream

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/wire"
)

// Shared is what the links of one engine have in common. A link borrows buffers only
// while it has bytes in them, so an idle one costs almost nothing.
type Shared struct {
	Stats     *core.Stats
	Observer  core.Observer // of frames
	Marks     *mark.Counts
	ChunkSize int
	Recycle   func([]byte) // takes a data.Out's Buffer
	Turn      uint64       // changes whenever the engine has been let go of

	staging []byte
	vectors [core.MaxVectors][]byte
	spare   []*outbox
	frame   wire.Frame
	out     data.Out
}

// A Link is a data.Link over a socket.
type Link struct {
	shared  *Shared
	socket  core.Stream
	machine *data.Machine
	wake    func()
	codec   wire.Codec
	plain   plain
	err     *core.Error // from Fail

	outbox        *outbox
	sendErr       *core.Error // the output is dead; the input may still hold data
	turn, encoded uint64
	spent         int  // bytes written in that turn
	leaving       bool // the goodbye has been taken
	left          bool // and sent

	header    [wire.MaxHeader]byte // the start of one that a read cut in two
	headerLen int
	inFrame   bool
	direct    bool   // the current payload is read straight into place
	unread    uint64 // of the current frame's payload
	backlog   []byte // what had been read when the machine paused
	readAhead int
	stride    int // the size of the last frame, if that was a short message
	paused    bool
	hungUp    bool
	deaf      bool

	// Heard and Spoke are set when bytes come and go. The owner clears them.
	Heard, Spoke bool

	// Conn and ID name the link to an observer, for which the frames are counted.
	Conn           uint64
	ID             uint32
	sent, received uint64
}

// New returns a Link that calls wake when it wants Flush to be called.
func New(shared *Shared, socket core.Stream, codec wire.Codec, machine *data.Machine, wake func()) *Link {
	return &Link{shared: shared, socket: socket, codec: codec, machine: machine, wake: wake, readAhead: minReadAhead}
}

// Wake implements data.Link.
func (l *Link) Wake() { l.wake() }

// Fail implements data.Link.
func (l *Link) Fail(err *core.Error) {
	if l.err == nil {
		l.err = err
		l.wake()
	}
}

// Interest returns the events that l waits for.
func (l *Link) Interest() core.Events {
	var events core.Events
	switch {
	case l.deaf:
	case !l.paused:
		events = core.Readable
	case l.hungUp:
		return 0 // the socket would be ready for ever
	default:
		events = core.PeerClosed
	}
	if l.Blocked() {
		events |= core.Writable
	}
	return events
}

// Blocked reports whether output waits for room in the socket.
func (l *Link) Blocked() bool { return l.outbox != nil }

// Left reports whether our goodbye has gone, or never will.
func (l *Link) Left() bool { return l.left || l.sendErr != nil }

// Paused reports whether the machine holds the input back.
func (l *Link) Paused() bool { return l.paused }

// HungUp reports whether the peer has closed while its input waits for a receive.
func (l *Link) HungUp() bool { return l.paused && l.hungUp }

// HandleReady reads what the socket has. An error ends the connection.
func (l *Link) HandleReady(events core.Events) *core.Error {
	if events&(core.Writable|core.Broken) != 0 {
		l.wake()
	}
	if l.paused && events&(core.PeerClosed|core.Broken) != 0 {
		l.shared.Marks.Hit(mark.HangUpWhilePaused)
		l.hungUp = true
		l.wake()
	}
	if events&^core.Writable == 0 || l.deaf {
		return nil
	}
	return l.receive()
}

// Flush sends what it can, and resumes input that was paused. An error ends the
// connection.
func (l *Link) Flush() *core.Error {
	if l.paused && !l.machine.Paused() {
		if err := l.resume(); err != nil {
			return err
		}
	}
	if l.err == nil {
		l.transmit()
	}
	if l.err == nil && l.sendErr != nil && !l.paused && !l.hungUp && !l.deaf {
		// The peer's last words, a goodbye perhaps, count for more than our failed write.
		l.shared.Marks.Hit(mark.DrainAfterFailedWrite)
		if err := l.drain(); err != nil {
			return err
		}
	}
	if l.paused && (l.hungUp || l.sendErr != nil) {
		l.hungUp = true
		l.stopSending(l.hangUpCause())
		l.machine.StopSending(l.sendErr)
	}
	return l.err
}

// hangUpCause says why nothing more can be sent to a peer that has closed behind its unread input.
func (l *Link) hangUpCause() *core.Error {
	if l.codec.Dialect == wire.Native {
		return core.EOF // a Go peer stays until its goodbye is answered
	}
	return data.ErrShutdown
}

// Deafen makes l take no more input, after the peer's goodbye.
func (l *Link) Deafen() {
	l.deaf = true
	l.wake()
}

// Close lets go of all buffers, and of the socket.
func (l *Link) Close() {
	l.stopSending(core.EOF)
	l.backlog = nil
	l.socket.Close()
}

// observe leaves out what the program has put into f, and a key, which Tag can hold.
func (l *Link) observe(step core.Step, count *uint64, f *wire.Frame) {
	*count++
	o := core.Observation{Step: step, Name: f.Type.String(), Conn: l.Conn, Link: l.ID, Seq: *count, ID: f.ID, N: max(f.Size, f.Len)}
	switch f.Type {
	case wire.Message, wire.Offer:
		if f.Flags&wire.Tagged != 0 {
			o.Tag = f.Tag
		}
	case wire.Read, wire.Write:
		o.N = 0
		for _, span := range f.Spans[:f.NumSpans] {
			o.N += span.Len
		}
	}
	l.shared.Observer(o)
}
