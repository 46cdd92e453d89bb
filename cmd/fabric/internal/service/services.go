package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

const (
	// slowestRate, in bytes a second, sets how long an echo may take to send. After that the
	// client is taken not to be receiving it, and counts as idle.
	slowestRate = 128 << 10
	// maxSpare is the size up to which a buffer grows by doubling.
	maxSpare = 1 << 20
)

// echoOne runs a receive, and sends back what it got.
func echoOne(ctx context.Context, c *client, receive fabric.Op) error {
	c.receives.Store(1)
	got, err := receive.Conn.Do(ctx, receive)
	if err != nil {
		return err
	}
	c.busyFor(time.Duration(got.N/slowestRate) * time.Second)
	c.receives.Store(0)
	_, err = receive.Conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: got.Flags, Buf: receive.Buf[:got.N], Tag: got.Tag, Data: got.Data})
	c.touch()
	return err
}

func echo(ctx context.Context, c *client, receive fabric.Op) error {
	for {
		if err := echoOne(ctx, c, receive); err != nil {
			return err
		}
	}
}

// echoAnySize serves a client that did not say how long its messages are.
func (s *Server) echoAnySize(ctx context.Context, c *client, conn *fabric.Conn) error {
	var buf []byte
	for {
		next, err := conn.Do(ctx, fabric.Op{Kind: fabric.Peek})
		if err != nil {
			return err
		}
		if err := s.checkSize(next.Len); err != nil {
			return err
		}
		if next.Len > len(buf) {
			n := max(next.Len, min(2*len(buf), maxSpare))
			if err := s.roster.reserve(ctx, c, n); err != nil {
				return err
			}
			buf = make([]byte, n)
		}
		if err := echoOne(ctx, c, Echo.receive(conn, buf)); err != nil {
			return err
		}
	}
}

// sink counts messages. One that carries data is no message to count, but asks for
// an answer once the count has reached that number; a long message can complete
// after a short one that followed it.
func (s *Server) sink(ctx context.Context, c *client, receive fabric.Op) error {
	queue, err := s.Fabric.NewQueue(fabric.QueueOptions{Depth: Window})
	if err != nil {
		return err
	}
	defer queue.Close()

	// Nothing reads the messages, so all receives can share one buffer.
	receives := slices.Repeat([]fabric.Op{receive}, Window)
	done := make([]fabric.Completion, Window)
	var received, awaited uint64
	asked := false
	c.receives.Store(Window)
	for n := Window; ; {
		if _, err := queue.Post(receives[:n]...); err != nil {
			return err
		}
		if n, err = queue.Wait(ctx, done, 1); err != nil {
			return err
		}
		c.touch()
		for i := range n {
			switch got := &done[i]; {
			case got.Err != nil:
				return got.Err
			case got.Flags&fabric.WithData != 0:
				asked, awaited = true, got.Data
			default:
				received++
			}
		}
		if asked && received >= awaited {
			asked = false
			if _, err := receive.Conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: received}); err != nil {
				return err
			}
		}
	}
}

// expose lends the client memory for as long as its connection lives.
func (s *Server) expose(ctx context.Context, c *client, req *fabric.Request, size int) error {
	const access = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic
	memory := make([]byte, size)
	clear(memory) // until it is touched it is one shared page, which would flatter reads
	region, err := s.Fabric.Register(memory, fabric.RegionOptions{Access: access})
	if err != nil {
		return refuse(req, err)
	}
	defer region.Close()
	data, err := region.Key().AppendBinary([]byte(accepted))
	if err != nil {
		return refuse(req, err)
	}
	return c.accept(ctx, req, data, func(conn *fabric.Conn) error { return watchMemory(ctx, c, conn, region) })
}

// watchMemory waits for the end of a connection, and meanwhile notes the use of its region.
func watchMemory(ctx context.Context, c *client, conn *fabric.Conn, region *fabric.Region) error {
	var seen uint64
	for {
		round, cancel := context.WithTimeout(ctx, keepAliveEvery)
		_, err := conn.Do(round, fabric.Op{Kind: fabric.Peek})
		cancel()
		if err == nil {
			return errors.New("the memory service takes no messages")
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if ended := cmp.Or(conn.Info().Err, ctx.Err()); ended != nil { // just as the round ran out
			return ended
		}
		if uses := region.Writes() + conn.Info().Accesses; uses != seen {
			seen = uses
			c.touch()
		}
	}
}
