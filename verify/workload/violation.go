package workload

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fabric/fabric"
)

// A Violation is a broken promise, and where to look for its cause.
type Violation struct {
	Promise Promise
	Text    string

	Host int // or Nowhere
	At   time.Duration
	ID   uint64 // of the operation, if it is about one
}

func (v *Violation) Error() string { return string(v.Promise) + ": " + v.Text }

func (v *Violation) Unwrap() error { return v.Promise }

// violate records that a promise was broken. Of its arguments, the first that is a
// part of the run says where.
func (r *Run) violate(promise Promise, format string, args ...any) {
	r.violations = append(r.violations, r.violation(promise, format, args...))
}

func (r *Run) violation(promise Promise, format string, args ...any) *Violation {
	v := &Violation{Promise: promise, Host: Nowhere, At: r.env.Now()}
	place := func(host int, id uint64, when ...moment) {
		if v.Host == Nowhere {
			v.Host, v.ID, v.At = host, id, cmp.Or(append(when, moment{at: v.At})...).at
		}
	}
	shown := slices.Clone(args)
	for i, arg := range args {
		switch a := arg.(type) {
		case *op:
			place(a.end.node.index, a.request.ID, a.ended, a.began)
		case *endpointOp:
			place(a.from.node.index, a.id, a.ended, a.began)
		case *end:
			place(a.node.index, 0, a.closeEnded)
		case *link:
			place(a.From, 0, a.ended, a.began)
		case *stream:
			place(a.From, 0, a.dialled, a.began)
		case *visit:
			place(a.From, 0, a.left, a.began)
		case *streamEnd:
			place(a.stream.nodes[a.side].index, 0, a.readEnded)
		case *area:
			place(a.node.index, 0, a.recallEnded, a.lastUse())
		case *node:
			place(a.index, 0, a.stopped, a.crashed)
		case fabric.Completion:
			a.Conn, a.Request = nil, nil // their addresses differ from run to run
			shown[i] = a
		}
	}
	v.Text = strings.TrimSuffix(fmt.Sprintf(format, shown...), "; see "+os.DevNull)
	return v
}

func (a *area) lastUse() (last moment) {
	for _, o := range a.ops {
		if o.ended.seq > last.seq {
			last = o.ended
		}
	}
	return last
}

// Findings returns the violations that [Run.Violations] reports. For a run that hung,
// it adds the operation that has waited longest.
func (r *Run) Findings(hung bool) (found []*Violation) {
	for _, err := range r.violations[:min(len(r.violations), maxReported)] {
		if v, ok := errors.AsType[*Violation](err); ok {
			found = append(found, v)
		}
	}
	waits := func(o *op) bool { return o.began.came() && !o.ended.came() && !o.end.node.crashed.came() }
	if i := slices.IndexFunc(r.ops, waits); hung && i >= 0 {
		found = append(found, r.violation(Timely, "%v is the oldest that was still under way", r.ops[i]))
	}
	return found
}
