package service

import (
	"context"
	"errors"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

// A Server serves each client from a goroutine and one buffer of the client's own.
type Server struct {
	Fabric     *fabric.Fabric
	MaxSize    size.Bytes  // of a client's buffer
	MaxClients int         // at once; more are rejected
	Log        *log.Logger // gets a line for each client that is refused or ends badly
}

// Serve answers requests until ctx ends, or every listener has failed. No client's
// failure ends it.
func (s *Server) Serve(ctx context.Context, listeners ...*fabric.Listener) error {
	var clients, listening errgroup.Group
	clients.SetLimit(s.MaxClients)
	for _, l := range listeners {
		listening.Go(func() error {
			err := s.answer(ctx, l, &clients)
			if len(listeners) > 1 && ctx.Err() == nil {
				s.Log.Print(err)
			}
			return err
		})
	}
	if err := listening.Wait(); ctx.Err() == nil {
		return err
	}
	return clients.Wait()
}

func (s *Server) answer(ctx context.Context, l *fabric.Listener, clients *errgroup.Group) error {
	for {
		req, err := l.Next(ctx)
		if err != nil {
			return err
		}
		started := clients.TryGo(func() error {
			s.report(ctx, req, s.serve(ctx, req))
			return nil
		})
		if !started {
			s.report(ctx, req, refuse(req, fmt.Errorf("the server has reached its --max-clients, %d", s.MaxClients)))
		}
	}
}

func (s *Server) report(ctx context.Context, req *fabric.Request, err error) {
	if err != nil && !errors.Is(err, fabric.ErrShutdown) && ctx.Err() == nil {
		s.Log.Printf("client %v: %v", req.RemoteAddr(), err)
	}
}

// refuse rejects req, and tells the client why.
func refuse(req *fabric.Request, why error) error {
	if err := req.Reject([]byte(why.Error())); err != nil {
		return err
	}
	return fmt.Errorf("refused: %w", why)
}

func (s *Server) checkSize(n int) error {
	if size.Bytes(n) > s.MaxSize {
		return fmt.Errorf("%v is more than the server's --max-size, %v", size.Bytes(n), s.MaxSize)
	}
	return nil
}

func (s *Server) serve(ctx context.Context, req *fabric.Request) error {
	if !isRequest(req.Data()) {
		return accept(ctx, req, req.Data(), func(conn *fabric.Conn) error { return s.echoAnySize(ctx, conn) })
	}
	r, err := parseRequest(req.Data())
	if err == nil {
		err = s.checkSize(r.size)
	}
	if err != nil {
		return refuse(req, err)
	}
	switch r.name {
	case Echo, TaggedEcho:
		return s.acceptMessages(ctx, req, r, echo)
	case Sink, TaggedSink:
		return s.acceptMessages(ctx, req, r, s.sink)
	case Memory:
		return s.expose(ctx, req, r.size)
	case Reject:
		return req.Reject([]byte(RejectedAsAsked))
	default:
		return refuse(req, errors.New("the server has no such service"))
	}
}

// acceptMessages gives work a receive for any of the client's messages.
func (s *Server) acceptMessages(ctx context.Context, req *fabric.Request, r request, work func(context.Context, *fabric.Conn, fabric.Op) error) error {
	return accept(ctx, req, []byte(accepted), func(conn *fabric.Conn) error {
		return WithBuffer(s.Fabric, conn, r.size, func(buf []byte) error { return work(ctx, conn, r.name.receive(conn, buf)) })
	})
}

func accept(ctx context.Context, req *fabric.Request, data []byte, work func(*fabric.Conn) error) error {
	conn, err := req.Accept(ctx, fabric.AcceptOptions{Data: data})
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}
