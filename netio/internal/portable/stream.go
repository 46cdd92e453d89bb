package portable

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

const (
	// maxBuffered bounds a stream's input, and its output. As much output again can be on its way.
	maxBuffered = 64 << 10
	// A stream has room for minStore bytes of input, and gets more when they are filled.
	minStore = 1 << 10
	// closeLinger bounds the wait for the kernel to take a closed stream's output.
	closeLinger = 2 * time.Second
)

// A stream is a TCP connection. Its fields are under its socket's lock.
type stream struct {
	conn   *net.TCPConn // nil while it connects, and if that has failed
	cancel context.CancelFunc
	send   func() // kept, so that starting it does not allocate

	input               []byte
	output              bytes.Buffer
	batch               bytes.Buffer // the output that send has taken
	inputEnded, broken  bool
	halfClosed, sending bool // the program writes no more; a goroutine has yet to write
	writing, ending     bool // it is in a write; the input has ended meanwhile
	lingerEnd           time.Time
}

func (t *stream) events() (events core.Events) {
	if t.broken {
		return core.Readable | core.Writable | core.PeerClosed | core.Broken
	}
	if len(t.input) > 0 {
		events = core.Readable
	}
	if t.inputEnded {
		events = core.Readable | core.PeerClosed
	}
	if t.conn != nil && t.output.Len() < maxBuffered {
		events |= core.Writable
	}
	return events
}

func (s *sys) Connect(fd core.FD, addr netip.AddrPort) core.Errno {
	k := s.lock(fd)
	defer k.mu.Unlock()
	if k.kind == core.UDP {
		return findRoute(addr)
	}
	ctx, cancel := context.WithCancel(context.Background())
	k.stream = &stream{cancel: cancel}
	go k.dial(ctx, k.local, addr)
	return core.EINPROGRESS
}

func (k *socket) dial(ctx context.Context, from, to netip.AddrPort) {
	dialer := net.Dialer{KeepAlive: -1, Control: resetOnClose}
	if from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(from)
	}
	conn, err := dialer.DialContext(ctx, "tcp", to.String())
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case err != nil:
		k.fail(err)
		k.stream.inputEnded = true
	case k.closed:
		conn.Close()
	default:
		_ = conn.(*net.TCPConn).SetLinger(-1) // it fails only if the connection has been reset
		k.connected(conn.(*net.TCPConn))
	}
	k.stir()
}

func (k *socket) connected(conn *net.TCPConn) {
	k.stream.conn, k.local = conn, conn.LocalAddr().(*net.TCPAddr).AddrPort()
	k.stream.send = k.send
	go k.receive()
}

func (k *socket) fail(err error) {
	if t := k.stream; !t.broken {
		t.broken, k.err = true, errnoOf(err)
	}
}

func (s *sys) PeerAddr(fd core.FD) (netip.AddrPort, core.Errno) {
	k := s.lock(fd)
	defer k.mu.Unlock()
	if k.stream == nil || k.stream.conn == nil {
		return netip.AddrPort{}, core.ENOTCONN
	}
	return k.stream.conn.RemoteAddr().(*net.TCPAddr).AddrPort(), 0
}

// receive reads into the room behind the input, which nobody else touches.
func (k *socket) receive() {
	k.mu.Lock()
	defer k.mu.Unlock()
	t, store := k.stream, make([]byte, minStore)
	for !t.inputEnded && !t.ending && !k.closed {
		if len(t.input) == maxBuffered {
			k.changed.Wait()
			continue
		}
		kept := copy(store, t.input)
		t.input = store[:kept]
		k.mu.Unlock()
		n, err := t.conn.Read(store[kept:])
		k.mu.Lock()
		t.input = t.input[:len(t.input)+n]
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			t.inputEnded = true
			k.fail(err)
		case t.writing:
			// The write under way may have consumed a reset's error, so interrupt it to learn its result.
			t.ending = true
			_ = t.conn.SetWriteDeadline(time.Now()) // it fails only once conn is closed
		default:
			t.inputEnded = true
		}
		k.stir()
		if kept+n == len(store) && len(store) < maxBuffered {
			store = make([]byte, min(4*len(store), maxBuffered))
		}
	}
}

