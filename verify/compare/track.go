//go:build linux

package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/interop"
)

//go:embed testdata/player.c
var playerSource []byte

// The names of the entrants that we race against.
const (
	libfabricName = "libfabric"
	pingpongName  = "fi_pingpong"
	ucxName       = "UCX"
	netName       = "net.Conn"
	tlsName       = "crypto/tls"
	bareName      = "bare loop"
	ringName      = "bare ring"
	unixName      = "Unix socket"
	releaseName   = "first release"
)

var otherNames = []string{libfabricName, pingpongName, ucxName, netName, tlsName, bareName, ringName, unixName, releaseName, mpichName}

// A track has the programs that the entrants are made of.
type track struct {
	options
	self, cPlayer, cPingpong cmdtest.Command
	mpiRank                  cmdtest.Command
	releaseProgram           string // empty if the checkout lacks its commit
}

func newTrack(ctx context.Context, o options, dir string) (*track, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	t := &track{options: o, self: command(self, playCommand), releaseProgram: os.Getenv(releaseVariable)}
	if err := t.buildMPIRank(ctx, dir); err != nil {
		return nil, err
	}
	if !o.enters(libfabricName) && !o.enters(pingpongName) {
		return t, nil
	}
	t.cPingpong, err = interop.New.Pingpong(ctx) // which also proves the version
	if err != nil {
		return nil, err
	}
	source, program := filepath.Join(dir, "player.c"), filepath.Join(dir, "player")
	if err := os.WriteFile(source, playerSource, 0o666); err != nil {
		return nil, err
	}
	if built := command("cc", "-O2", "-o", program, source, "-lfabric").Run(ctx); built.Err != nil {
		return nil, fmt.Errorf("building the C player: %v", built)
	}
	t.cPlayer = interop.New.Command(program)
	return t, nil
}

// choose keeps the races and the entrants that the user wants, and that can run.
func (t *track) choose(races []*race) []*race {
	leftOut := func(e *entrant) bool {
		return e.role != ours && !t.enters(e.name) || e.role == firstRelease && t.releaseProgram == ""
	}
	for _, r := range races {
		r.entrants = slices.DeleteFunc(r.entrants, leftOut)
	}
	return slices.DeleteFunc(races, func(r *race) bool { return !t.only.MatchString(r.name) || len(r.entrants) < 2 })
}

func command(args ...string) cmdtest.Command { return cmdtest.Command{Args: args} }

func pinned(core int, c cmdtest.Command) cmdtest.Command {
	return command("taskset", "-c", strconv.Itoa(core)).With(c.Args...).WithEnv(c.Env...)
}

func (t *track) fabric(w work, size int) *entrant {
	return t.player("fabric", ours, t.self.With(withFabric), w, size)
}

func (t *track) sleepyFabric(w work, size int) *entrant {
	return t.player("fabric", ours, t.self.With(withSleepyFabric), w, size)
}

func (t *track) net(w work, size int) *entrant {
	return t.player(netName, peer, t.self.With(withNet), w, size)
}

// withTLS returns ours, and crypto/tls on a net.Conn.
func (t *track) withTLS(w work, size int) []*entrant {
	return []*entrant{
		t.player("fabric", ours, t.self.With(withFabric+overTLS), w, size), t.player(tlsName, peer, t.self.With(withNet+overTLS), w, size),
	}
}

func (t *track) bare(w work, size int) *entrant {
	return t.player(bareName, bareLoop, t.self.With(withBareSocket), w, size)
}

func (t *track) release(w work, size int) *entrant {
	return t.player(releaseName, firstRelease, command(t.releaseProgram, playCommand, withFabric), w, size)
}

func (t *track) libfabric(w work, size int, settings ...string) *entrant {
	return t.player(libfabricName, peer, t.cPlayer.WithEnv(settings...), w, size)
}

// player enters a program that takes "WORK SIZE COUNT serve|ask PORT". Its server says
// "ready", and its client the seconds that COUNT operations took, after a tenth as many.
func (t *track) player(name string, role role, c cmdtest.Command, w work, size int) *entrant {
	return &entrant{name: name, role: role, run: func(ctx context.Context, count int) (float64, error) {
		c := c.With(string(w), strconv.Itoa(size), strconv.Itoa(count))
		out, err := t.pair(ctx, "ready", func(port string) (server, client cmdtest.Command) {
			return c.With("serve", port), c.With("ask", port)
		})
		if err != nil {
			return 0, err
		}
		seconds, err := strconv.ParseFloat(strings.TrimSpace(out), 64)
		return float64(count) / seconds, err
	}}
}

// ucx enters ucx_perftest, whose last column is its rate over the whole run.
func (t *track) ucx(test string, size int, settings ...string) *entrant {
	c := command("stdbuf", "-oL", filepath.Join(t.options.ucx, "bin", "ucx_perftest")).WithEnv("UCX_TLS=tcp", "UCX_NET_DEVICES=lo").WithEnv(settings...)
	return &entrant{name: ucxName, role: peer, run: func(ctx context.Context, count int) (float64, error) {
		out, err := t.pair(ctx, "Waiting for connection", func(port string) (server, client cmdtest.Command) {
			flags := fmt.Sprintf("127.0.0.1 -p %s -t %s -s %d -n %d -w %d -O %d -f -v", port, test, size, count, warmUp(count), window)
			return c.With("-p", port), c.With(strings.Fields(flags)...)
		})
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(out[strings.LastIndex(out, ",")+1:]), 64)
	}}
}

func (t *track) fiPingpong(size int) *entrant {
	const microsColumn = 6
	return &entrant{name: pingpongName, role: peer, run: func(ctx context.Context, count int) (float64, error) {
		c := t.cPingpong.With(strings.Fields(fmt.Sprintf("-p tcp -e rdm -m tagged -S %d -I %d", size, count/2))...)
		served, asked := cmdtest.Pingpong(ctx, pinned(t.serverCore, c), pinned(t.clientCore, c), "127.0.0.1")
		rows := asked.Rows()
		if served.Err != nil || asked.Err != nil || len(rows) != 1 || len(rows[0]) <= microsColumn {
			return 0, fmt.Errorf("no single result:\n%v\n%v", served, asked)
		}
		micros, err := strconv.ParseFloat(rows[0][microsColumn], 64)
		return 1e6 / micros, err
	}}
}

// pair runs a client against a server that has said it is ready, and returns what the client printed.
func (t *track) pair(ctx context.Context, ready string, on func(port string) (server, client cmdtest.Command)) (string, error) {
	port, err := cmdtest.FreePort()
	if err != nil {
		return "", err
	}
	server, client := on(port)
	serving := pinned(t.serverCore, server).Start(ctx)
	if _, err := serving.Await(ready); err != nil {
		return "", err
	}
	asked := pinned(t.clientCore, client).Run(ctx)
	served := serving.Stop(os.Kill)
	if asked.Err != nil {
		return "", fmt.Errorf("%v\n%v", asked, served)
	}
	return asked.Stdout, nil
}
