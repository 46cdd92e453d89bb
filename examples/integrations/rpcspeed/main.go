// Command rpcspeed races package rpc against grpc-go with a raw codec, over TCP on loopback, with
// and without TLS. Each plays against itself, in two processes that are pinned to a core each.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A race is one row of the table. Its target is for our rate as a multiple of gRPC's.
type race struct {
	name           string
	callers, reply int
	unit           string
	convert        func(callsPerSecond float64) float64
	target         float64
}

const (
	small = 64
	large = 1 << 20
)

var races = []race{
	{"64 B calls from 256 goroutines", 256, small, "k/s", func(rate float64) float64 { return rate / 1e3 }, 4},
	{"One call at a time", 1, small, "µs", func(rate float64) float64 { return 1e6 / rate }, 3},
	{"1 MiB replies", 4, large, "GB/s", func(rate float64) float64 { return rate * large / 1e9 }, 1.5},
}

var (
	rounds = flag.Int("rounds", 11, "runs of each entrant")
	length = flag.Duration("time", 300*time.Millisecond, "how long each run is")
	only   = flag.String("only", "", "run only the races whose names match this `regexp`")
	cores  = flag.String("cores", "0 1", "the server's and the client's `cores`, each as for taskset")
)

func main() {
	log.SetFlags(0)
	var err error
	if len(os.Args) > 1 && os.Args[1] == playCommand {
		err = play(context.Background(), os.Args[2:])
	} else {
		flag.Parse()
		err = compare(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context) error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if *rounds < 1 || len(strings.Fields(*cores)) != 2 {
		return errors.New("-rounds must be at least 1, and -cores must have two words")
	}
	fmt.Println("| Work | rpc | grpc-go | Our speed as a multiple |\n|---|---|---|---|")
	for _, security := range []string{inClear, withTLS} {
		for _, r := range races {
			name := r.name + map[string]string{withTLS: ", TLS"}[security]
			if !wanted.MatchString(name) {
				continue
			}
			var rates [2][]float64
			for range *rounds {
				for i, entrant := range []string{ours, theirs} {
					rate, err := r.run(ctx, entrant, security)
					if err != nil {
						return fmt.Errorf("%s, %s: %w", name, entrant, err)
					}
					rates[i] = append(rates[i], rate)
				}
			}
			r.report(name, rates)
		}
	}
	return nil
}

// report prints medians, with their quartiles.
func (r *race) report(name string, rates [2][]float64) {
	fmt.Printf("| %s, %s |", name, r.unit)
	for _, each := range rates {
		slices.Sort(each)
		low, high := r.convert(each[len(each)/4]), r.convert(each[len(each)*3/4])
		fmt.Printf(" %.3g (%.3g–%.3g) |", r.convert(each[len(each)/2]), min(low, high), max(low, high))
	}
	ratio, verdict := rates[0][*rounds/2]/rates[1][*rounds/2], "met"
	if ratio < r.target {
		verdict = "**missed**"
	}
	fmt.Printf(" %.2f (≥ %v, %s) |\n", ratio, r.target, verdict)
}

// run returns the calls a second of one pair of processes.
func (r *race) run(ctx context.Context, entrant, security string) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithTimeout(ctx, time.Minute+*length)
	defer stop()
	player := func(side int, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "taskset", append([]string{"-c", strings.Fields(*cores)[side], self, playCommand, entrant, security}, args...)...)
		cmd.Stderr = os.Stderr
		return cmd
	}
	server := player(0, strconv.Itoa(r.reply))
	said, err := server.StdoutPipe()
	if err = cmp.Or(err, server.Start()); err != nil {
		return 0, err
	}
	defer func() {
		stop()
		_ = server.Wait() // it has been killed
	}()
	addr, err := bufio.NewReader(said).ReadString('\n')
	if err != nil {
		return 0, err
	}
	out, err := player(1, strconv.Itoa(r.reply), strings.TrimSpace(addr), strconv.Itoa(r.callers), length.String()).Output()
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
}
