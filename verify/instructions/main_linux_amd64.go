// Command instructions counts the user-space instructions that a 64-byte message costs
// over TCP and in shared memory. Unlike a time, the count does not depend on what else the machine is doing.
//
// It needs no hardware counters. It starts itself again as the subject, acts as the
// subject's peer over loopback, and single-steps the subject's main thread with ptrace.
//
//	go run ./verify/instructions [-only REGEXP] [-by function|inlined|line|step]
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
)

// A subject stays on its main thread, whose id is that of the process.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	var err error
	if isSubject() {
		err = actAsSubject()
	} else {
		err = run()
	}
	if err != nil {
		log.Fatal("instructions: ", err)
	}
}

func run() error {
	only := flag.String("only", "", "count only the paths whose names match this `regexp`")
	by := flag.String("by", "", "break each count down by `function`, inlined, line or step")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	breakDown, known := breakdowns[*by]
	if !known {
		return fmt.Errorf("-by is %q, and must be function, inlined, line or step", *by)
	}
	chosen := slices.DeleteFunc(slices.Clone(paths), func(p path) bool { return !wanted.MatchString(p.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("no path matches %q", *only)
	}
	for _, p := range chosen {
		traces, err := measure(p)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		median := traces[len(traces)/2]
		fmt.Printf("%-12s %5d instructions (%d to %d) %s\n",
			p.name, len(median)/p.replies, len(traces[0])/p.replies, len(traces[len(traces)-1])/p.replies, p.meaning)
		breakDown(os.Stdout, median, p.replies)
	}
	return nil
}
