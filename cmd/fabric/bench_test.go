package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

// benchLine spells out the fields that scripts rely on.
type benchLine struct {
	Test, Op  string
	Size, Ops float64
	Seconds   float64
	OpsPerSec float64 `json:"ops_per_sec"`
	MBPerSec  float64 `json:"mb_per_sec"`
	P50       float64 `json:"p50_us"`
	P99       float64 `json:"p99_us"`
}

func (l benchLine) consistent() bool {
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-9*b }
	return l.Ops > 0 && near(l.OpsPerSec, l.Ops/l.Seconds) && near(l.MBPerSec, l.OpsPerSec*l.Size/1e6) && 0 < l.P50 && l.P50 <= l.P99
}

func TestBenchJSON(t *testing.T) {
	_, addr := cmdtest.Serve(t, command(t, ""))
	for _, op := range []string{"send", "tagged", "write", "read", "atomic"} {
		sizes := []int{0, 100 << 10}
		if op == "atomic" {
			sizes = []int{8}
		}
		var got, wanted []string
		for _, test := range []string{"latency", "rate", "bandwidth"} {
			for _, size := range sizes {
				wanted = append(wanted, fmt.Sprintf("%s %s %d", test, op, size))
			}
		}
		r := run(t, command(t, "bench --json --duration 10ms --size 0,100k --op "+op).With(addr), 0)
		for text := range strings.Lines(r.Stdout) {
			var line benchLine
			must(t, json.Unmarshal([]byte(text), &line))
			if !line.consistent() || line.Seconds < 0.01 {
				t.Errorf("the figures disagree: %s", text)
			}
			got = append(got, fmt.Sprintf("%s %s %.0f", line.Test, line.Op, line.Size))
		}
		if !slices.Equal(got, wanted) {
			t.Errorf("measured %q; want %q", got, wanted)
		}
	}
}

func TestBenchTable(t *testing.T) {
	run(t, command(t, "bench --duration 1ns"), 0, "ops/s", "p99", "latency", "rate", "64B", "16KiB", "bandwidth", "1MiB")
}

// busyBench returns a bench that is under way, and has minutes left to run.
func busyBench(t *testing.T, args ...string) *cmdtest.Process {
	t.Helper()
	sizes := strings.Repeat("1m,", 2000) + "1m"
	bench := cmdtest.Start(t, command(t, "bench --test bandwidth --op write --duration 100ms --size "+sizes).With(args...))
	cmdtest.Await(t, bench, "bandwidth")
	return bench
}

func TestBenchInterrupted(t *testing.T) {
	want(t, busyBench(t).Stop(os.Interrupt), exitFailure, "interrupted")
}

func TestBenchCountsOnlyWhatArrives(t *testing.T) {
	ctx := cmdtest.Context(t)
	l, err := open(t).Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	must(t, err)
	bench := cmdtest.Start(t, command(t, "bench --test rate --duration 1ms "+l.Addr().String()))
	req, err := l.Next(ctx)
	must(t, err)
	conn, err := req.Accept(ctx, fabric.AcceptOptions{Data: []byte("fabric/1 ok")})
	must(t, err)

	// This sink reports one message fewer than it got.
	var received uint64
	for buf := make([]byte, 64); ; received++ {
		got, err := conn.Do(ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
		must(t, err)
		if got.Flags&fabric.WithData != 0 {
			break
		}
	}
	_, err = conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: received - 1})
	must(t, err)
	want(t, bench.Wait(), exitFailure, fmt.Sprintf("%d messages were sent, and the server received %d", received, received-1))
}
