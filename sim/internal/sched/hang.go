package sched

import (
	"fmt"
	"path"
	"runtime"
	"strings"
)

// The bounds of a report.
const (
	maxPlaces = 24
	maxNames  = 4
	maxFrames = 32
)

// hang ends every task, and returns an error that says where each was waiting.
// Tasks that wait in the same place share an entry.
func (s *Scheduler) hang(reason string) error {
	var waiting []*Task
	for t := s.tasks.Front(); t != nil; t = t.inScheduler.Next() {
		waiting = append(waiting, t)
	}
	var crowd crowd
	for _, t := range waiting {
		t.destroy()
		name := t.String()
		if t.group != nil && t.group.pauses > 0 {
			name += " (paused)"
		}
		crowd.add(name, t.where)
	}
	return fmt.Errorf("%w: %s%v", ErrHang, reason, &crowd)
}

// A crowd groups the names of waiting tasks by the place where they wait, for a report.
type crowd struct {
	places []string
	names  map[string][]string
}

func (c *crowd) add(name, place string) {
	if c.names == nil {
		c.names = map[string][]string{}
	}
	if c.names[place] == nil {
		c.places = append(c.places, place)
	}
	c.names[place] = append(c.names[place], name)
}

func (c *crowd) String() string {
	var report strings.Builder
	for _, place := range c.places[:min(len(c.places), maxPlaces)] {
		who := c.names[place]
		if len(who) > maxNames {
			who = append(who[:maxNames:maxNames], fmt.Sprintf("%d more", len(who)-maxNames))
		}
		fmt.Fprintf(&report, "\n%s:%s", strings.Join(who, ", "), place)
	}
	if len(c.places) > maxPlaces {
		fmt.Fprintf(&report, "\nand tasks in %d more places", len(c.places)-maxPlaces)
	}
	return report.String()
}

// callers returns the calling task's stack, a line a frame, without the scheduler's part.
func callers() string {
	var pcs [maxFrames]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])])
	var stack strings.Builder
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		function := path.Base(frame.Function)
		if pkg, _, _ := strings.Cut(function, "."); pkg != "sched" && pkg != "iter" && pkg != "runtime" {
			fmt.Fprintf(&stack, "\n\t%s  %s:%d", function, path.Base(frame.File), frame.Line)
		}
	}
	return stack.String()
}
