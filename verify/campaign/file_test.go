package campaign

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

var quiet = Options{HTML: os.DevNull}

func golden(t *testing.T) string {
	t.Helper()
	file, err := os.ReadFile("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(file)
}

func mustDecode(t *testing.T, file string) Scenario {
	t.Helper()
	sc, err := Decode([]byte(file))
	if err != nil {
		t.Fatalf("%v, in\n%s", err, file)
	}
	return sc
}

func TestVersion1(t *testing.T) {
	file := golden(t)
	sc := mustDecode(t, file)
	comment, _, _ := strings.Cut(strings.TrimPrefix(file, "# "), "\n")
	if written := string(sc.Encode(comment)); written != file {
		t.Errorf("it is written as\n%s", written)
	}
	if _, err := sc.Run(quiet); err != nil {
		t.Error(err)
	}

	// Reading and writing back would not show that a word now stands for another value, so the
	// values are checked too.
	links := sc.Plan.Links
	near, far := links[0].Sides[0], links[0].Sides[1]
	var (
		kinds    []fabric.Kind
		mistakes []workload.Mistake
	)
	for _, step := range near.Actors[1] {
		kinds, mistakes = append(kinds, step.Kind), append(mistakes, step.Mistake)
	}
	call := failures[sc.Faults[1].Call]
	for _, pair := range [][2]any{
		{sc.NICs, []sim.NICConfig{{Kind: sim.RoCE, MTU: 1024, Memlock: 800000}, {Kind: sim.RoCE}, {Kind: sim.IWARP}, {Kind: sim.InfiniBand}}},
		{sc.Rates, sim.Rates{sim.Interrupt: 0.05, sim.ShortRead: 0.15}},
		{sc.Faults[0], Fault{Kind: Partition, At: 1500 * time.Microsecond, For: 30 * time.Millisecond, Peer: 2}},
		{fmt.Sprint(call.call, call.errno), fmt.Sprint("read", syscall.ECONNRESET)},
		{near.Actors[0][0].Flags, fabric.Tagged | fabric.WithData | fabric.Delivered | fabric.Expected},
		{[]fabric.Flags{near.Actors[0][2].Flags, far.Actors[0][0].Flags}, []fabric.Flags{fabric.Chained, fabric.NoWait}},
		{far.Actors[0][1], workload.Step{Kind: fabric.Recv, Flags: fabric.Tagged | fabric.Multi, Posted: true, Size: 600, Tag: 1, Ignore: 1 << 63, MinFree: 32}},
		{kinds[:4], []fabric.Kind{fabric.Read, fabric.FetchAdd, fabric.Swap, fabric.Load}},
		{mistakes[:7], []workload.Mistake{
			workload.UnknownKey, workload.StaleKey, workload.ForeignKey, workload.PastTheEnd, workload.Overflow, workload.Misaligned, workload.WrongRight,
		}},
		{[]fabric.Access{far.Loans[0].Access, far.Loans[1].Access}, []fabric.Access{fabric.RemoteRead | fabric.RemoteWrite | fabric.Once, fabric.RemoteAtomic}},
		{[]workload.Answer{links[1].Answer, links[2].Answer}, []workload.Answer{workload.Reject, workload.Ignore}},
		{[]workload.Quit{far.Quit, links[3].Sides[0].Quit}, []workload.Quit{workload.Shutdown, workload.Close}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("read %+v; want %+v", pair[0], pair[1])
		}
	}
}

// The first release wrote these files. A key that has changed makes one fail to open, or
// be written differently.
func TestFilesOfTheFirstReleaseAreWrittenTheSame(t *testing.T) {
	names, err := filepath.Glob("testdata/released/*.yaml")
	if err != nil || len(names) == 0 {
		t.Fatalf("found %d files: %v", len(names), err)
	}
	for _, name := range names {
		file, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		sc := mustDecode(t, string(file))
		comment, _, _ := strings.Cut(strings.TrimPrefix(string(file), "# "), "\n")
		if written := sc.Encode(comment); !bytes.Equal(written, file) {
			t.Errorf("%s is written as\n%s", name, written)
		}
		if _, err := sc.Run(quiet); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEverySeedHasAFile(t *testing.T) {
	for seed := range uint64(500) {
		sc := FromSeed(seed)
		if f := sc.flaw(); f != nil {
			t.Fatalf("seed %d: a %T %s", seed, f.at, f.text)
		}
		if seed >= 30 {
			continue
		}
		// Printing makes an empty list equal to none.
		if again := mustDecode(t, string(sc.Encode("a comment\n\twith: \x00\u2028lines"))); fmt.Sprint(again) != fmt.Sprint(sc) {
			t.Fatalf("seed %d: wrote %+v, and read %+v", seed, sc, again)
		}
	}
}

func TestAFileSurvivesEditors(t *testing.T) {
	file := golden(t)
	want := mustDecode(t, file)
	crlf := strings.ReplaceAll(file, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, variant := range map[string]string{
		"CRLF": crlf, "BOM": "\uFEFF" + crlf, "UTF-16": wide, "no final newline": strings.TrimSpace(file),
		"blank lines": "\n" + strings.ReplaceAll(file, "\n", "  \n\n"), "comments": "---\n" + strings.ReplaceAll(file, "\n", " # note\n"),
	} {
		if got, err := Decode([]byte(variant)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: read %+v: %v", name, got, err)
		}
	}
}

func TestDamageIsFoundOnItsLine(t *testing.T) {
	file := golden(t)
	for _, c := range []struct{ from, to, want string }{
		{"fabric-scenario: 1", "fabric-scenario: 2", `version "2"`},
		{"fabric-scenario: 1", "name: 1", "this is no scenario"},
		{"procs: 2", "porcs: 2", `"porcs"; want one of jitter, latency`},
		{"procs: 2", "buffer: 2", "buffer is given twice"},
		{"procs: 2", "procs: two", `procs is "two"; want a whole number`},
		{"procs: 2", "procs:", `procs is ""`},
		{"procs: 2", "procs: [2]", "procs must be a whole number"},
		{"procs: 2", "procs: *two", "unknown anchor"},
		{"procs: 2", "procs: 2\x00", "control characters"},
		{"procs: 2", "procs: \xff", "UTF-8"},
		{"procs: 2", "procs: -2", "procs is -2; want from 0"},
		{"procs: 2", "procs: 99999999999999999999", "whole number"},
		{"rates-for: 100ms", "rates-for: 100", "such as 20us"},
		{"eintr: 0.05", "eintr: NaN", "from 0 to 1"},
		{"eintr: 0.05", "crash: 0.05", "want one of"},
		{"host: 0, peer: 2", "host: 0, peer: 4", "peer is 4; want from 0 to 3"},
		{"n: 3, ", "", "n is 0"},
		{"read/ECONNRESET", "read/EPIPE", "write/EPIPE"},
		{"      loops: 3", "     loops: 3", "did not find expected"},
		{"      loops: 3", "\tloops: 3", `in "\tloops: 3"`},
		{"window: 1500", "window: 15", "want from 1024"},
		{"{plain: true}", "{plain: true, secret: x}", "secret cannot be proved"},
		{"{plain: true}", "{plain: true", "did not find expected"},
		{"to-lane: 2", "to-lane: 3", "to-lane is 3; want from 0 to 2"},
		{"hello: 11", "hello: 257", "want from 0 to 256"},
		{"{kind: fetch-min}", "{kind: fetch-mid}", "fetch-min"},
		{"{kind: fetch-min}", "{size: 1}", "kind must be given"},
		{"{kind: fetch-min}", "{kind: load, flags: [tagged]}", "this kind cannot have"},
		{"size: 500", "size: 5000000000", "size is"},
		{"[read, write, once]", "[read, atomic]", "access must have"},
	} {
		before, _, _ := strings.Cut(file, c.from)
		line := 1 + strings.Count(before, "\n")
		for _, end := range []string{"\n", "\r\n"} {
			_, err := Decode([]byte(strings.ReplaceAll(strings.Replace(file, c.from, c.to, 1), "\n", end)))
			if got := fmt.Sprint(err); !strings.HasPrefix(got, fmt.Sprintf("line %d: ", line)) || !strings.Contains(got, c.want) {
				t.Errorf("%q: want %q on line %d, and got: %v", c.to, c.want, line, err)
			}
		}
	}
}

func TestAFileIsWholeOrRefused(t *testing.T) {
	file := []byte(strings.TrimSpace(golden(t)))
	damaged := [][]byte{bytes.Repeat(append(file, '\n'), 2), bytes.Repeat([]byte("#\n"), maxFile)}
	for n := len(file) - 1; n >= 0; n -= 1 + (len(file)-n)/16 {
		damaged = append(damaged, file[:n])
	}
	for _, text := range append(damaged, nil) {
		if _, err := Decode(text); !strings.HasPrefix(fmt.Sprint(err), "line ") {
			t.Errorf("%d of %d bytes: %v", len(text), len(file), err)
		}
	}
}

func TestAScenarioIsBounded(t *testing.T) {
	side := func(steps int, step string) string {
		return "{actors: [[" + strings.Repeat(step+",", steps) + "]]}"
	}
	for want, links := range map[string]string{
		"links has 33 entries": strings.Repeat("{},", maxLinks+1),
		"has 4097 entries":     "{sides: [{}, " + side(maxSteps+1, "{}") + "]}",
		"buffers past":         "{sides: [{}, " + side(600, "{kind: send, size: 1000000}") + "]}",
		"too large":            strings.Repeat("{sides: [{}, "+side(maxSteps, "{}")+"]},", 2),
	} {
		_, err := Decode([]byte("fabric-scenario: 1\nplan: {peer-timeout: 1s, hosts: [{}],\n  links: [" + links + "]}\n..."))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "line 3: ") || !strings.Contains(got, want) {
			t.Errorf("want %q, and got: %v", want, err)
		}
	}
}

var mutants = flag.Int("mutants", 150, "how many scenarios get extreme values")

// A fuzzer seldom gets past the syntax, so this changes the values themselves.
func TestWhatIsAcceptedRunsWithoutAPanic(t *testing.T) {
	base, accepted := mustDecode(t, golden(t)), 0
	for seed := range uint64(*mutants) {
		sc, dice := base.clone(), workload.Seeded(seed)
		if seed >= 150 {
			sc = FromSeed(seed)
		}
		dice.Repeat(1, 4, func() { mutate(&sc, dice) })
		if sc.flaw() != nil {
			continue
		}
		accepted++
		_, err := sc.Run(Options{HTML: os.DevNull, MaxEvents: 10_000})
		if errors.Is(err, sim.ErrPanic) || errors.Is(err, sim.ErrMisuse) || errors.Is(err, fabric.ErrInvalid) {
			t.Errorf("mutant %d: %v\n%s", seed, err, sc.Encode(""))
		}
	}
	if accepted < *mutants/4 {
		t.Errorf("only %d of %d were accepted", accepted, *mutants)
	}
}

// mutate picks a field first, and then one of its instances. Picking among all instances would
// nearly always hit a field of a step, as steps are by far the most numerous.
func mutate(sc *Scenario, dice workload.Source) {
	var names []string
	instances := map[string][]reflect.Value{}
	walk(reflect.ValueOf(sc).Elem(), func(v reflect.Value) {
		if v.Kind() != reflect.Struct {
			return
		}
		for f := range fieldsOf(v) {
			name := v.Type().Name() + f.name
			if instances[name] = append(instances[name], f.value); len(instances[name]) == 1 {
				names = append(names, name)
			}
		}
	})
	v := workload.Pick(dice, instances[workload.Pick(dice, names...)]...)
	switch known, named := vocabularies[v.Type()]; {
	case named:
		_ = known.decode(scalar(workload.Pick(dice, known.words...)), v, "") // it is one of its words
	case v.Type() == durationType:
		v.SetInt(int64(workload.Pick(dice, 0, -1, 1, time.Millisecond, time.Second, maxDuration)))
	case v.CanInt():
		v.SetInt(workload.Pick[int64](dice, 0, -1, 1, 2, 3, 7, maxFew, 256, 1024, maxEndpointOp, maxNumber))
	case v.CanUint():
		v.SetUint(workload.Pick[uint64](dice, 0, 1, 1<<64-1))
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	default:
		v.SetZero()
	}
}
