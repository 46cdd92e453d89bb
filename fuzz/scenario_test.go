package fuzz

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign"
)

// Any change to the library shifts a scenario's timing, so each saved one also runs with
// other values of Jitter: this many, or until it has had this many events.
const (
	savedTimings = 100
	savedEvents  = 50_000
)

func savedScenarios(t testing.TB) []string {
	paths, err := filepath.Glob("testdata/scenarios/*")
	if err != nil || len(paths) == 0 {
		t.Fatalf("there are no saved scenarios: %v", err)
	}
	return paths
}

func TestSavedScenarios(t *testing.T) {
	for _, path := range savedScenarios(t) {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".yaml"), func(t *testing.T) {
			scenario, err := campaign.Load(path)
			if err != nil {
				t.Fatal(err)
			}
			for runs, events := 0, 0; runs < savedTimings && events < savedEvents; runs++ {
				result, err := scenario.Run(campaign.Options{HTML: os.DevNull})
				if err != nil {
					t.Fatalf("%v\n%s", err, replayOf(t.Name(), scenario))
				}
				scenario.Jitter, events = scenario.Jitter+1, events+result.Events
			}
		})
	}
}

// replayOf saves the scenario with which a test failed, and says how to run it again.
func replayOf(test string, scenario campaign.Scenario) string {
	path, file := filepath.Join(os.TempDir(), "fabric-"+strings.ReplaceAll(test, "/", "-")+".yaml"), scenario.Encode(test)
	if err := os.WriteFile(path, file, 0o666); err != nil {
		return fmt.Sprintf("%v; the scenario is:\n%s", err, file)
	}
	return fmt.Sprintf("replay: go run ./cmd/fabric sim --replay %q", path)
}

var namesLine = regexp.MustCompile(`^line [1-9]\d*: \S`)

// FuzzScenario reads any file as a scenario. An error must name its line. What is
// accepted must survive being written and read again, and run with no panic.
func FuzzScenario(f *testing.F) {
	for _, path := range append(savedScenarios(f), "../verify/campaign/testdata/v1.yaml") {
		file, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		scenario, err := campaign.Decode(file)
		if err != nil {
			if !namesLine.MatchString(err.Error()) {
				t.Errorf("the error names no line: %v", err)
			}
			return
		}
		written := scenario.Encode("")
		if again, err := campaign.Decode(written); err != nil || !bytes.Equal(again.Encode(""), written) {
			t.Errorf("%s is read as %+v: %v", written, again, err)
		}
		// A hang is no finding here: a file may ask for more time or events than a run has.
		_, err = scenario.Run(campaign.Options{HTML: os.DevNull, MaxEvents: 20_000})
		if errors.Is(err, sim.ErrPanic) || errors.Is(err, sim.ErrMisuse) {
			t.Error(err)
		}
	})
}
