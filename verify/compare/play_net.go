//go:build linux

package main

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"

	"golang.org/x/sync/errgroup"
)

// opener returns a function that makes this side's next connection.
func (g *game) opener() (func() (net.Conn, error), error) {
	if !g.serving && g.tls != nil {
		return func() (net.Conn, error) { return tls.Dial("tcp", g.addr, g.tls) }, nil
	}
	if !g.serving {
		return func() (net.Conn, error) { return net.Dial(g.network, g.addr) }, nil
	}
	l, err := net.Listen(g.network, g.addr)
	if err != nil {
		return nil, err
	}
	ready()
	if g.tls == nil {
		return l.Accept, nil
	}
	return func() (net.Conn, error) {
		conn, err := l.Accept()
		if err != nil {
			return nil, err
		}
		secured := tls.Server(conn, g.tls)
		return secured, secured.Handshake()
	}, nil
}

// onNet plays stream, bytesOneWay, calls or crowd with a connection for each goroutine.
func (g *game) onNet() (round, error) {
	open, err := g.opener()
	if err != nil {
		return nil, err
	}
	conns := make([]net.Conn, 1)
	if g.work == crowd {
		conns = make([]net.Conn, crowdSize)
	}
	for i := range conns {
		if conns[i], err = open(); err != nil {
			return nil, err
		}
	}
	if g.work == stream || g.work == bytesOneWay {
		return func(n int) error { return g.pour(conns[0], n) }, nil
	}
	talk := func(i, n int) error {
		buf := bytes.Clone(g.buf)
		return g.rally(n,
			func() error { _, err := conns[i].Write(buf); return err },
			func() error { _, err := io.ReadFull(conns[i], buf); return err })
	}
	if g.work == crowd {
		return together(talk), nil
	}
	return func(n int) error { return talk(0, n) }, nil
}

// pour sends n messages to the server, which answers with a byte once it has them all.
func (g *game) pour(conn net.Conn, n int) error {
	move, answer := conn.Write, func(b []byte) (int, error) { return io.ReadFull(conn, b) }
	if g.serving {
		move, answer = answer, move
	}
	for range n {
		if _, err := move(g.buf); err != nil {
			return err
		}
	}
	_, err := answer(g.buf[:1])
	return err
}

// together shares a round's requests among a crowd. Each is two messages.
func together(talk func(i, messages int) error) round {
	return func(n int) error {
		var group errgroup.Group
		for i := range crowdSize {
			group.Go(func() error { return talk(i, n/crowdSize*2) })
		}
		return group.Wait()
	}
}
