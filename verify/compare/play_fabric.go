//go:build linux

package main

import (
	"bytes"
	"context"
	"slices"

	"github.com/fabric/fabric"
)

// A player plays through the public API, with flow control and heartbeats on.
type player struct {
	*game
	ctx      context.Context
	fabric   *fabric.Fabric
	listener *fabric.Listener
	conn     *fabric.Conn
	key      fabric.Key
	queue    *fabric.Queue
	done     [window]fabric.Completion
}

func (g *game) onFabric(cfg fabric.Config) (run round, err error) {
	p := &player{game: g, ctx: context.Background()}
	cfg.TLS = g.tls
	if p.fabric, err = fabric.Open(cfg); err != nil {
		return nil, err
	}
	if g.work == bytesOneWay {
		return p.onStream()
	}
	if p.queue, err = p.fabric.NewQueue(fabric.QueueOptions{BusyPoll: true}); err != nil {
		return nil, err
	}
	if g.serving {
		if p.listener, err = p.fabric.Listen(p.ctx, g.addr, fabric.ListenOptions{}); err != nil {
			return nil, err
		}
		ready()
	}
	if g.work == connect {
		return p.reconnect, nil
	}
	if err := p.meet(); err != nil {
		return nil, err
	}
	switch g.work {
	case pingpong:
		return p.pingpong, nil
	case calls:
		return func(n int) error { return p.talk(0, n) }, nil
	case crowd:
		return together(p.talk), nil
	default:
		return p.flood, nil
	}
}

func (p *player) onStream() (round, error) {
	if !p.serving {
		conn, err := p.fabric.DialStream(p.ctx, p.addr, fabric.DialOptions{})
		return func(n int) error { return p.pour(conn, n) }, err
	}
	l, err := p.fabric.ListenStream(p.ctx, p.addr, fabric.ListenOptions{})
	if err != nil {
		return nil, err
	}
	ready()
	conn, err := l.Accept()
	return func(n int) error { return p.pour(conn, n) }, err
}

func (p *player) connect(data []byte) (*fabric.Conn, error) {
	if !p.serving {
		return p.fabric.Dial(p.ctx, p.addr, fabric.DialOptions{})
	}
	request, err := p.listener.Next(p.ctx)
	if err != nil {
		return nil, err
	}
	return request.Accept(p.ctx, fabric.AcceptOptions{Data: data})
}

func (p *player) reconnect(n int) error {
	for range n {
		conn, err := p.connect(nil)
		if err != nil {
			return err
		}
		conn.Close()
	}
	return nil
}

// meet connects, and gives the client the key to the server's buffer.
func (p *player) meet() error {
	region, err := p.fabric.Register(p.buf, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite})
	if err != nil {
		return err
	}
	key, err := region.Key().AppendBinary(nil)
	if err != nil {
		return err
	}
	if p.conn, err = p.connect(key); err != nil || p.serving {
		return err
	}
	return p.key.UnmarshalBinary(p.conn.Info().Data)
}

func (p *player) talk(i, n int) error {
	buf, tag := bytes.Clone(p.buf), uint64(i)
	return p.rally(n,
		func() error { return p.conn.SendTagged(p.ctx, tag, buf) },
		func() error { _, err := p.conn.RecvTagged(p.ctx, tag, buf); return err })
}

func (p *player) message(kind fabric.Kind, buf []byte) []fabric.Op {
	return []fabric.Op{{Kind: kind, Flags: fabric.Tagged, Conn: p.conn, Buf: buf}}
}

func (p *player) pingpong(n int) error {
	send, receive, due := p.message(fabric.Send, p.buf), p.message(fabric.Recv, bytes.Clone(p.buf)), 0
	post := func(ops []fabric.Op) error {
		due++
		_, err := p.queue.Post(ops...)
		return err
	}
	finish := func() error {
		for due > 0 { // the send is collected while its answer is on the way
			got, err := p.collect(1)
			due -= got
			if err != nil {
				return err
			}
		}
		return nil
	}
	err := p.rally(n, func() error { return post(send) }, func() error {
		if err := post(receive); err != nil {
			return err
		}
		return finish()
	})
	if err != nil {
		return err
	}
	return finish()
}

func (p *player) collect(atLeast int) (int, error) {
	n, err := p.queue.Wait(p.ctx, p.done[:], atLeast)
	for i := 0; i < n && err == nil; i++ {
		err = p.done[i].Err
	}
	return n, err
}

// flood keeps a window of operations posted. An empty message then closes the round: from
// the server once it has every message, or to it once the reads or writes have ended.
func (p *player) flood(n int) error {
	op, last := p.message(fabric.Send, p.buf)[0], fabric.Op{Kind: fabric.Recv, Conn: p.conn}
	switch {
	case p.work == stream && p.serving:
		op.Kind, last.Kind = fabric.Recv, fabric.Send
	case p.work == stream:
	case p.serving:
		n = 0
	default:
		op, last.Kind = fabric.Op{Kind: fabric.Write, Conn: p.conn, Key: p.key, Buf: p.buf}, fabric.Send
		if p.work == read {
			op.Kind = fabric.Read
		}
	}
	if err := p.repeat(op, n); err != nil {
		return err
	}
	return p.repeat(last, 1)
}

func (p *player) repeat(op fabric.Op, n int) error {
	batch := slices.Repeat([]fabric.Op{op}, window)
	for posted, ended := 0, 0; ended < n; {
		more, err := p.queue.Post(batch[:min(n-posted, window-(posted-ended))]...)
		if err != nil {
			return err
		}
		got, err := p.collect(1)
		if err != nil {
			return err
		}
		posted, ended = posted+more, ended+got
	}
	return nil
}
