//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

const (
	asProgram = "ALLTOALL_TEST_PROGRAM"
	ranks     = 16
	rounds    = 3
	longBlock = 70_000 // waits for its receive
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestAcrossNamespaces(t *testing.T) {
	hosts := netns.Bridge(t, ranks)
	alltoall := cmdtest.Self().WithEnv(asProgram + "=1")
	var addrs []string
	for _, h := range hosts {
		addrs = append(addrs, h.IP.String()+":7471")
	}
	var started []*cmdtest.Process
	for rank, h := range hosts {
		flags := strings.Fields(fmt.Sprintf("-rank %d -rounds %d -size %d", rank, rounds, longBlock))
		started = append(started, cmdtest.Start(t, h.Command(alltoall.With(flags...).With(addrs...))))
	}
	for rank, p := range started {
		want := fmt.Sprintf("rank %d of %d: received and checked %d bytes\n", rank, ranks, ranks*rounds*longBlock)
		if r := p.Wait(); r.Err != nil || r.Stdout != want {
			t.Error(r)
		}
	}
}

func TestOnLoopback(t *testing.T) {
	for _, plain := range []bool{false, true} {
		for _, size := range []int{8, longBlock} {
			t.Run(fmt.Sprintf("plain=%t/size=%d", plain, size), func(t *testing.T) { runOnLoopback(t, fabric.Config{Plain: plain}, size) })
		}
	}
}

func runOnLoopback(t *testing.T, cfg fabric.Config, size int) {
	ctx, addrs := cmdtest.Context(t), make([]fabric.Addr, ranks)
	var runs []func()
	for rank := range ranks {
		f, err := fabric.Open(cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		ep, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
		if err != nil {
			t.Fatal(err)
		}
		addrs[rank] = ep.Addr()
		runs = append(runs, func() {
			job := Job{Ranks: addrs, Rank: rank, Rounds: rounds, Size: size}
			if checked, err := job.Run(ctx, f, ep); err != nil || checked != ranks*rounds*size {
				t.Errorf("rank %d checked %d bytes: %v", rank, checked, err)
			}
		})
	}
	var group sync.WaitGroup
	for _, run := range runs {
		group.Go(run)
	}
	group.Wait()
}
