// Package pmi is a client of PMI-1, by which MPICH's mpiexec and Slurm's srun give the ranks of
// a job a key-value store and a barrier. A request and its answer are one line of name=value words each.
package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// maxLine is well above the longest value of any launcher, which is 4,096 bytes.
	maxLine = 16 << 10

	// finalizeTimeout bounds the goodbye, which must be said even after the caller's context has ended.
	finalizeTimeout = time.Second
)

// A Client is a session with the launcher.
type Client struct {
	conn  net.Conn
	lines *bufio.Reader
	store string
}

// newClient returns a client that has said nothing yet.
func newClient(conn net.Conn) *Client {
	return &Client{conn: conn, lines: bufio.NewReaderSize(conn, maxLine)}
}

var (
	// used is set once the process has begun the one session that a launcher gives it.
	used    atomic.Bool
	errUsed = errors.New("a launcher's PMI serves each process only once; for a further group, give Options a rank, a size and a meeting address")

	// inherited keeps the garbage collector from closing a descriptor that may not be ours: a
	// child of a rank has the rank's variables, and need not have its socket.
	inherited *os.File
)

// Inherit returns a client on the socket that PMI_FD names.
func Inherit(fd int) (*Client, error) {
	if used.Swap(true) {
		return nil, errUsed
	}
	inherited = os.NewFile(uintptr(fd), "PMI_FD")
	conn, err := net.FileConn(inherited)
	if err != nil {
		return nil, fmt.Errorf("PMI_FD is %d, but this process has not inherited that socket: %w", fd, err)
	}
	return newClient(conn), nil
}

// Dial returns a client of the launcher at PMI_PORT, which must then [Client.Identify] itself.
func Dial(ctx context.Context, addr string) (*Client, error) {
	if used.Swap(true) {
		return nil, errUsed
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("PMI_PORT is %q: %w", addr, err)
	}
	return newClient(conn), nil
}

// Identify trades PMI_ID for the rank and the size.
func (c *Client) Identify(ctx context.Context, id string) (rank, size int, err error) {
	if _, err := c.ask(ctx, "cmd=initack pmiid="+id, "initack"); err != nil {
		return 0, 0, err
	}
	settings := map[string]int{"rank": -1, "size": -1}
	for range 3 { // the third is "debug"
		words, err := c.ask(ctx, "", "set")
		if err != nil {
			return 0, 0, err
		}
		for name, value := range words {
			if n, err := strconv.Atoi(value); err == nil {
				settings[name] = n
			}
		}
	}
	return settings["rank"], settings["size"], nil
}

// Init begins the session.
func (c *Client) Init(ctx context.Context) error {
	if _, err := c.ask(ctx, "cmd=init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return err
	}
	words, err := c.ask(ctx, "cmd=get_my_kvsname", "my_kvsname")
	c.store = words["kvsname"]
	return err
}

// Put stores a value, which others can get after the next barrier. It must have no white space,
// and at most 1,023 bytes.
func (c *Client) Put(ctx context.Context, key, value string) error {
	_, err := c.ask(ctx, fmt.Sprintf("cmd=put kvsname=%s key=%s value=%s", c.store, key, value), "put_result")
	return err
}

// Barrier waits until every rank has called it.
func (c *Client) Barrier(ctx context.Context) error {
	_, err := c.ask(ctx, "cmd=barrier_in", "barrier_out")
	return err
}

// Get returns a value that some rank has put.
func (c *Client) Get(ctx context.Context, key string) (string, error) {
	words, err := c.ask(ctx, fmt.Sprintf("cmd=get kvsname=%s key=%s", c.store, key), "get_result")
	return words["value"], err
}

// Close ends the session. If a rank exits without this, mpiexec kills the others and reports success.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTimeout)
	defer cancel()
	line, err := c.roundTrip(ctx, "cmd=finalize")
	for err == nil && !strings.Contains(line, "cmd=finalize_ack") { // it is the late answer to a request that timed out
		line, err = c.roundTrip(ctx, "")
	}
	return errors.Join(err, c.conn.Close())
}

// ask sends a request, unless that is empty, and returns the words of an answer of the wanted kind.
func (c *Client) ask(ctx context.Context, request, want string) (map[string]string, error) {
	line, err := c.roundTrip(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("waiting for the launcher's %s: %w", want, err)
	}
	words := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(word, "=")
		words[name] = value
	}
	if code := words["rc"]; words["cmd"] != want || code != "" && code != "0" { // Hydra often leaves rc out
		return nil, fmt.Errorf("the launcher has answered %q with %q", request, line)
	}
	return words, nil
}

func (c *Client) roundTrip(ctx context.Context, request string) (string, error) {
	// These fail only on a closed connection, which the write or the read then reports.
	_ = c.conn.SetDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.conn.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	line, err := c.exchange(request)
	if !stop() {
		<-interrupted // so that it cannot hit the next request
		return "", ctx.Err()
	}
	return line, err
}

func (c *Client) exchange(request string) (string, error) {
	if request != "" {
		if _, err := c.conn.Write([]byte(request + "\n")); err != nil {
			return "", err
		}
	}
	line, err := c.lines.ReadSlice('\n')
	if errors.Is(err, io.EOF) {
		err = errors.New("it has hung up")
	}
	return strings.TrimSpace(string(line)), err
}
