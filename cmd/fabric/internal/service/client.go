package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

// A Remote is a server, and the Fabric to reach it through.
type Remote struct {
	Fabric     *fabric.Fabric
	Addr       string
	WantsVerbs bool // the user chose a device

	scheme, transport string // see [Remote.Settle]
}

// Dial connects with the given private data.
func (r Remote) Dial(ctx context.Context, data []byte) (*fabric.Conn, error) {
	conn, err := r.Fabric.Dial(ctx, r.scheme+r.Addr, fabric.DialOptions{Data: data})
	if err != nil {
		return nil, err
	}
	if err := r.keepsTransport(conn); err != nil {
		conn.Abort()
		return nil, err
	}
	return conn, nil
}

// keepsTransport fails if r is settled, and conn has taken another transport or moved to one.
func (r Remote) keepsTransport(conn *fabric.Conn) error {
	info := conn.Info()
	if r.transport == "" || info.Transport == r.transport {
		return nil
	}
	return errors.Join(fmt.Errorf("an earlier connection used %s, but this one uses %s", r.transport, info.Transport), info.Fallback)
}

// Unsteadiness says in words that connections have been resumed. It is empty if none was.
func Unsteadiness(resumptions uint64) string {
	switch resumptions {
	case 0:
		return ""
	case 1:
		return "1 resumption after a reset or an outage; --log warn tells the cause"
	}
	return fmt.Sprintf("%d resumptions after resets or outages; --log warn tells the causes", resumptions)
}

// A Client is a connection to one service.
type Client struct {
	*fabric.Conn
	Name Name
	Key  fabric.Key // with Memory; it works on every connection to the server while this one lives
}

// Use connects to a service for messages or memory of the given size, runs work,
// and ends the connection.
func (r Remote) Use(ctx context.Context, name Name, size int, work func(*Client) error) error {
	conn, err := r.Dial(ctx, request{name, size}.encode())
	if rejection := (*fabric.Error)(nil); errors.Is(err, fabric.ErrRejected) && errors.As(err, &rejection) {
		return fmt.Errorf("%w: %q", err, rejection.Data)
	}
	if err != nil {
		return err
	}
	defer conn.Abort() // after a failure nothing is owed, and Close could wait for a dead server

	client := &Client{Conn: conn, Name: name}
	rest, ok := bytes.CutPrefix(conn.Info().Data, []byte(accepted))
	if !ok || name == Memory && client.Key.UnmarshalBinary(rest) != nil {
		return fmt.Errorf(`%s accepted the connection, but is not "fabric serve"`, r.Addr)
	}
	if err := client.run(ctx, work); err != nil {
		return err
	}
	if err := r.keepsTransport(conn); err != nil {
		return err
	}
	return conn.Shutdown(ctx)
}

// run runs work, and meanwhile keeps sending empty writes to show that c is busy. The server
// cannot see reads and atomics, which its NIC may serve alone, and would drop c as idle.
func (c *Client) run(ctx context.Context, work func(*Client) error) error {
	if c.Name != Memory {
		return work(c)
	}
	done := make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(done)
	writer.Go(func() {
		ticker := time.NewTicker(keepAliveEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				_, _ = c.Do(ctx, fabric.Op{Kind: fabric.Write, Key: c.Key}) // work meets the same error
			case <-done:
				return
			}
		}
	})
	return work(c)
}

// Received tells a sink how many messages were sent to it in all, and waits until
// it has received that many.
func (c *Client) Received(ctx context.Context, sent uint64) error {
	if _, err := c.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: c.Name.Flags() | fabric.WithData, Data: sent}); err != nil {
		return err
	}
	answer, err := c.Do(ctx, fabric.Op{Kind: fabric.Recv})
	if err == nil && answer.Data != sent {
		return fmt.Errorf("%d messages were sent, and the server received %d", sent, answer.Data)
	}
	return err
}
