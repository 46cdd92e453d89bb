// Package bench measures a link to "fabric serve".
package bench

import (
	"context"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

// A Test is a way to load the link.
type Test string

// The tests. Rate and Bandwidth differ only in their usual size.
const (
	Latency   Test = "latency" // one operation at a time
	Rate      Test = "rate"    // a window of operations, posted in batches
	Bandwidth Test = "bandwidth"
)

// An Op is the operation to measure.
type Op string

// The operations.
const (
	Send   Op = "send"
	Tagged Op = "tagged"
	Write  Op = "write"
	Read   Op = "read"
	Atomic Op = "atomic"
)

// AtomicSize is the only size of an [Atomic].
const AtomicSize = 8

// warmUpShare is the part of a run's duration that is spent beforehand, unmeasured,
// while pages are touched and windows open.
const warmUpShare = 10

// A Spec describes one measurement.
type Spec struct {
	Test     Test          `json:"test"`
	Op       Op            `json:"op"`
	Size     size.Bytes    `json:"size"`
	Duration time.Duration `json:"-"`
}

// A Result is the outcome of one measurement.
type Result struct {
	Spec
	Transport string  `json:"transport"`
	Device    string  `json:"device,omitempty"`
	Port      int     `json:"port,omitempty"`
	GID       *int    `json:"gid,omitempty"`
	Ops       uint64  `json:"ops"`
	Seconds   float64 `json:"seconds"`
	OpsPerSec float64 `json:"ops_per_sec"`
	MBPerSec  float64 `json:"mb_per_sec"` // in 10^6 bytes
	P50       float64 `json:"p50_us"`
	P99       float64 `json:"p99_us"`

	DirectBytes uint64 `json:"direct_bytes"` // that the device moved for this side, with no copy
	Fallback    string `json:"fallback,omitempty"`
	Resumptions uint64 `json:"resumptions"` // of the connection, also while it was warming up
}

// A load runs operations for about the given time, and returns how many have taken
// effect at their destination.
type load func(context.Context, time.Duration, *sample) (uint64, error)

// Run makes one measurement, on a connection of its own.
func Run(ctx context.Context, remote service.Remote, spec Spec) (Result, error) {
	result := Result{Spec: spec}
	err := remote.Use(ctx, spec.service(), int(spec.Size), func(client *service.Client) error {
		err := service.WithBuffer(remote.Fabric, client.Conn, int(spec.Size), func(buf []byte) error {
			return result.run(ctx, remote.Fabric, client, spec.op(client, buf))
		})
		info := client.Info() // only now, since the connection may have moved to TCP
		result.Transport, result.Device, result.Fallback = info.Transport, info.Device, remote.Fallback(info)
		result.Resumptions = uint64(info.Resumptions)
		if info.Device != "" {
			result.Port, result.GID = info.Port, &info.GID
		}
		return err
	})
	return result, err
}

func (r *Result) run(ctx context.Context, f *fabric.Fabric, client *service.Client, op fabric.Op) error {
	if r.Test == Latency {
		return r.measure(ctx, f, oneByOne{client, op}.run)
	}
	queue, err := f.NewQueue(fabric.QueueOptions{Depth: service.Window})
	if err != nil {
		return err
	}
	defer queue.Close()
	return r.measure(ctx, f, (&window{client: client, queue: queue, op: op}).run)
}

func (r *Result) measure(ctx context.Context, f *fabric.Fabric, run load) error {
	times := newSample()
	if _, err := run(ctx, r.Duration/warmUpShare, times); err != nil {
		return err
	}
	times.reset()
	before := f.Stats()
	start := time.Now()
	ops, err := run(ctx, r.Duration, times)
	if err != nil {
		return err
	}
	r.Ops, r.Seconds = ops, time.Since(start).Seconds()
	r.DirectBytes = f.Stats().DirectBytes - before.DirectBytes
	r.OpsPerSec = float64(ops) / r.Seconds
	r.MBPerSec = r.OpsPerSec * float64(r.Size) / 1e6
	r.P50, r.P99 = micros(times.percentile(50)), micros(times.percentile(99))
	return nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (s Spec) service() service.Name {
	switch {
	case s.Op == Send && s.Test == Latency:
		return service.Echo
	case s.Op == Send:
		return service.Sink
	case s.Op == Tagged && s.Test == Latency:
		return service.TaggedEcho
	case s.Op == Tagged:
		return service.TaggedSink
	default:
		return service.Memory
	}
}

func (s Spec) op(client *service.Client, buf []byte) fabric.Op {
	if s.Op == Atomic {
		return fabric.Op{Kind: fabric.FetchAdd, Conn: client.Conn, Key: client.Key, Operand: 1}
	}
	// Untouched memory is one shared page of zeros, which would flatter the caches.
	for i := range buf {
		buf[i] = byte(i)
	}
	op := fabric.Op{Kind: fabric.Send, Flags: client.Name.Flags(), Conn: client.Conn, Buf: buf, Key: client.Key}
	switch s.Op {
	case Write:
		op.Kind = fabric.Write
	case Read:
		op.Kind = fabric.Read
	}
	return op
}
