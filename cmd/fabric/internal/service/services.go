package service

import (
	"context"
	"errors"

	"github.com/fabric/fabric"
)

// echoOne runs a receive, and sends back what it got.
func echoOne(ctx context.Context, conn *fabric.Conn, receive fabric.Op) error {
	got, err := conn.Do(ctx, receive)
	if err != nil {
		return err
	}
	_, err = conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: got.Flags, Buf: receive.Buf[:got.N], Tag: got.Tag, Data: got.Data})
	return err
}

func echo(ctx context.Context, conn *fabric.Conn, receive fabric.Op) error {
	for {
		if err := echoOne(ctx, conn, receive); err != nil {
			return err
		}
	}
}

// echoAnySize serves a client that did not say how long its messages are.
func (s *Server) echoAnySize(ctx context.Context, conn *fabric.Conn) error {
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
			buf = make([]byte, max(next.Len, min(2*len(buf), int(s.MaxSize))))
		}
		if err := echoOne(ctx, conn, Echo.receive(conn, buf)); err != nil {
			return err
		}
	}
}

// sink counts messages. One that carries data is no message to count, but asks for
// an answer once the count has reached that number; a long message can complete
// after a short one that followed it.
func (s *Server) sink(ctx context.Context, conn *fabric.Conn, receive fabric.Op) error {
	queue, err := s.Fabric.NewQueue(fabric.QueueOptions{Depth: Window})
	if err != nil {
		return err
	}
	defer queue.Close()

	// Nothing reads the messages, so all receives can share one buffer.
	receives := make([]fabric.Op, Window)
	for i := range receives {
		receives[i] = receive
	}
	done := make([]fabric.Completion, Window)
	var received, awaited uint64
	asked := false
	for n := Window; ; {
		if _, err := queue.Post(receives[:n]...); err != nil {
			return err
		}
		if n, err = queue.Wait(ctx, done, 1); err != nil {
			return err
		}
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
			if _, err := conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: received}); err != nil {
				return err
			}
		}
	}
}

// expose lends the client memory for as long as its connection lives.
func (s *Server) expose(ctx context.Context, req *fabric.Request, size int) error {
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
	return accept(ctx, req, data, func(conn *fabric.Conn) error {
		if _, err := conn.Do(ctx, fabric.Op{Kind: fabric.Peek}); err != nil {
			return err
		}
		return errors.New("the memory service takes no messages")
	})
}
