package sim_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

// An echo is a service in plain Go, over some transport. Its zero value uses TCP.
type echo struct {
	scheme string
	udp    bool
}

func (e echo) serve(ctx context.Context, f *fabric.Fabric) error {
	listener, err := f.Listen(ctx, e.scheme+":7471", fabric.ListenOptions{UDP: e.udp})
	if err != nil {
		return err
	}
	var group sync.WaitGroup
	defer group.Wait()
	for {
		request, err := listener.Next(ctx)
		if err != nil {
			return err
		}
		group.Go(func() {
			conn, err := request.Accept(ctx, fabric.AcceptOptions{})
			for buf := make([]byte, 100<<10); err == nil; {
				var n int
				if n, err = conn.Recv(ctx, buf); err == nil {
					err = conn.Send(ctx, buf[:n])
				}
			}
			if conn != nil {
				conn.Close()
			}
		})
	}
}

func (e echo) dial(ctx context.Context, f *fabric.Fabric) (*fabric.Conn, error) {
	return f.Dial(ctx, e.scheme+"server:7471", fabric.DialOptions{WaitForListener: true, UDP: e.udp})
}

var errWrongEcho = errors.New("the echo differs")

func echoOn(ctx context.Context, conn *fabric.Conn, msg []byte) error {
	if err := conn.Send(ctx, msg); err != nil {
		return err
	}
	buf := make([]byte, len(msg))
	n, err := conn.Recv(ctx, buf)
	if err == nil && !slices.Equal(buf[:n], msg) {
		return errWrongEcho
	}
	return err
}

// insist has plain goroutines echo messages, each on a connection of its own.
// Their sleeps and deadlines tie with each other's.
func (e echo) insist(ctx context.Context, f *fabric.Fabric) error {
	const workers = 3
	results := make(chan error, workers)
	for i := range workers {
		go func() {
			for ctx.Err() == nil {
				err := e.converse(ctx, f, noise(1+i*40_000))
				if err == nil || errors.Is(err, errWrongEcho) {
					results <- err
					return
				}
				time.Sleep(time.Second)
			}
			results <- ctx.Err()
		}()
	}
	var all error
	for range workers {
		all = errors.Join(all, <-results)
	}
	return all
}

func (e echo) converse(ctx context.Context, f *fabric.Fabric, msg []byte) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := e.dial(ctx, f)
	if err != nil {
		return err
	}
	defer conn.Close()
	for i := 0; i < 3 && err == nil; i++ {
		time.Sleep(time.Until(time.Now().Truncate(time.Millisecond).Add(time.Millisecond)))
		err = echoOn(ctx, conn, msg)
	}
	return err
}