// Read gives all that came before an error, as Linux does.
func (s *sys) Read(fd core.FD, bufs [][]byte) (n int, _ core.Errno) {
	k := s.lock(fd)
	defer k.mu.Unlock()
	t, faulted := k.stream, false
	for _, buf := range bufs {
		if !usermem.CopyOutShared(buf, t.input) { // it may be a region's
			faulted = true
			break
		}
		part := min(len(buf), len(t.input))
		t.input, n = t.input[part:], n+part
	}
	switch {
	case n > 0:
		k.stir()
		return n, 0
	case faulted:
		return 0, core.EFAULT
	case t.inputEnded:
		return 0, k.takeError()
	}
	return 0, core.EAGAIN
}

func (s *sys) Write(fd core.FD, bufs [][]byte) (n int, _ core.Errno) {
	k := s.lock(fd)
	defer k.mu.Unlock()
	t := k.stream
	switch {
	case t.broken || t.halfClosed:
		return 0, cmp.Or(k.takeError(), core.EPIPE)
	case t.events()&core.Writable == 0:
		return 0, core.EAGAIN
	}
	for _, buf := range bufs {
		part := min(len(buf), maxBuffered-t.output.Len())
		t.output.Grow(part)
		room := t.output.AvailableBuffer()[:part]
		if !usermem.CopyInShared(room, buf) {
			break
		}
		t.output.Write(room)
		n += part
	}
	if n == 0 {
		return 0, core.EFAULT
	}
	k.startSending()
	k.stir()
	return n, 0
}

func (s *sys) CloseWrite(fd core.FD) core.Errno {
	k := s.lock(fd)
	defer k.mu.Unlock()
	if k.stream.conn == nil {
		return core.ENOTCONN
	}
	k.stream.halfClosed = true
	k.startSending()
	return 0
}

func (k *socket) startSending() {
	if t := k.stream; !t.sending {
		t.sending = true
		go t.send()
	}
}

// send writes until no output is left, and then carries out a close that was waiting for that.
func (k *socket) send() {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.stream
	for t.batch.Len()+t.output.Len() > 0 && !t.broken {
		if t.batch.Len() == 0 {
			t.batch, t.output = t.output, t.batch
		}
		k.write()
	}
	t.sending = false
	switch {
	case k.closed:
		t.conn.Close()
		k.sys.countFlushing(-1)
	case t.halfClosed:
		_ = t.conn.CloseWrite() // a broken connection shows in the next read
	}
}

// write lets go of the lock while the batch goes to the kernel.
func (k *socket) write() {
	t := k.stream
	t.writing = true
	k.stir()
	k.mu.Unlock()
	_, err := t.batch.WriteTo(t.conn)
	k.mu.Lock()
	interrupted := t.ending && errors.Is(err, os.ErrDeadlineExceeded)
	t.writing = false
	if err != nil && !interrupted {
		k.fail(err)
	}
	if t.ending {
		t.ending, t.inputEnded = false, true
		_ = t.conn.SetWriteDeadline(t.lingerEnd) // it fails only once conn is closed
	}
	k.stir()
}

// closeStream lets the output go first, unless input is unread. Then it resets, as a kernel does.
func (k *socket) closeStream() {
	t := k.stream
	if t.cancel != nil {
		t.cancel()
	}
	if t.conn == nil {
		return
	}
	linger := closeLinger
	if len(t.input) > 0 {
		linger = 0
		_ = t.conn.SetLinger(0) // it fails only if the connection has been reset
	}
	if !t.sending {
		t.conn.Close()
		return
	}
	k.sys.countFlushing(1)
	t.lingerEnd = time.Now().Add(linger)
	_ = t.conn.SetWriteDeadline(t.lingerEnd) // it fails only once conn is closed
}
