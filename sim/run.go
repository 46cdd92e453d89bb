package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/fabric/fabric/sim/internal/seeded"
)

const (
	seedVariable  = "FABRIC_SEED"
	seedsVariable = "FABRIC_SEEDS"
	traceVariable = "FABRIC_TRACE"
	// toolVariable is set by "fabric test", to the start of a shell command that calls it again.
	toolVariable = "FABRIC_TEST_COMMAND"

	defaultSeeds = 20
	repeatEvery  = 10 // of so many seeds, the first runs twice
)

// Run calls body once for each of [Config.Seeds] seeds, each time in a new World. It
// stops at the first run that fails, by t or by one of the simulator's checks. Then it
// prints the command that replays that run, and ends the test.
//
// Body and all that it starts are ordinary goroutines in a [testing/synctest] bubble:
// they may use channels, contexts, timers and package sync, and time is virtual. The
// seed decides the order of their calls of package fabric and of this one. Under the
// command "fabric test" it also decides all else that Go leaves to chance; see [RequireOverlay].
//
// When body returns, its context and those of the hosts end, every Fabric is closed,
// and every goroutine must return. Some seeds run twice, to prove that they replay, so
// body must keep no state from one call to the next.
//
// The environment variables FABRIC_SEED and FABRIC_SEEDS replace [Config.Seed] and
// [Config.Seeds]. The first, when alone, runs just that seed. FABRIC_TRACE names a file
// that gets the [Config.Trace] of the last seed that ran.
//
// After a failure under chaos, Run looks for the few faults that matter, for 20 s or as long
// as FABRIC_SHRINK says. To do so it runs the test's binary again, with this test alone.
// FABRIC_FAULTS takes the list that it prints, and replaces [Config.FaultList].
//
// Until Run returns, GOMAXPROCS is 1. [Config.Ungated] does without that and the bubble.
func Run(t *testing.T, cfg Config, body func(ctx context.Context, w *World)) {
	t.Helper()
	first, count, err := cfg.seeds()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := seeded.Available(); err != nil {
		t.Fatalf("sim: %v", err)
	}
	shrinker, err := newShrinker(t, &cfg)
	if err != nil {
		t.Fatal(err)
	}
	if !cfg.Ungated {
		defer oneProcessor()()
	}
	for i := range count {
		cfg.Seed = first + uint64(i)
		if testing.Verbose() || t.Failed() {
			// Log the seed first. It is the only clue if a goroutine panics, or if t has
			// already failed and cannot report again.
			t.Logf("sim: seed %d", cfg.Seed)
		}
		run := tryTraced(t, cfg, body)
		shrinker.endTrial(run)
		if !run.failed() && !cfg.Unrepeatable && !cfg.Ungated && i%repeatEvery == 0 {
			run = run.repeat(t, cfg, body)
		}
		if t.Skipped() {
			t.SkipNow()
		}
		if run.failed() {
			shrinker.fail(run, cfg)
		}
	}
}

// RequireOverlay skips the test unless it runs under the command "fabric test", which
// is go test with an overlay of patches to the runtime. There the seed of a [Run] decides
// the order of goroutines, select, maps and random numbers, and virtual time passes while a
// goroutine waits for a mutex. Call it in a test of code that needs this, such as gRPC.
func RequireOverlay(t *testing.T) {
	t.Helper()
	overlaid, err := seeded.Available()
	if err != nil {
		t.Fatalf("sim: %v", err)
	}
	if !overlaid {
		t.Skipf("sim: this test needs a runtime that follows the seed: %s", testCommand("fabric test", t.Name()))
	}
}

// tryTraced is try, with the trace that the environment asks for.
func tryTraced(t *testing.T, cfg Config, body func(context.Context, *World)) *attempt {
	t.Helper()
	if name := os.Getenv(traceVariable); name != "" {
		file, err := os.Create(name)
		if err != nil {
			t.Fatalf("sim: %s: %v", traceVariable, err)
		}
		defer file.Close() // the run has checked each write
		if cfg.Trace == nil {
			cfg.Trace = file
		} else {
			cfg.Trace = io.MultiWriter(cfg.Trace, file)
		}
	}
	return try(t, cfg, body)
}

// seeds returns the first seed, and how many there are.
func (c Config) seeds() (first uint64, count int, err error) {
	first, count = c.Seed, cmp.Or(c.Seeds, defaultSeeds)
	if c.Ungated || c.Trace != nil {
		count = cmp.Or(c.Seeds, 1)
	}
	if text := strings.TrimSpace(os.Getenv(seedVariable)); text != "" {
		if first, err = strconv.ParseUint(text, 10, 64); err != nil {
			return 0, 0, fmt.Errorf("sim: %s is %q, and must be a whole number", seedVariable, text)
		}
		count = 1
	}
	if text := strings.TrimSpace(os.Getenv(seedsVariable)); text != "" {
		if count, err = strconv.Atoi(text); err != nil || count < 1 {
			return 0, 0, fmt.Errorf("sim: %s is %q, and must be a positive number", seedsVariable, text)
		}
	}
	if count < 0 || c.Watchdog < 0 {
		return 0, 0, errors.New("sim: Config.Seeds or Config.Watchdog is negative")
	}
	if count > 1 && c.Trace != nil {
		return 0, 0, fmt.Errorf("sim: Config.Trace takes one run, and there are %d seeds", count)
	}
	return first, count, nil
}

var processors struct {
	sync.Mutex
	runs, before int
}

// oneProcessor makes the runtime number goroutines in the order of their creation,
// which is all that tells apart those of one go statement. It also makes a turn
// several times cheaper.
func oneProcessor() (restore func()) {
	p := &processors
	p.Lock()
	defer p.Unlock()
	p.runs++
	if p.runs == 1 {
		p.before = runtime.GOMAXPROCS(1)
	}
	return func() {
		p.Lock()
		defer p.Unlock()
		p.runs--
		if p.runs == 0 {
			runtime.GOMAXPROCS(p.before)
		}
	}
}

// testPattern returns the value of -run that selects one test.
func testPattern(test string) string {
	levels := strings.Split(test, "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	return strings.Join(levels, "/")
}

// replayCommand returns the shell command that runs one seed of a test.
func replayCommand(test string, seed uint64) string {
	tool := "go test"
	if seeded.Active() {
		tool = cmp.Or(os.Getenv(toolVariable), "fabric test")
	}
	return fmt.Sprintf("%s=%d %s", seedVariable, seed, testCommand(tool, test))
}

// testCommand adds to command the arguments that select one test, built as this one was and
// with the same flags of its own.
func testCommand(command, test string) string {
	pkg := "."
	if info, ok := debug.ReadBuildInfo(); ok {
		// The test of a main package has no suffix, and one of files has no package.
		if path := strings.TrimSuffix(info.Path, ".test"); path != "" && path != "command-line-arguments" {
			pkg = path
		}
		for _, s := range info.Settings {
			if s.Key == "-race" || s.Key == "-tags" {
				command += " " + strings.TrimSuffix(s.Key+"="+s.Value, "=true")
			}
		}
	}
	command = fmt.Sprintf("%s -run %s %s", command, quote(testPattern(test)), pkg)
	if own := trialArgs(test, os.Args[1:])[1:]; len(own) > 0 {
		command += " -args"
		for _, arg := range own {
			command += " " + quote(arg)
		}
	}
	return command
}

// quote returns text as one word of a shell command.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
