//go:build linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/verify/cmdtest"
)

//go:embed testdata/collectives.c
var collectivesSource []byte

const (
	mpichName   = "MPICH"
	rankCommand = "rank"

	barrier   work = "barrier"
	allReduce work = "allreduce" // a sum of float64, in place

	// pollingAllReduce never sleeps, and so waits as MPICH always does.
	pollingAllReduce work = "allreduce-polling"
)

// buildMPIRank compiles MPICH's entrant, if the user wants it.
func (t *track) buildMPIRank(ctx context.Context, dir string) error {
	if !t.enters(mpichName) {
		return nil
	}
	source, program := filepath.Join(dir, "collectives.c"), filepath.Join(dir, "collectives")
	if err := os.WriteFile(source, collectivesSource, 0o666); err != nil {
		return err
	}
	if built := command("mpicc.mpich", "-O2", "-o", program, source).Run(ctx); built.Err != nil {
		return fmt.Errorf("building MPICH's rank, which needs Debian's mpich and libmpich-dev: %v", built)
	}
	t.mpiRank = command(program).WithEnv("UCX_NET_DEVICES=lo")
	return nil
}

// collectiveRaces has package group against MPICH, with two ranks under the same launcher.
func (t *track) collectiveRaces() []*race {
	self := command(t.self.Args[0], rankCommand)
	var races []*race
	for _, link := range []struct {
		name        string
		ours, mpich cmdtest.Command
	}{
		{"shared memory", self.With("shm"), t.mpiRank},
		{"TCP", self.With("tcp").WithEnv("FABRIC_TRANSPORTS=tcp"), t.mpiRank.WithEnv("MPIR_CVAR_NOLOCAL=1", "UCX_TLS=tcp,self")},
	} {
		add := func(name string, w work, size int) {
			races = append(races, &race{name: name + ", " + link.name, unit: micros, targets: targets{peer: 1}, entrants: []*entrant{
				t.job("fabric", ours, link.ours, w, size), t.job(mpichName, peer, link.mpich, w, size),
			}})
		}
		add("Barrier", barrier, 0)
		add("8 B all-reduce", allReduce, 8)
		add("1 MiB all-reduce", allReduce, large)
		add("1 MiB all-reduce, polling", pollingAllReduce, large)
	}
	return races
}

// job enters a program that takes "WORK SIZE COUNT". Its rank 0 says the seconds that COUNT calls took.
func (t *track) job(name string, role role, c cmdtest.Command, w work, size int) *entrant {
	cores := fmt.Sprintf("user:%d,%d", t.serverCore, t.clientCore)
	return &entrant{name: name, role: role, run: func(ctx context.Context, count int) (float64, error) {
		launch := command("mpiexec.hydra", "-n", "2", "-bind-to", cores).With(c.Args...).WithEnv(c.Env...)
		r := launch.With(string(w), strconv.Itoa(size), strconv.Itoa(count)).Run(ctx)
		seconds, err := strconv.ParseFloat(strings.TrimSpace(r.Stdout), 64)
		if r.Err != nil || err != nil {
			return 0, errors.New(r.String())
		}
		return float64(count) / seconds, nil
	}}
}

// playRank is testdata/collectives.c on package group. It takes "TRANSPORT WORK SIZE COUNT".
func playRank(args []string) error {
	var (
		transport   string
		w           work
		size, count int
	)
	if _, err := fmt.Sscan(strings.Join(args, " "), &transport, &w, &size, &count); err != nil {
		return err
	}
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	g, err := group.Join(ctx, f, group.Options{BusyPoll: w == pollingAllReduce})
	if err != nil {
		return err
	}
	defer g.Close()
	if slices.ContainsFunc(f.Conns(), func(c fabric.ConnInfo) bool { return c.Err == nil && c.Transport != transport }) {
		return fmt.Errorf("a connection is not on %s: %+v", transport, f.Conns())
	}

	data := make([]float64, size/8)
	for i := range data {
		data[i] = float64((i + 1) * (1 - 2*g.Rank()))
	}
	run := func(count int) (err error) {
		for i := 0; i < count && err == nil; i++ {
			if w == barrier {
				err = g.Barrier(ctx)
			} else {
				err = group.AllReduce(ctx, g, group.Sum, data)
			}
		}
		return err
	}
	if err := run(warmUp(count) + 1); err != nil {
		return err
	}
	start := time.Now()
	if err := run(count); err != nil {
		return err
	}
	seconds := time.Since(start).Seconds()
	if slices.ContainsFunc(data, func(sum float64) bool { return sum != 0 }) {
		return errors.New("a sum is wrong")
	}
	if g.Rank() == 0 {
		fmt.Println(seconds)
	}
	return nil
}
