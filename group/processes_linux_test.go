package group_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

// roleVariable makes the test binary one rank of a job.
const roleVariable = "GROUP_TEST_ROLE"

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		m.Run()
		return
	}
	if err := playRank(context.Background(), role); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func playRank(ctx context.Context, role string) error {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	switch role {
	case "example":
		gradient := []float32{float32(len(os.Args))}
		err := average(ctx, f, gradient)
		fmt.Println("the average is", gradient[0])
		return err
	case "impatient":
		ctx = within(ctx, 200*time.Millisecond)
	}
	g, err := group.Join(ctx, f, group.Options{BusyPoll: role == "poll"})
	if err != nil {
		return err
	}
	defer g.Close()
	if err := errors.Join(exercise(ctx, g, 1, 12, long), greetNeighbour(ctx, g), g.Barrier(ctx)); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d is done at %v\n", g.Rank(), g.Size(), g.Addr(g.Rank()).AddrPort().Addr())
	switch role {
	case "stay":
		<-g.Done()
		return g.Err()
	case "twice":
		_, err := group.Join(ctx, f, group.Options{})
		return err
	}
	return g.Close()
}

func rankProcess(role string) cmdtest.Command {
	return cmdtest.Self().WithEnv(roleVariable + "=" + role)
}

// The ranks have the variables of a Kubernetes indexed job, and rank 0 starts last.
func TestSixteenHostsAndOneIsKilled(t *testing.T) {
	const size, victim = 16, 11
	hosts := netns.Bridge(t, size)
	ranks := make([]*cmdtest.Process, size)
	for rank := size - 1; rank >= 0; rank-- {
		c := rankProcess("stay").WithEnv(fmt.Sprint("JOB_COMPLETION_INDEX=", rank), fmt.Sprint("FABRIC_SIZE=", size), fmt.Sprintf("FABRIC_MEET=%v:7470", hosts[0].IP))
		ranks[rank] = cmdtest.Start(t, hosts[rank].Command(c))
	}
	for rank, p := range ranks {
		cmdtest.Await(t, p, fmt.Sprintf("rank %d of 16 is done at %v\n", rank, hosts[rank].IP))
	}
	ranks[victim].Stop(os.Kill)
	for rank, p := range ranks {
		if r := p.Wait(); rank != victim && (r.Code != 1 || !strings.Contains(r.Stdout, "group: rank 11 died")) {
			t.Error(r)
		}
	}
}

func TestUnderHydra(t *testing.T) {
	if _, err := exec.LookPath("mpiexec.hydra"); err != nil {
		cmdtest.Skip(t, err)
	}
	host := netns.Bridge(t, 1)[0]
	for _, c := range []struct {
		name, role, args string // RANK stands for the program
		fails            bool
		want             string
		times            int
	}{
		{"on an inherited socket", "work", "-n 5 RANK", false, "of 5 is done at 127.0.0.1", 5},
		{"polling", "poll", "-n 2 RANK", false, "of 2 is done", 2},
		{"on a port", "work", "-pmi-port -n 3 RANK", false, "of 3 is done", 3},
		{"on a port, with a meeting address", "work", "-pmi-port -genv FABRIC_MEET 127.0.0.9:7470 -n 3 RANK", false, "of 3 is done at 127.0.0.9", 3},
		{"as if on two nodes", "work", "-launcher fork -iface lo -hosts 127.0.0.1,127.0.0.2 -n 4 RANK", false, "of 4 is done at " + host.IP.String(), 4},
		{"the example", "example", "-n 1 RANK : -n 1 RANK two more", false, "the average is 2\n", 2},
		{"a rank never joins", "impatient", "-n 1 RANK : -n 1 true", true, "deadline exceeded", 1},
		{"a rank cannot listen", "work", "-n 2 RANK : -n 1 -env FABRIC_ADVERTISE 10.0.0.0/8 RANK", true, "rank 2 gave up: it cannot listen", 3},
		{"a second Join", "twice", "-n 2 RANK", true, "serves each process only once", 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			rank := rankProcess(c.role)
			launch := cmdtest.Command{Args: []string{"mpiexec.hydra"}, Env: rank.Env}
			for arg := range strings.FieldsSeq(c.args) {
				launch = launch.With(strings.Replace(arg, "RANK", rank.Args[0], 1))
			}
			r := host.Command(launch).Run(cmdtest.Context(t))
			if (r.Err != nil) != c.fails || strings.Count(r.Stdout, c.want) != c.times {
				t.Errorf("want %q %d times from %v", c.want, c.times, r)
			}
		})
	}
}

func TestChildOfARankLacksTheLaunchersSocket(t *testing.T) {
	r := rankProcess("work").WithEnv("PMI_RANK=0", "PMI_SIZE=2", "PMI_FD=99").Run(cmdtest.Context(t))
	if r.Code != 1 || !strings.Contains(r.Stdout, "has not inherited that socket") {
		t.Error(r)
	}
}
