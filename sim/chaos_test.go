package sim_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/sim/internal/faultlist"
)

// star starts five servers. Four dial the hub, n2, twice a second.
func star(w *sim.World) {
	for i := range 5 {
		w.Start(fmt.Sprint("n", i), sim.HostConfig{}, func(ctx context.Context, f *fabric.Fabric) error {
			for ; ctx.Err() == nil && i != 2; _ = w.Sleep(ctx, 500*time.Millisecond) {
				brief, cancel := w.WithTimeout(ctx, 100*time.Millisecond)
				_, _ = f.Dial(brief, "n2:1", fabric.DialOptions{}) // nobody listens
				cancel()
			}
			_ = w.Sleep(ctx, time.Hour)
			return nil
		})
	}
}

// chaosOf runs a star and a client's host, and returns what chaos did.
func chaosOf(t *testing.T, cfg sim.Config, script func(context.Context, *sim.World)) (done []trace.Record) {
	t.Helper()
	var lines bytes.Buffer
	cfg.Trace = onlyChaos{&lines}
	w := sim.New(cfg)
	if err := w.Run(func(ctx context.Context) {
		star(w)
		w.AddHost("client", sim.HostConfig{})
		script(ctx, w)
	}); err != nil {
		t.Fatal(err)
	}
	return readTrace(t, &lines)
}

// onlyChaos keeps a trace's header, what chaos did, and the ends of that.
type onlyChaos struct{ to *bytes.Buffer }

func (o onlyChaos) Write(line []byte) (int, error) {
	if o.to.Len() == 0 || !bytes.Contains(line, []byte(`"host"`)) {
		o.to.Write(line)
	}
	return len(line), nil
}

func lasting(d time.Duration) func(context.Context, *sim.World) {
	return func(ctx context.Context, w *sim.World) { check(w.Sleep(ctx, d)) }
}

func TestChaosCoversTheWholeRun(t *testing.T) {
	const length = 80 * time.Second
	var quarters [4]int
	var all []string
	for seed := range uint64(30) {
		for _, r := range chaosOf(t, sim.Config{Seed: seed, Chaos: true}, lasting(length)) {
			if r.Kind == trace.Chaos && r.Name != "rate" {
				quarters[min(4*r.Time/length, 3)]++
				all = append(all, r.Text)
			}
		}
	}
	if least := slices.Min(quarters[:]); least < len(all)/8 {
		t.Errorf("the quarters of the runs had %v faults", quarters)
	}
	for what, pattern := range map[string]string{
		"an isolated host":        `^partition n\d from all$`,
		"a network that lags":     `^delay all to all by`,
		"a split majority":        `^partition n\d,n\d from n\d,n\d,n\d$`,
		"a client with a side":    `^partition n\d,n\d,client from all$`,
		"a crash of every server": `^(crash|power-off) n0,n1,n2,n3,n4$`,
	} {
		if !slices.ContainsFunc(all, regexp.MustCompile(pattern).MatchString) {
			t.Errorf("there never was %s", what)
		}
	}
	crashes := regexp.MustCompile(`(?m)^(crash|power-off) \w+$`).FindAllString(strings.Join(all, "\n"), -1)
	if hub := strings.Count(strings.Join(crashes, ""), "n2"); 3*hub < len(crashes) || hub == len(crashes) {
		t.Errorf("%d of %d crashes struck the busiest host", hub, len(crashes))
	}
}

// runAndReplay runs a seed, and then the list of the faults that it has chosen, which must make the same run.
func runAndReplay(t *testing.T, cfg sim.Config, body func(context.Context, *sim.World)) (list string) {
	t.Helper()
	var hashes []uint64
	for range 2 {
		cfg.Seeds, cfg.Unrepeatable, cfg.FaultList = 1, true, list
		sim.Run(t, cfg, func(ctx context.Context, w *sim.World) {
			body(ctx, w)
			list, hashes = sim.ChosenFaults(w), append(hashes, w.Stats().Hash)
		})
	}
	if hashes[0] != hashes[1] {
		t.Errorf("seed %d goes another way with %s", cfg.Seed, list)
	}
	return list
}

// A server that waits on a timer of its own makes no call that chaos could count.
func TestChaosStrikesProgramsThatMakeNoCalls(t *testing.T) {
	crashes := 0
	for seed := range uint64(10) {
		runAndReplay(t, sim.Config{Seed: seed, Chaos: true}, func(_ context.Context, w *sim.World) {
			w.Start("sleeper", sim.HostConfig{}, func(ctx context.Context, _ *fabric.Fabric) error { <-ctx.Done(); return nil })
			time.Sleep(time.Minute)
			crashes += w.Stats().Faults[sim.Crash]
		})
	}
	if crashes < 20 {
		t.Errorf("there were only %d crashes", crashes)
	}
}

func TestChaosKeepsToItsSpells(t *testing.T) {
	var spells [2]int
	for seed := range uint64(10) {
		open := 0
		for _, r := range chaosOf(t, sim.Config{Seed: seed}, func(ctx context.Context, w *sim.World) {
			for range spells {
				check(w.Sleep(ctx, 10*time.Second))
				w.StartChaos()
				w.StartChaos()
				check(w.Sleep(ctx, 10*time.Second))
				w.Calm()
			}
			check(w.Sleep(ctx, 10*time.Second))
		}) {
			// Healing takes the microseconds in which crashed hosts start again.
			if since := r.Time - 10*time.Second; since < 0 || since%(20*time.Second) > 10*time.Second+time.Millisecond {
				t.Fatalf("seed %d: %+v is outside the spells", seed, r)
			}
			if r.Kind == trace.Heal {
				open--
			} else if r.Name != "reset" {
				open++
				spells[r.Time/(25*time.Second)]++
			}
		}
		if open != 0 {
			t.Errorf("seed %d: %d faults never healed", seed, open)
		}
	}
	if min(spells[0], spells[1]) == 0 {
		t.Errorf("the spells had %v faults", spells)
	}
}

