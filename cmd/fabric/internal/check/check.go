// Package check proves that a link to "fabric serve" works.
package check

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/bench"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

// MaxSize is the longest transfer, which the server must allow.
const MaxSize = 4 << 20

const (
	// stepTimeout ends a step whose server is alive, but does not do its part.
	stepTimeout = 2 * time.Minute
	measureFor  = 250 * time.Millisecond
)

// A step returns what it proved, in words.
type step struct {
	name string
	run  func(context.Context, service.Remote) (string, error)
}

// steps are those that run after accept, which has by then settled the transport.
var steps = []step{
	{"reject", reject},
	{"messages", messages},
	{"tags", tags},
	{"memory", memory},
	{"history", history},
	{"latency", latency},
	{"bandwidth", bandwidth},
}

// Run writes a line to out for each step, and stops at the first that fails.
func Run(ctx context.Context, remote service.Remote, out io.Writer) error {
	var link fabric.ConnInfo
	first := step{"accept", func(ctx context.Context, remote service.Remote) (string, error) { return accept(ctx, remote, &link) }}
	if err := first.report(ctx, remote, out); err != nil {
		return err
	}
	if err := note(out, "tls", encryption(link)); err != nil {
		return err
	}
	if err := note(out, service.Wanted(link), remote.Fallback(link)); err != nil {
		return err
	}
	for _, s := range steps {
		if err := s.report(ctx, remote.Settle(link), out); err != nil {
			return err
		}
	}
	if link.Device != "" {
		if err := note(out, "verbs", copies(remote.Fabric.Stats())); err != nil {
			return err
		}
	}
	if err := note(out, "link", service.Unsteadiness(remote.Fabric.Stats().Resumptions)); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "PASS: the link to %s works over %s\n", remote.Addr, link.Transport)
	return err
}

// note writes a remark, if there is one.
func note(out io.Writer, topic, remark string) (err error) {
	if remark != "" {
		_, err = fmt.Fprintf(out, "    %-10s %s\n", topic, remark)
	}
	return err
}

// encryption is empty without TLS.
func encryption(link fabric.ConnInfo) string {
	if link.TLS == nil {
		return ""
	}
	leaf := link.TLS.PeerCertificates[0]
	text := fmt.Sprintf("%s with %s; the server is %q, from %q, until %s", tls.VersionName(link.TLS.Version),
		tls.CipherSuiteName(link.TLS.CipherSuite), leaf.Subject, leaf.Issuer, leaf.NotAfter.Format(time.DateOnly))
	if link.Device != "" {
		text += "; the data is not encrypted"
	}
	return text
}

func copies(stats fabric.Stats) string {
	text := fmt.Sprintf("the device moved %d bytes for this side without a copy", stats.DirectBytes)
	if stats.FailedRegistrations > 0 {
		text += fmt.Sprintf("; %d registrations failed, and their memory was copied: raise ulimit -l", stats.FailedRegistrations)
	}
	return text
}

func (s step) report(ctx context.Context, remote service.Remote, out io.Writer) error {
	proved, err := s.runBounded(ctx, remote)
	if err != nil {
		return fmt.Errorf("the %s step failed: %w", s.name, err)
	}
	_, err = fmt.Fprintf(out, "ok  %-10s %s\n", s.name, proved)
	return err
}

func (s step) runBounded(ctx context.Context, remote service.Remote) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	proved, err := s.run(ctx, remote)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return "", fmt.Errorf("the server is alive, but had not finished after %v", stepTimeout)
	}
	return proved, err
}

// accept proves that the server accepts a dial, and stores the details of the first connection
// in link.
func accept(ctx context.Context, remote service.Remote, link *fabric.ConnInfo) (string, error) {
	// The first request shows that the far end is the right program.
	err := remote.Use(ctx, service.Echo, 0, func(c *service.Client) error {
		*link = c.Info()
		return nil
	})
	if err != nil {
		return "", err
	}
	data := randomBytes(fabric.MaxPrivateData)
	conn, err := remote.Settle(*link).Dial(ctx, data)
	if err != nil {
		return "", err
	}
	defer conn.Abort()
	info := conn.Info()
	if err := same("the private data", info.Data, data); err != nil {
		return "", err
	}
	over := info.Transport
	if info.Device != "" {
		over += fmt.Sprintf(" on %s port %d GID %d (%s)", info.Device, info.Port, info.GID, info.Protocol)
	}
	proved := fmt.Sprintf("%v over %s, protocol version %d, with %d bytes of private data each way", info.Remote, over, info.Version, len(data))
	return proved, conn.Shutdown(ctx)
}

func reject(ctx context.Context, remote service.Remote) (string, error) {
	err := remote.Use(ctx, service.Reject, 0, func(*service.Client) error {
		return errors.New("the server accepted a request that asked to be rejected")
	})
	var rejection *fabric.Error
	if !errors.Is(err, fabric.ErrRejected) || !errors.As(err, &rejection) || string(rejection.Data) != service.RejectedAsAsked {
		return "", err
	}
	return "with the server's private data", nil
}

func latency(ctx context.Context, remote service.Remote) (string, error) {
	r, err := bench.Run(ctx, remote, bench.Spec{Test: bench.Latency, Op: bench.Send, Size: 64, Duration: measureFor})
	return fmt.Sprintf("%.2f µs one way for %v, and %.2f µs at p99", r.P50, r.Size, r.P99), err
}

func bandwidth(ctx context.Context, remote service.Remote) (string, error) {
	// A whole window must drain, which for larger messages takes long on a slow link.
	r, err := bench.Run(ctx, remote, bench.Spec{Test: bench.Bandwidth, Op: bench.Send, Size: 256 << 10, Duration: measureFor})
	return fmt.Sprintf("%.0f MB/s in messages of %v", r.MBPerSec, r.Size), err
}

// same says where got first differs from want.
func same(what string, got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	if len(got) != len(want) {
		return fmt.Errorf("%s came back with %d bytes, not %d", what, len(got), len(want))
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%s came back corrupted: byte %d of %d is %#02x, not %#02x", what, i, len(want), got[i], want[i])
}
