package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

var (
	answerWithProbes = path{name: "answer/probes", replies: 1, samples: 1, serve: (*subject).answerWithProbes}
	markedWithProbes = path{name: "marked/probes", replies: 1, samples: 1, marked: true, serve: (*subject).answerWithProbes}
)

func TestMain(m *testing.M) {
	paths = append(paths, answerWithProbes, markedWithProbes)
	if isSubject() {
		main()
	}
	os.Exit(m.Run())
}

// probe is one instruction long.
//
//go:noinline
//go:norace
func probe() {}

func probes(n int) {
	for range n {
		probe()
	}
}

// answerWithProbes calls probe 110 times between the receive and the send, 100 of them
// between the marks, and once more outside both.
func (s *subject) answerWithProbes() error {
	receive, send := s.message(fabric.Recv), s.message(fabric.Send)
	for {
		probes(1)
		_, err := s.conn.Do(s.ctx, receive)
		if err != nil {
			return err
		}
		probes(10)
		mark()
		probes(100)
		mark()
		_, err = s.conn.Do(s.ctx, send)
		if err != nil {
			return err
		}
	}
}

func TestCountsExactlyWhatIsInTheSpan(t *testing.T) {
	for want, p := range map[int]path{110: answerWithProbes, 100: markedWithProbes} {
		traces, err := measure(p)
		if err != nil {
			t.Fatal(err)
		}
		var functions, lines strings.Builder
		breakdowns["function"](&functions, traces[0], 1)
		if !strings.Contains(functions.String(), fmt.Sprintf(" %d.0  instructions.probe\n", want)) {
			t.Errorf("%s: want %d instructions in probe:\n%s", p.name, want, &functions)
		}
		breakdowns["line"](&lines, traces[0], 1)
		if !strings.Contains(lines.String(), "instructions.probes < measure_linux_amd64_test.go:") {
			t.Errorf("%s: probes is not shown as inlined into its caller:\n%s", p.name, &lines)
		}
	}
}
