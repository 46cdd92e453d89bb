// Package stacks reads the runtime's tracebacks, which are the only place where Go
// tells who a goroutine is and what it waits for.
package stacks

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
)

// A Goroutine is one traceback.
type Goroutine struct {
	ID     uint64
	Bubble uint64 // 0 if it is in none
	State  string // such as "running" or "chan receive (durable)"
	body   string
}

// Self returns the calling goroutine.
func Self() Goroutine { return parse(string(debug.Stack())) }

// SelfID is Self().ID, and cheaper.
func SelfID() uint64 {
	var head [32]byte
	return numberAfter(string(head[:runtime.Stack(head[:], false)]), "goroutine ")
}

// Others returns the other goroutines of a bubble, or with 0 those in none, oldest first.
func Others(bubble uint64) []Goroutine {
	var buf []byte
	n := 0
	for ; n == len(buf); n = runtime.Stack(buf, true) {
		buf = make([]byte, max(2*n, 64<<10))
	}
	_, others, _ := strings.Cut(string(buf[:n]), "\n\n")
	var all []Goroutine
	for text := range strings.SplitSeq(others, "\n\n") {
		if g := parse(text); g.Bubble == bubble {
			all = append(all, g)
		}
	}
	slices.SortFunc(all, func(a, b Goroutine) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// parse reads a traceback that starts like "goroutine 7 [sleep (durable), synctest bubble 1]:".
func parse(text string) Goroutine {
	head, body, _ := strings.Cut(text, "\n")
	_, state, _ := strings.Cut(head, "[")
	if end := strings.IndexAny(state, ",]"); end >= 0 {
		state = state[:end]
	}
	return Goroutine{ID: numberAfter(head, "goroutine "), Bubble: numberAfter(head, "synctest bubble "), State: state, body: body}
}

func numberAfter(text, prefix string) uint64 {
	_, rest, _ := strings.Cut(text, prefix)
	n, _ := strconv.ParseUint(rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))], 10, 64) // 0 if there is none
	return n
}

// Asleep reports whether only its own bubble can wake g.
func (g Goroutine) Asleep() bool { return strings.Contains(g.State, "(durable)") }

// Blocked reports whether g waits for a lock, a channel or a descriptor.
func (g Goroutine) Blocked() bool {
	return slices.ContainsFunc([]string{"sync.", "chan ", "select", "IO wait"}, func(kind string) bool { return strings.HasPrefix(g.State, kind) })
}

// WantsLock reports whether g waits for a sync.Mutex or a sync.RWMutex.
func (g Goroutine) WantsLock() bool {
	return strings.HasPrefix(g.State, "sync.Mutex.") || strings.HasPrefix(g.State, "sync.RWMutex.")
}

// A Frame is a call.
type Frame struct {
	Function string // with its package's path
	Place    string // file:line
}

// Package returns the path of the function's package.
func (f Frame) Package() string {
	dir, name := path.Split(f.Function)
	name, _, _ = strings.Cut(name, ".")
	return dir + name
}

func (f Frame) String() string {
	return fmt.Sprintf("%s  %s", path.Base(f.Function), path.Base(f.Place))
}

// Frames returns g's calls, innermost first, and the go statement that made g.
func (g Goroutine) Frames() (calls []Frame, origin Frame) {
	var function string
	for line := range strings.SplitSeq(g.body, "\n") {
		place, indented := strings.CutPrefix(line, "\t")
		if !indented {
			function = line
			continue
		}
		place, _, _ = strings.Cut(place, " +0x")
		if creator, ok := strings.CutPrefix(function, "created by "); ok {
			creator, _, _ = strings.Cut(creator, " in goroutine ")
			return calls, Frame{creator, place}
		}
		calls = append(calls, Frame{function[:max(strings.LastIndexByte(function, '('), 0)], place})
	}
	return calls, Frame{}
}

// A Rank orders goroutines alike in every run of a program, as far as can be. On one
// processor, numbers rise in the order of creation. That order is fixed among the
// children of one parent, so the number comes last.
type Rank struct {
	origin, root string
	parent, id   uint64
}

// Rank returns g's rank.
func (g Goroutine) Rank() Rank {
	calls, origin := g.Frames()
	r := Rank{origin: origin.Place, parent: numberAfter(g.body, " in goroutine "), id: g.ID}
	if len(calls) > 0 {
		r.root = calls[len(calls)-1].Function
	}
	return r
}

// Compare is negative if r comes before other.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(r.origin, other.origin), cmp.Compare(r.root, other.root), cmp.Compare(r.parent, other.parent), cmp.Compare(r.id, other.id))
}
