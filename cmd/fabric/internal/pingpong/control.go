package pingpong

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/fabric/fabric"
)

// DefaultPort is the control port of fi_pingpong.
const DefaultPort = 47592

const (
	question = "q\x00"
	answer   = "a\x00"
	countOK  = "cnt ok\x00"
	countLen = 10

	formatIPv4, formatIPv6 = 2, 3 // libfabric's numbers for the two kinds of sockaddr
	maxNameLen             = 128
)

// control is the plain TCP connection on which the two sides keep in step. C does
// not reassemble, so each item is one write.
type control struct {
	conn    net.Conn
	client  bool
	timeout time.Duration
}

func openControl(ctx context.Context, o *Options) (*control, error) {
	open := acceptControl
	if o.client() {
		open = dialControl
	}
	conn, err := open(ctx, o)
	if err != nil {
		return nil, fmt.Errorf("control connection: %w", err)
	}
	return &control{conn: conn, client: o.client(), timeout: o.PeerTimeout}, nil
}

func dialControl(ctx context.Context, o *Options) (net.Conn, error) {
	dialer := net.Dialer{Timeout: o.PeerTimeout, LocalAddr: &net.TCPAddr{Port: int(o.SourcePort)}}
	network := "tcp"
	if o.IPv6 {
		network = "tcp6"
	}
	return dialer.DialContext(ctx, network, net.JoinHostPort(o.Host, strconv.Itoa(int(o.DestPort))))
}

func acceptControl(ctx context.Context, o *Options) (net.Conn, error) {
	port := int(o.SourcePort)
	if port == 0 {
		port = DefaultPort
	}
	l, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	o.Log.Printf("waiting for a client on port %d", port)
	return l.Accept()
}

func (c *control) write(item []byte) error {
	if _, err := c.conn.Write(item); err != nil {
		return fmt.Errorf("control connection: %w", err)
	}
	return nil
}

func (c *control) read(n int) ([]byte, error) {
	item := make([]byte, n)
	err := c.conn.SetReadDeadline(time.Now().Add(c.timeout))
	if err == nil {
		_, err = io.ReadFull(c.conn, item)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("control connection: the peer was silent for %v; %s", c.timeout, sameFlags)
	case errors.Is(err, io.EOF):
		return nil, errors.New("control connection: the peer closed it; " + sameFlags)
	case err != nil:
		return nil, fmt.Errorf("control connection: %w", err)
	}
	return item, nil
}

func (c *control) expect(want string) error {
	got, err := c.read(len(want))
	if err == nil && string(got) != want {
		return fmt.Errorf("control connection: the peer sent %q, not %q; %s", got, want, sameFlags)
	}
	return err
}

func (c *control) ask(item []byte, reply string) error {
	if err := c.write(item); err != nil {
		return err
	}
	return c.expect(reply)
}

// sync returns once both sides have called it.
func (c *control) sync() error {
	if c.client {
		return c.ask([]byte(question), answer)
	}
	if err := c.expect(question); err != nil {
		return err
	}
	return c.write([]byte(answer))
}

// shareCount returns how many messages the client received.
func (c *control) shareCount(received int64) (int64, error) {
	if c.client {
		item := make([]byte, countLen)
		copy(item, strconv.FormatInt(received, 10))
		return received, c.ask(item, countOK)
	}
	item, err := c.read(countLen)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(string(bytes.TrimRight(item, "\x00")), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("control connection: the peer sent %q, not a count", item)
	}
	return n, c.write([]byte(countOK))
}

func (c *control) sendName(addr fabric.Addr) error {
	name, format := addr.Sockaddr(), uint32(formatIPv6)
	if addr.AddrPort().Addr().Is4() {
		format = formatIPv4
	}
	record := binary.BigEndian.AppendUint32(nil, uint32(len(name)))
	record = binary.NativeEndian.AppendUint32(record, format)
	return c.write(append(record, name...))
}

func (c *control) readName() (fabric.Addr, error) {
	head, err := c.read(8)
	if err != nil {
		return fabric.Addr{}, err
	}
	n := binary.BigEndian.Uint32(head)
	if n > maxNameLen {
		return fabric.Addr{}, fmt.Errorf("control connection: the peer sent %q, not an address; %s", head, sameFlags)
	}
	name, err := c.read(int(n))
	if err != nil {
		return fabric.Addr{}, err
	}
	addr, err := fabric.AddrFromSockaddr(name)
	if err != nil {
		return addr, fmt.Errorf("the peer's address, %x, is not an IP address and port; give both sides the same -p and -e", name)
	}
	return addr, nil
}