func TestChaosEndsHalfwayToTheTimeLimit(t *testing.T) {
	var latest time.Duration
	for seed := range uint64(5) {
		for _, r := range chaosOf(t, sim.Config{Seed: seed, Chaos: true, TimeLimit: 80 * time.Second}, lasting(75*time.Second)) {
			if r.Kind == trace.Chaos {
				latest = max(latest, r.Time)
			}
		}
	}
	if latest < 30*time.Second || latest > 40*time.Second+time.Microsecond {
		t.Errorf("the last fault began at %v", latest)
	}
}

func TestFaultListDoesWhatItSays(t *testing.T) {
	list := "v1; at 2s pause busiest for 1s; at 4s partition n0,busiest from servers for 2s; at 5s crash all for 500ms; at 20s reject n0 for 1s"
	var got []string
	for _, r := range chaosOf(t, sim.Config{Chaos: true, FaultList: list}, lasting(10*time.Second)) {
		got = append(got, fmt.Sprint(r.Time.Truncate(time.Millisecond), " ", r.Kind, " ", r.Text))
	}
	want := []string{
		"2s chaos pause n2", "3s heal pause n2", "4s chaos partition n0,n2 from n1,n3,n4",
		"5s chaos crash n0,n1,n2,n3,n4", "5.5s heal crash n0,n1,n2,n3,n4", "6s heal partition n0,n2 from n1,n3,n4",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestFaultListThatCannotApplyFailsTheRun(t *testing.T) {
	for want, cfg := range map[string]sim.Config{
		`Config.FaultList: fault 1: expected "for"`:     {Chaos: true, FaultList: "v1; at 1s crash a"},
		`names the host "b", and the hosts are [a]`:     {Chaos: true, FaultList: "v1; at 1s pause b for 1s"},
		"there is a list of faults, but chaos never be": {FaultList: "v1; at 1s pause a for 1s"},
	} {
		w := sim.New(cfg)
		err := w.Run(func(ctx context.Context) {
			w.AddHost("a", sim.HostConfig{})
			check(w.Sleep(ctx, 2*time.Second))
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// The list of a seed's faults makes the same run as the seed does, event for event.
func TestChosenFaultsReplayExactly(t *testing.T) {
	faults := 0
	for seed := range uint64(8) {
		list := runAndReplay(t, sim.Config{Seed: seed}, func(ctx context.Context, w *sim.World) {
			host := onNIC([]sim.NICKind{sim.NoNIC, sim.NoNIC, sim.RoCE}[seed%3])
			w.Start("server", host, echo{}.serve)
			for _, name := range []string{"a", "b"} {
				w.StartChaos()
				check(w.Start(name, host, echo{}.insist).Wait(ctx))
				w.Calm()
			}
		})
		faults += len(must(faultlist.Parse(list)).Faults)
	}
	if faults < 40 {
		t.Errorf("there were only %d faults", faults)
	}
}

// The bug here needs a crash and a pause, in any order. A list with no
// crash fails in another place, which shrinking must not settle for.
func TestFailureShrinksAndItsListReplays(t *testing.T) {
	if isChild() {
		sim.Run(t, sim.Config{Seeds: 1}, func(context.Context, *sim.World) {})
		sim.Run(t, sim.Config{Chaos: true, Seeds: 100}, func(ctx context.Context, w *sim.World) {
			defer func() { t.Log("a summary, which is not the failure") }()
			star(w)
			check(w.Sleep(ctx, 10*time.Second))
			if faults := w.Stats().Faults; faults[sim.Crash] > 0 && faults[sim.Pause] > 0 {
				t.Fatal("the bug")
			} else if os.Getenv("FABRIC_FAULTS") != "" && faults[sim.Crash] == 0 {
				t.Fatal("another bug")
			}
		})
		return
	}
	t.Parallel()
	output := child(t, patternOf(t), "FABRIC_SHRINK=5m") // so that a slow machine gets as far
	found := regexp.MustCompile(`(?s)faults of seed \d+ from (\d+) to 2:\n +at .*\n +at .*that run fails with: chaos_test.go:\d+: the bug\n` +
		` +replay: FABRIC_FAULTS='(v1; run 2; [^']*)' (FABRIC_SEED=\d+) `).FindStringSubmatch(output)
	if found == nil || found[1] == "2" || !strings.Contains(found[2], "crash") || !strings.Contains(found[2], "pause") {
		t.Fatalf("want a crash and a pause from more faults, in\n%s", output)
	}
	pasted := `"` + strings.ReplaceAll(found[2], "; ", ";\r\n  ") + "\"\r\n"
	again := child(t, patternOf(t), "FABRIC_FAULTS="+pasted, found[3])
	if !strings.Contains(again, ": the bug") || strings.Count(again, "! ") < 2 || strings.Count(again, "replay: FABRIC_FAULTS='"+found[2]+"'") != 1 {
		t.Errorf("the replay printed\n%s", again)
	}
	if short := child(t, patternOf(t), found[3], "FABRIC_SHRINK=1ns"); !strings.Contains(short, "not shrunk: one run takes longer than FABRIC_SHRINK allows") {
		t.Errorf("with no time to shrink, it printed\n%s", short)
	}
}
