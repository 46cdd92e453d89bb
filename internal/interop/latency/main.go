// Command latency races "fabric pingpong" against fi_pingpong on libfabric 2.6.
//
// Each plays against itself over loopback, with the server and the client pinned to
// a core each. Their runs alternate, so that a change in the machine's mood hits both.
//
//	FABRIC_LIBFABRIC_2_6=DIR go run ./internal/interop/latency
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fabric/fabric/internal/cmdtest"
	"github.com/fabric/fabric/internal/interop"
)

const (
	runTimeout    = 2 * time.Minute
	latencyColumn = 6 // usec/xfer
)

var (
	pairs      = flag.Int("pairs", 31, "runs of each program")
	serverCore = flag.Int("server-core", 0, "the core of the server")
	clientCore = flag.Int("client-core", 1, "the core of the client")
	flags      = flag.String("flags", "-p tcp -e msg -S 64 -I 20000", "for both programs; with one size")
)

type racer struct {
	name    string
	command cmdtest.Command
	micros  []float64
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := race(); err != nil {
		log.Fatal(err)
	}
}

func race() error {
	if *pairs < 1 {
		return errors.New("-pairs must be at least 1")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c, err := interop.New.Pingpong(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "fabric-latency-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	fabric, err := cmdtest.BuildFabric(ctx, dir)
	if err != nil {
		return err
	}

	ours := &racer{name: "fabric", command: fabric.With("pingpong", "-d", "lo")}
	theirs := &racer{name: "libfabric " + interop.New.Version, command: c}
	order := []*racer{ours, theirs}
	for i := range *pairs {
		for _, r := range order {
			if err := r.run(ctx); err != nil {
				return err
			}
		}
		log.Printf("pair %d of %d: %.2f µs against %.2f", i+1, *pairs, ours.micros[i], theirs.micros[i])
		slices.Reverse(order)
	}

	fmt.Printf("%s, %d pairs, µs one way\n", *flags, *pairs)
	fmt.Printf("%-14s %8s %8s %8s %8s %8s\n", "", "min", "p25", "median", "p75", "max")
	for _, r := range []*racer{ours, theirs} {
		fmt.Printf("%-14s %8.2f %8.2f %8.2f %8.2f %8.2f\n", r.name, r.quantile(0), r.quantile(0.25), r.quantile(0.5), r.quantile(0.75), r.quantile(1))
	}
	fmt.Printf("ratio of medians: %.3f\n", ours.quantile(0.5)/theirs.quantile(0.5))
	return nil
}

func (r *racer) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	served, asked := cmdtest.Pingpong(ctx, r.pinned(*serverCore), r.pinned(*clientCore), "127.0.0.1")
	rows := asked.Rows()
	if served.Err != nil || asked.Err != nil || len(rows) != 1 || len(rows[0]) <= latencyColumn {
		return fmt.Errorf("no single result:\n%v\n%v", served, asked)
	}
	micros, err := strconv.ParseFloat(rows[0][latencyColumn], 64)
	r.micros = append(r.micros, micros)
	return err
}

func (r *racer) pinned(core int) cmdtest.Command {
	taskset := cmdtest.Command{Args: []string{"taskset", "-c", strconv.Itoa(core)}, Env: r.command.Env}
	return taskset.With(r.command.Args...).With(strings.Fields(*flags)...)
}

// quantile interpolates between the two nearest runs.
func (r *racer) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(r.micros))
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}
