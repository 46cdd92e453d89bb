// Package pingpong is a client and a server for libfabric's fi_pingpong.
package pingpong

import (
	"context"
	"fmt"
	"io"
	"log"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// An Endpoint is one of libfabric's kinds of endpoint.
type Endpoint string

// The kinds.
const (
	Msg   Endpoint = "msg"
	RDM   Endpoint = "rdm"
	Dgram Endpoint = "dgram"
)

// MaxSize returns the longest message that fi_pingpong sends on e.
func (e Endpoint) MaxSize() int {
	if e == Dgram {
		return fabric.MaxDatagram
	}
	return 1<<31 - 1
}

// MaxVerbsSize is the most that [fabric.RDMAConfig.MaxPlainMessage] can be.
const MaxVerbsSize = 1 << 30

// DefaultSizes are tried when none is asked for.
func DefaultSizes(e Endpoint) []int {
	return e.fit([]int{64, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20})
}

// AllSizes are tried for "-S all".
func AllSizes(e Endpoint) []int {
	sizes := []int{0, 1}
	for n := 2; n <= 4<<20; n *= 2 {
		sizes = append(sizes, n, n+n/2)
	}
	return e.fit(sizes)
}

func (e Endpoint) fit(sizes []int) []int {
	return slices.DeleteFunc(sizes, func(n int) bool { return n > e.MaxSize() })
}

// sameFlags is the advice that most often helps, because the protocol negotiates nothing.
const sameFlags = "both sides need the same -e, -m, -S, -I and -c"

// Options are the flags of fi_pingpong.
type Options struct {
	Host       string // of the server; empty to be the server
	SourcePort uint16 // of the control connection; 0 for the default
	DestPort   uint16
	IPv6       bool   // for the control connection
	Domain     string // the interface or RDMA device for data; empty for that of the control connection

	Verbs        bool // only with Msg
	SharedMemory bool // not with Dgram
	Endpoint     Endpoint
	Tagged       bool
	Sizes        []int // at least one
	Iterations   int
	Verify       bool

	PeerTimeout time.Duration
	Log         *log.Logger // gets each step
}

func (o *Options) longest() int { return max(slices.Max(o.Sizes), len(fin)) }

func (o *Options) client() bool { return o.Host != "" }

// Run plays one side of a whole run, and writes the result table to out.
func Run(ctx context.Context, o Options, out io.Writer) error {
	// One connection needs one loop.
	cfg := fabric.Config{PeerTimeout: o.PeerTimeout, Loops: 1}
	// The provider is the user's choice, so the data takes that transport or none.
	switch {
	case o.Verbs:
		cfg.Transports, cfg.RDMA.MaxPlainMessage = []string{"verbs"}, o.longest()
	case o.SharedMemory:
		cfg.Transports = []string{"shm"}
	default:
		cfg.Transports = []string{"tcp"}
	}
	f, err := fabric.Open(cfg)
	if err != nil {
		return err
	}
	defer f.Abort() // what was owed to a peer has been delivered, unless the run has failed
	setup := setup{fabric: f}
	if o.Verbs {
		setup.scheme = "rdma://"
		setup.domain, err = findDevice(f, o.Domain)
	} else {
		setup.domain, err = findDomain(o.Domain)
	}
	if err != nil {
		return err
	}
	ctrl, err := openControl(ctx, &o)
	if err != nil {
		return err
	}
	defer ctrl.conn.Close()
	defer context.AfterFunc(ctx, func() { ctrl.conn.Close() })()
	o.Log.Printf("control connection to %v", ctrl.conn.RemoteAddr())

	setup.control = ctrl
	path, err := setup.open(ctx, o.Endpoint)
	if err != nil {
		return err
	}
	o.Log.Printf("%s path to %v", o.Endpoint, path.peer)
	p, err := newPlayer(f, path, &o)
	if err != nil {
		return err
	}
	heading := header
	for _, size := range o.Sizes {
		r, err := measure(ctx, ctrl, p, size)
		if err != nil {
			return err
		}
		if r.sent == 0 {
			continue
		}
		if _, err := fmt.Fprint(out, heading, r); err != nil {
			return err
		}
		heading = ""
	}
	o.Log.Print("finishing")
	return p.finish(ctx)
}

func measure(ctx context.Context, ctrl *control, p *player, size int) (row, error) {
	r := row{size: int64(size), sent: int64(p.Iterations)}
	err := p.watched(ctx, size, func(ctx context.Context) error {
		if err := ctrl.sync(); err != nil {
			return err
		}
		start := time.Now()
		err := p.rally(ctx, size)
		r.elapsed = time.Since(start)
		return err
	})
	if err != nil {
		return r, err
	}
	r.acked, err = ctrl.shareCount(r.sent)
	return r, err
}
