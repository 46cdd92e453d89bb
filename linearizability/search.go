package linearizability

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
)

// stepsPerLook is how many steps of a model come between two readings of the clock.
const stepsPerLook = 64

// A search runs porcupine until a deadline in real time. Porcupine's own timeout would never
// come in a synctest bubble, whose clock stands still while a goroutine computes.
//
// It is the context of a model's steps, of which porcupine asks only Err.
type search struct {
	context.Context
	start   time.Time
	timeout time.Duration
	steps   int
	expired bool
}

func newSearch(timeout time.Duration) *search {
	return &search{Context: context.Background(), start: realTime(), timeout: timeout}
}

func realTime() time.Time {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now) // it fails only for a bad pointer
	return time.Unix(0, now.Nano())
}

// Err counts a step, and reports whether the deadline has passed.
func (s *search) Err() error {
	s.steps++
	if s.steps%stepsPerLook == 0 && realTime().Sub(s.start) > s.timeout {
		s.expired = true
	}
	if s.expired {
		return context.DeadlineExceeded
	}
	return nil
}

// limit returns a model that refuses every step after the deadline, which ends the search.
func (s *search) limit(model porcupine.Model) porcupine.Model {
	step := model.StepContext
	model.StepContext = func(_ context.Context, state, input, output any) (bool, any) {
		if s.Err() != nil {
			return false, state
		}
		return step(s, state, input, output)
	}
	return model
}

// legal reports whether some order explains ops. False proves nothing if s has expired.
func (s *search) legal(model porcupine.Model, ops []porcupine.Operation) bool {
	model = s.limit(model)
	return s.greedy(model, ops) || porcupine.CheckOperations(model, ops)
}

// greedy reports whether ops are legal in the order that always takes the oldest one which the
// model accepts. That order explains most histories, and costs far less to try than a search that can go back.
func (s *search) greedy(model porcupine.Model, ops []porcupine.Operation) bool {
	left := make([]*porcupine.Operation, len(ops))
	for i := range ops {
		left[i] = &ops[i]
	}
	slices.SortStableFunc(left, func(a, b *porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	state, deadline := model.Init(), int64(never)
	for i := 0; i < len(left); {
		op := left[i]
		deadline = min(deadline, op.Return) // what began later cannot pass one that has been refused
		if op.Call > deadline {
			return false
		}
		accepted, next := model.StepContext(s, state, op.Input, op.Output)
		if !accepted {
			i++
			continue
		}
		copy(left[1:], left[:i])
		left, state, deadline, i = left[1:], next, never, 0
	}
	return len(left) == 0
}
