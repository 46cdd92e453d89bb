package fabric

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
)

// A Stream is a [net.Conn] over any transport. It behaves as a [net.TCPConn] does, and also
// notices a dead peer within [Config.PeerTimeout].
//
// Its errors are [io.EOF] or a [*net.OpError]. The OpError wraps [os.ErrDeadlineExceeded],
// [net.ErrClosed] or an [*Error]. A deadline that passes loses no bytes: set another, and go on.
type Stream struct {
	conn   *Conn
	stream loop.Stream
	local  Addr
}

// DialStream is [Fabric.Dial] for a byte stream, to a [Fabric.ListenStream]. The
// connection is a [*Stream]. The options cannot have Data, Queue or Shared.
func (f *Fabric) DialStream(ctx context.Context, addr string, opts DialOptions) (net.Conn, error) {
	const op = "dial"
	if len(opts.Data) > 0 || opts.Queue != nil || opts.Shared != nil {
		return nil, netError(op, addr, invalid(op, addr, "a stream takes no DialOptions.Data, Queue or Shared"))
	}
	conn, err := f.Dial(ctx, addr, opts)
	if err != nil {
		return nil, netError(op, addr, err)
	}
	return newStream(conn), nil
}

func newStream(c *Conn) *Stream {
	return &Stream{conn: c, stream: c.loop.NewStream(c.conn), local: c.Info().Local}
}

// Read waits for some bytes. It returns [io.EOF] only when it has given all that the
// peer wrote before its Close or CloseWrite. Any other end is an error.
func (s *Stream) Read(b []byte) (int, error) {
	n, err := s.stream.Read(b)
	if err != nil && err.Code == core.Shutdown {
		return n, io.EOF
	}
	return n, s.failure("read", err)
}

// Write returns once all of b is buffered. If a deadline passes first, the peer gets
// exactly the bytes that it counts. Writes that run together are not interleaved.
func (s *Stream) Write(b []byte) (int, error) {
	n, err := s.stream.Write(b)
	return n, s.failure("write", err)
}

// CloseWrite ends the output. The peer reads what was written and then [io.EOF], and can
// still write.
func (s *Stream) CloseWrite() error { return s.failure("close", s.stream.CloseWrite()) }

// Close is CloseWrite that also drops the input and ends blocked calls. If it cuts a Write short,
// the peer gets the bytes that were counted and then [ErrReset], not [io.EOF].
//
// It waits until the peer's library has what was written, so after a nil result the program may exit. If the peer
// stalls it returns early, with an error that matches [ErrTimeout] and [ErrLost]: after half a second if its program
// does not read, and by default after 2.5 s if the network is silent. A peer that takes a trickle can hold it for six times
// [Config.PeerTimeout].
//
// The rest then goes in the background, unless the peer takes none of it for as long, or breaks the protocol. [Fabric.Close]
// gives it one PeerTimeout, and reports a loss. Under sim.Run with plain go test, Close never waits.
func (s *Stream) Close() error { return s.failure("close", s.stream.Close()) }

// SetDeadline sets both deadlines, as [net.Conn] describes.
func (s *Stream) SetDeadline(t time.Time) error {
	return s.failure("set", s.stream.SetDeadline(true, true, t))
}

// SetReadDeadline sets the deadline of reads, blocked ones included.
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.failure("set", s.stream.SetDeadline(true, false, t))
}

// SetWriteDeadline sets the deadline of writes, blocked ones included.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.failure("set", s.stream.SetDeadline(false, true, t))
}

// LocalAddr returns this side's address. It is a [*net.TCPAddr] on every transport, since
// many libraries assert that.
func (s *Stream) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(s.local.AddrPort()) }

// RemoteAddr returns the peer's address, as a [*net.TCPAddr].
func (s *Stream) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.conn.remote.AddrPort()) }

// Info describes the connection that carries s.
func (s *Stream) Info() ConnInfo { return s.conn.Info() }

func (s *Stream) failure(op string, err *core.Error) error {
	if err == nil {
		return nil
	}
	e := &net.OpError{Op: op, Net: s.local.Network(), Source: s.LocalAddr(), Addr: s.RemoteAddr()}
	switch {
	case err.Code == core.Timeout && op != "close":
		e.Err = os.ErrDeadlineExceeded
	case err.Code == core.Closed:
		e.Err = net.ErrClosed
	case err.Code == core.Reset && err.Errno == 0:
		reset := *err
		reset.Errno = core.ECONNRESET
		e.Err = netCause{newError(op, s.conn.String(), &reset)}
	default:
		e.Err = netCause{newError(op, s.conn.String(), err)}
	}
	return e
}

// netError gives an *Error the form of package net's.
func netError(op, addr string, err error) error {
	e := &net.OpError{Op: op, Net: Addr{}.Network(), Addr: errorAddr(addr), Err: net.ErrClosed}
	if cause, ok := errors.AsType[*Error](err); ok && !errors.Is(cause, ErrClosed) {
		e.Err = netCause{cause}
	}
	return e
}

// errorAddr returns a *net.TCPAddr, unless addr has a name or is malformed.
func errorAddr(addr string) net.Addr {
	_, rest := cutScheme(addr)
	if ip, err := netip.ParseAddrPort(rest); err == nil {
		return net.TCPAddrFromAddrPort(AddrFrom(ip).AddrPort())
	}
	return addrText(addr)
}

// An addrText is an address as the caller gave it.
type addrText string

func (addrText) Network() string  { return Addr{}.Network() }
func (a addrText) String() string { return string(a) }

// A netCause is an Error inside a net.OpError, which has named the operation and the peer.
type netCause struct{ err *Error }

func (c netCause) Error() string {
	bare := *c.err
	bare.Op, bare.Peer = "", ""
	return strings.TrimLeft(strings.TrimPrefix(bare.Error(), "fabric"), ": ")
}

func (c netCause) Unwrap() error { return c.err }
func (c netCause) Timeout() bool { return c.err.Timeout() }
