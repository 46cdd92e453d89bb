package linearizability

// maxWitnessSteps bounds the look for an obvious order, beyond one step for each call.
const maxWitnessSteps = 1 << 17

// obvious reports whether calls are legal in an order that is quick to find, as most histories
// are. It spares a search by porcupine, which tries each call of unknown outcome as early as
// it can, and so is slow to find that one took effect late.
func (s Spec[State, In, Out]) obvious(calls []Call[In, Out]) bool {
	if s.inTurn(calls) {
		return true
	}
	w := witness[State, In, Out]{spec: s, steps: len(calls) + maxWitnessSteps}
	var done []*Call[In, Out]
	for i := range calls {
		if c := &calls[i]; c.done() {
			done = append(done, c)
		} else {
			w.unknown = append(w.unknown, c)
		}
	}
	return len(w.unknown) > 0 && w.extend(s.Init, 0, done, 0)
}

// inTurn reports whether calls are legal if each took effect as it began.
func (s Spec[State, In, Out]) inTurn(calls []Call[In, Out]) bool {
	state := s.Init
	for i := range calls {
		var out Out
		if state, out = s.Apply(state, calls[i].in); calls[i].done() && out != calls[i].out {
			return false
		}
	}
	return true
}

// A witness keeps the calls that are done in the order in which they began, and puts
// unknown ones between them only where it must.
type witness[State comparable, In any, Out comparable] struct {
	spec    Spec[State, In, Out]
	unknown []*Call[In, Out] // one is nil while it is in use
	steps   int
}

// extend reports whether the calls in rest can take effect in order, starting from state at
// the time now. Unknown calls from the index first onwards may be put before them.
func (w *witness[State, In, Out]) extend(state State, now int64, rest []*Call[In, Out], first int) bool {
	w.steps--
	if len(rest) == 0 || w.steps < 0 {
		return len(rest) == 0
	}
	c := rest[0]
	if next, out := w.spec.Apply(state, c.in); out == c.out && max(now, c.began) <= c.latest() && w.extend(next, max(now, c.began), rest[1:], 0) {
		return true
	}
	for i := first; i < len(w.unknown) && w.steps >= 0; i++ {
		if u := w.unknown[i]; u != nil && max(now, u.began) <= min(u.latest(), c.latest()) {
			next, _ := w.spec.Apply(state, u.in)
			w.unknown[i] = nil
			if w.extend(next, max(now, u.began), rest, i+1) {
				return true
			}
			w.unknown[i] = u
		}
	}
	return false
}
