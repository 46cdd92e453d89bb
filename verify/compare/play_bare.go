//go:build linux

package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A bareSocket is a TCP socket that Go's poller does not watch. It carries bytes with no
// framing, matching or flow control, and so shows what the kernel alone costs.
type bareSocket int

// onBareSocket plays pingpong, or else sends one way.
func (g *game) onBareSocket() (round, error) {
	open, err := g.opener()
	if err != nil {
		return nil, err
	}
	conn, err := open()
	if err != nil {
		return nil, err
	}
	socket, err := detach(conn.(*net.TCPConn))
	if err != nil {
		return nil, err
	}
	if g.work != pingpong {
		return g.bareFlood(socket), nil
	}
	received := bytes.Clone(g.buf)
	return func(n int) error {
		return g.rally(n, func() error { return socket.send(g.buf) }, func() error { return socket.receive(received) })
	}, nil
}

// bareFlood writes a large message at a time, or a window of small ones. The server closes
// the round with one byte.
func (g *game) bareFlood(socket bareSocket) round {
	size := len(g.buf)
	perCall := min(max(large/size, 1), window)
	buf := bytes.Repeat(g.buf, perCall)
	move, finish := socket.send, socket.receive
	if g.serving {
		move, finish = finish, move
	}
	return func(n int) error {
		for ; n > 0; n -= perCall {
			err := move(buf[:min(n, perCall)*size])
			if err != nil {
				return err
			}
		}
		return finish(buf[:1])
	}
}

// detach closes conn, and returns a blocking descriptor of its socket.
func detach(conn *net.TCPConn) (bareSocket, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.Dup(int(original)) })
	if err != nil || dupErr != nil {
		return 0, errors.Join(err, dupErr)
	}
	return bareSocket(fd), unix.SetNonblock(fd, false)
}

func (s bareSocket) send(buf []byte) error {
	for len(buf) > 0 {
		n, err := unix.Write(int(s), buf)
		switch {
		case err == nil:
			buf = buf[n:]
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}

// receive spins until buf is full.
func (s bareSocket) receive(buf []byte) error {
	for len(buf) > 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), unix.MSG_DONTWAIT, 0, 0)
		switch {
		case errno == unix.EAGAIN:
		case errno != 0:
			return errno
		case n == 0:
			return io.ErrUnexpectedEOF
		default:
			buf = buf[n:]
		}
	}
	return nil
}
