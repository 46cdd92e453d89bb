package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/bench"
	"github.com/fabric/fabric/cmd/fabric/internal/progress"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

const maxBenchSize = 1<<31 - 1

// sweeps are each test's sizes, unless the user gives some.
var sweeps = map[bench.Test][]size.Bytes{
	bench.Latency:   {64, 1 << 10, 16 << 10, 256 << 10, 1 << 20},
	bench.Rate:      {64, 256, 1 << 10, 4 << 10},
	bench.Bandwidth: {16 << 10, 64 << 10, 256 << 10, 1 << 20},
}

type benchFlags struct {
	link     linkFlags
	test     bench.Test
	op       bench.Op
	sizes    []string
	duration time.Duration
	json     bool
}

func benchCommand() *cobra.Command {
	flags := benchFlags{op: bench.Send, duration: time.Second / 2}
	var specs []bench.Spec
	cmd := &cobra.Command{
		Use:   "bench [ADDR]",
		Short: "Measure latency, rate or bandwidth",
		Long: `Measure the link to 'fabric serve' at ADDR. With no ADDR, bench starts its own peer
process on loopback.

Latency runs one operation at a time. It is half the round trip for a message, and
the whole for a read, write or atomic. Rate and bandwidth keep 64 operations posted.
A message counts only once the server has received it.`,
		Example: `  fabric bench
  fabric bench server:7471 --test bandwidth --op write --size 64k,1MiB --duration 5s --json`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			specs, err = flags.specs()
			return cmp.Or(err, flags.link.tls.check(len(args) == 0))
		},
		RunE: action(func(ctx context.Context, args []string) error { return flags.run(ctx, args, specs) }),
	}
	flags.link.register(cmd)
	set := cmd.Flags()
	set.Var(oneOf(&flags.test, bench.Latency, bench.Rate, bench.Bandwidth), "test", "what to measure (default all three)")
	set.Var(oneOf(&flags.op, bench.Send, bench.Tagged, bench.Write, bench.Read, bench.Atomic), "op", "the operation")
	set.StringSliceVar(&flags.sizes, "size", nil, "`sizes` such as 64,64k,1MiB (default a sweep that suits each test)")
	set.Var((*positiveDuration)(&flags.duration), "duration", "how long each measurement runs")
	set.BoolVar(&flags.json, "json", false, "print one JSON object a line")
	return cmd
}

// specs lists the measurements that the flags ask for.
func (b *benchFlags) specs() ([]bench.Spec, error) {
	var chosen []size.Bytes
	for _, text := range b.sizes {
		n, err := size.Parse(text)
		switch {
		case err != nil:
			return nil, fmt.Errorf("--size: %w", err)
		case n > maxBenchSize:
			return nil, fmt.Errorf("--size: %v is too large; sizes must be under 2GiB", n)
		}
		chosen = append(chosen, n)
	}
	if b.op == bench.Atomic {
		if slices.ContainsFunc(chosen, func(n size.Bytes) bool { return n != bench.AtomicSize }) {
			fmt.Fprintf(os.Stderr, "fabric bench: --size is ignored, because an atomic has %d bytes\n", bench.AtomicSize)
		}
		chosen = []size.Bytes{bench.AtomicSize}
	}
	tests := []bench.Test{bench.Latency, bench.Rate, bench.Bandwidth}
	if b.test != "" {
		tests = []bench.Test{b.test}
	}
	var specs []bench.Spec
	for _, test := range tests {
		sizes := chosen
		if len(chosen) == 0 {
			sizes = sweeps[test]
		}
		for _, n := range sizes {
			specs = append(specs, bench.Spec{Test: test, Op: b.op, Size: n, Duration: b.duration})
		}
	}
	return specs, nil
}

func (b *benchFlags) run(ctx context.Context, args []string, specs []bench.Spec) error {
	var largest size.Bytes
	for _, spec := range specs {
		largest = max(largest, spec.Size)
	}
	return b.link.withRemote(ctx, args, largest, func(remote service.Remote) error {
		line := progress.Line{Terminal: progress.Terminal()}
		for i, spec := range specs {
			line.Show(func() string { return fmt.Sprintf("%d of %d: %s at %v", i+1, len(specs), spec.Test, spec.Size) })
			result, err := bench.Run(ctx, remote, spec)
			line.Clear()
			if err != nil {
				return err
			}
			if err := b.print(result, i == 0); err != nil {
				return err
			}
		}
		if n := remote.Fabric.Stats().FailedRegistrations; n > 0 {
			fmt.Fprintf(os.Stderr, "fabric bench: %d registrations failed, and their memory was copied: raise ulimit -l\n", n)
		}
		return nil
	})
}

func (b *benchFlags) print(r bench.Result, first bool) error {
	if b.json {
		return json.NewEncoder(os.Stdout).Encode(r)
	}
	if first {
		if r.Device != "" {
			fmt.Println("device:", r.Device, "port", r.Port, "GID", *r.GID)
		} else if r.Fallback != "" {
			fmt.Println(r.Fallback)
		}
		fmt.Printf("%-10s %-7s %-9s %9s %12s %10s %10s %10s\n", "test", "op", "transport", "size", "ops/s", "MB/s", "p50 µs", "p99 µs")
	}
	_, err := fmt.Printf("%-10s %-7s %-9s %9v %12.0f %10.2f %10.2f %10.2f\n", r.Test, r.Op, r.Transport, r.Size, r.OpsPerSec, r.MBPerSec, r.P50, r.P99)
	if err == nil && r.Resumptions > 0 {
		_, err = fmt.Println("  with", service.Unsteadiness(r.Resumptions))
	}
	return err
}
