package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fabric/fabric/sim/internal/faultlist"
)

// verdictVariable makes a process a trial, and names the file for its verdict.
const verdictVariable = "FABRIC_SIM_VERDICT"

// How this process began, before any test could change that.
var (
	firstEnvironment  = os.Environ()
	firstDirectory, _ = os.Getwd() // without it, a trial starts in the present one
)

// trials runs one seed of a test with other lists of faults, each in a new process. They cannot
// run in this one: a test that has failed stays failed, so it would not show which of them pass.
type trials struct {
	ctx     context.Context //nolint:containedctx // it is the time that all trials share
	cancel  context.CancelFunc
	program string
	args    []string
	seed    uint64
	scratch string
	count   int
}

// A verdict is how a trial went.
type verdict struct {
	Symptom string   // equal for runs that fail in the same way, and empty for one that passes
	Message string   // the first line of its failure
	Struck  []string // the faults that began
}

func newTrials(test string, seed uint64, budget time.Duration) (*trials, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "fabric-shrink-")
	if err != nil {
		return nil, err
	}
	ts := &trials{program: program, args: trialArgs(test, os.Args[1:]), seed: seed, scratch: scratch}
	ts.ctx, ts.cancel = context.WithTimeout(context.Background(), budget)
	return ts, nil
}

func (ts *trials) close() {
	ts.cancel()
	_ = os.RemoveAll(ts.scratch) // it is only litter
}

func (ts *trials) expired() bool { return ts.ctx.Err() != nil }

// testSwitches are the flags of package testing that take no value.
var testSwitches = []string{"v", "short", "failfast", "benchmem", "fullpath", "paniconexit0", "fuzzworker", "artifacts"}

// trialArgs returns the arguments that run one test, once and quietly. They keep the test's own flags.
func trialArgs(test string, args []string) []string {
	kept := []string{"-test.run=" + testPattern(test)}
	for i := 0; i < len(args); i++ {
		flag, isFlag := strings.CutPrefix(strings.Replace(args[i], "--", "-", 1), "-test.")
		name, _, hasValue := strings.Cut(flag, "=")
		switch {
		case !isFlag || name == "short":
			kept = append(kept, args[i])
		case !hasValue && !slices.Contains(testSwitches, name):
			i++
		}
	}
	return kept
}

// logLine matches the first line of what a test has logged, and captures its file and line.
var logLine = regexp.MustCompile(`(?m)^ +(\S+\.go):(\d+): .*$`)

func (ts *trials) run(list faultlist.List) (verdict, error) {
	errExpired := fmt.Errorf("one run takes longer than %s allows", shrinkVariable)
	if ts.expired() {
		return verdict{}, errExpired
	}
	ts.count++
	path := filepath.Join(ts.scratch, fmt.Sprint(ts.count))
	trial := exec.CommandContext(ts.ctx, ts.program, ts.args...)
	trial.Dir, trial.WaitDelay = firstDirectory, time.Second
	trial.Env = append(slices.Clip(firstEnvironment),
		fmt.Sprint(seedVariable, "=", ts.seed), fmt.Sprint(faultlist.Variable, "=", list), verdictVariable+"="+path,
		seedsVariable+"=", traceVariable+"=", shrinkVariable+"=0",
		"GORACE="+os.Getenv("GORACE")+" atexit_sleep_ms=0")
	output, ended := trial.Output()
	text, err := os.ReadFile(path)
	switch {
	case ended != nil && ts.expired():
		return verdict{}, errExpired
	case err != nil && ended != nil:
		return verdict{}, fmt.Errorf("in a new process the test did not come to the end of this run: %w", ended)
	case err != nil:
		return verdict{}, errors.New("in a new process the test did not come to this run")
	}
	var v verdict
	if err := json.Unmarshal(text, &v); err != nil {
		return verdict{}, err
	}
	if v.Symptom != testFailure {
		return v, nil
	}
	// Package testing does not mark the message that failed a test. It is nearly always the last that is no mere log.
	for _, logged := range slices.Backward(logLine.FindAllStringSubmatch(string(output), -1)) {
		message, file, line := logged[0], logged[1], logged[2]
		if !onlyLogs(file, line) {
			v.Symptom, v.Message = file+":"+line, strings.TrimSpace(message)
			break
		}
	}
	return v, nil
}

var logCall = regexp.MustCompile(`\.Logf?\(`)

// onlyLogs reports whether a line of the test's package calls Log or Logf.
func onlyLogs(file, line string) bool {
	source, _ := os.ReadFile(filepath.Join(firstDirectory, file)) // a file of another package has no lines here
	lines := strings.Split(string(source), "\n")
	n, _ := strconv.Atoi(line)
	return 0 < n && n <= len(lines) && logCall.MatchString(lines[n-1])
}

// testFailure is the symptom of a run that the test has failed, and not the simulator.
const testFailure = "test"

func inTrial() bool { return os.Getenv(verdictVariable) != "" }

// endTrial writes down how a run went and ends the test, if this process is a trial of that run.
func (s *shrinker) endTrial(a *attempt) {
	if !inTrial() || s.given == "" {
		return
	}
	var v verdict
	if a.err != nil {
		v.Message, _, _ = strings.Cut(a.err.Error(), "\n")
		v.Symptom = symptom(v.Message)
	} else if a.testFailed {
		v.Symptom = testFailure
	}
	_, struck := a.log.chaos()
	for _, f := range struck {
		v.Struck = append(v.Struck, f.String())
	}
	text, err := json.Marshal(v)
	if err == nil {
		err = os.WriteFile(os.Getenv(verdictVariable), text, 0o600)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.SkipNow()
}

// numeral matches a word with a digit in it, such as a time, an address or the name of one node among several.
var numeral = regexp.MustCompile(`\S*\d\S*`)

// symptom returns a message without what differs from one run to the next.
func symptom(message string) string { return "sim: " + numeral.ReplaceAllString(message, "#") }
