package linearizability

import (
	"context"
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
	return porcupine.CheckOperations(s.limit(model), ops)
}
