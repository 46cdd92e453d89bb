package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

// underHydra returns c as a job on a host of its own.
func underHydra(t *testing.T, ranks int, c cmdtest.Command) cmdtest.Command {
	if _, err := exec.LookPath("mpiexec.hydra"); err != nil {
		cmdtest.Skip(t, err)
	}
	launch := cmdtest.Command{Args: []string{"mpiexec.hydra", "-n", fmt.Sprint(ranks)}, Env: c.Env}
	return netns.Bridge(t, 1)[0].Command(launch.With(c.Args...))
}

func TestCheckGroupUnderHydra(t *testing.T) {
	r := run(t, underHydra(t, 4, command(t, "check --group")), 0, "latency µs", "\n2 3 ", "shm within a host (6)", "\nPASS: 6 of 6 links between 4 ranks work")
	if strings.Count(r.Stdout, "PASS") != 1 || r.Stderr != "" {
		t.Error(r)
	}
}

func TestCheckGroupTellsOfAFallback(t *testing.T) {
	c := command(t, "check --group").WithEnv("FABRIC_TRANSPORTS=tcp")
	run(t, underHydra(t, 2, c), 0, "FABRIC_TRANSPORTS leaves out shm", "PASS: 1 of 1 links between 2 ranks work; 1 fell back to TCP")
}

func TestCheckGroupOverTLS(t *testing.T) {
	check := command(t, "check --group")
	for _, name := range []string{"127.0.0.1", "job"} {
		run(t, underHydra(t, 2, check.With(newPEMFiles(t, "ours", name).flags()...)), 0, "PASS")
	}
}

func TestCheckGroupFindsAFirewall(t *testing.T) {
	hosts := netns.Bridge(t, 3)
	hosts[2].Run("nft add table ip wall ; add chain ip wall in { type filter hook input priority 0 ; } ; add rule ip wall in ip saddr %v tcp flags == syn reject with tcp reset", hosts[1].IP)
	var ranks []*cmdtest.Process
	for rank, h := range hosts {
		torchrun := []string{fmt.Sprint("RANK=", rank), "WORLD_SIZE=3", fmt.Sprint("MASTER_ADDR=", hosts[0].IP), "MASTER_PORT=29500"}
		ranks = append(ranks, cmdtest.Start(t, h.Command(command(t, "check --group --json").WithEnv(torchrun...))))
	}
	for _, p := range ranks {
		want(t, p.Wait(), exitFailure, "some links do not work")
	}
	var got []string
	for line := range strings.Lines(ranks[0].Wait().Stdout) {
		var o struct {
			Type, Addr, Transport, Error string
			A, B, Broken                 int
			Pass                         *bool
			Latency                      float64 `json:"latency_us"`
			Back                         float64 `json:"mb_per_sec_back"`
		}
		must(t, json.Unmarshal([]byte(line), &o))
		switch o.Type {
		case "rank":
			got = append(got, strings.Split(o.Addr, ":")[0])
		case "link":
			got = append(got, fmt.Sprintf("%d-%d %s %t %.11s", o.A, o.B, o.Transport, o.Latency > 0 && o.Back > 0, o.Error))
		default:
			got = append(got, fmt.Sprint(o.Type, " ", *o.Pass, o.Broken))
		}
	}
	const all = "192.0.2.1|192.0.2.2|192.0.2.3|0-1 tcp true |0-2 tcp true |1-2  false from 1 to 2|verdict false 1"
	if strings.Join(got, "|") != all {
		t.Errorf("got %q from %v", got, ranks[0].Wait())
	}
}

func TestCheckGroupNamesTheAbsent(t *testing.T) {
	alone := command(t, "check --group --join-timeout 100ms").WithEnv("FABRIC_RANK=0", "FABRIC_SIZE=3", "FABRIC_MEET=127.0.0.1:"+freePort(t))
	run(t, alone, exitFailure, "FAIL: group: rank 1 has not joined", "absent: 1, 2")
}

func TestCheckGroupBadUsage(t *testing.T) {
	run(t, command(t, "check --json"), exitUsage, "need --group")
	run(t, command(t, "check --group server"), exitUsage, "takes no ADDR")
	run(t, command(t, "check --group --trace "+t.TempDir()+"/trace"), exitUsage, "takes no --trace")
	run(t, command(t, "check --group").WithEnv("FABRIC_RANK=0", "FABRIC_SIZE=2"), exitUsage, "set FABRIC_MEET")
}
