package core

// Pipes is the part of an Engine that makes byte streams of connections.
type Pipes interface {
	// NewPipe takes over the messages of c, which must have an inbox of its own.
	NewPipe(c Conn) Pipe
	// Linger completes op once no closed Pipe has output left. Those that still have at
	// the deadline are aborted, also if they were closed after this call.
	Linger(deadline Time, op *Op)
}

// A Pipe is a byte stream. Its methods only take note, and leave the work to
// Engine.Flush. After Close they fail with Closed.
type Pipe interface {
	// Read completes op once it has put some bytes into op.Buf. The end of the stream
	// is Shutdown.
	Read(op *Op)
	// Write completes op once all of op.Buf is buffered. After an error too, op.N bytes are.
	Write(op *Op)
	// TryWrite buffers all of b and reports true, if Write would do so without waiting.
	TryWrite(b []byte) bool
	// SetDeadline makes reads, writes or both fail with Timeout from a time on.
	SetDeadline(of Directions, at Time) *Error
	// CloseWrite ends the output after what is buffered.
	CloseWrite() *Error
	// Close also drops the input, and shuts the connection down once the output has gone.
	Close() *Error
}

// Directions is a set of the halves of a Pipe.
type Directions uint8

// The halves.
const (
	Input Directions = 1 << iota
	Output
)
