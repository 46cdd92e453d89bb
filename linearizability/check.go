package linearizability

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// Why a check failed. Test for these with [errors.Is].
var (
	ErrViolation = errors.New("not linearizable")
	ErrTimeout   = errors.New("the linearizability check timed out") // so nothing is proved
)

const defaultTimeout = 30 * time.Second

// Options configures [History.Check].
type Options struct {
	// Timeout bounds the search. The default is 30 s.
	Timeout time.Duration

	// HTML is the file that gets porcupine's view of a violation. The default is a
	// new file in the temporary directory. The error names it.
	HTML string
}

// A Model says which histories are legal. To write one, use [Spec].
type Model[In, Out any] interface {
	parts(calls []Call[In, Out]) iter.Seq[part]
}

// A part is a piece of a history that is legal or not whatever the others are.
type part struct {
	name  string
	model porcupine.Model
	ops   []porcupine.Operation
}

// Check returns nil if what has been recorded so far is linearizable. Otherwise
// its error matches [ErrViolation] or [ErrTimeout].
func (h *History[In, Out]) Check(model Model[In, Out], opts Options) error {
	timeout := cmp.Or(opts.Timeout, defaultTimeout)
	deadline := time.Now().Add(timeout)
	for p := range model.parts(h.executed()) {
		// Porcupine takes a timeout of zero for none.
		switch porcupine.CheckOperationsTimeout(p.model, p.ops, max(time.Until(deadline), 1)) {
		case porcupine.Ok:
		case porcupine.Unknown:
			return fmt.Errorf("%s: %w after %v, on %d operations", p.name, ErrTimeout, timeout, len(p.ops))
		case porcupine.Illegal:
			path, err := p.draw(opts.HTML, timeout)
			if err != nil {
				return fmt.Errorf("%s is %w; its view was not written: %w", p.name, ErrViolation, err)
			}
			return fmt.Errorf("%s is %w; see %s", p.name, ErrViolation, path)
		}
	}
	return nil
}

// draw writes porcupine's view of p, and returns the file's name.
func (p part) draw(path string, timeout time.Duration) (string, error) {
	// The view has a row for each number up to the highest client's.
	rows := map[int]int{}
	for i := range p.ops {
		op := &p.ops[i]
		if _, ok := rows[op.ClientId]; !ok {
			rows[op.ClientId] = len(rows)
		}
		op.ClientId = rows[op.ClientId]
	}
	_, info := porcupine.CheckOperationsVerbose(p.model, p.ops, timeout)
	file, err := create(path)
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(porcupine.Visualize(p.model, info, file), file.Close())
}

func create(path string) (*os.File, error) {
	if path == "" {
		return os.CreateTemp("", "linearizability-*.html")
	}
	return os.Create(path)
}

// operation returns a step that takes effect between two stamps. Its input holds
// all that the model needs, the result included.
func operation[Step any](client int, step Step, from, to int64) porcupine.Operation {
	// The view draws an open end a little past the latest stamp, which must not overflow.
	return porcupine.Operation{ClientId: client, Input: step, Call: from, Return: min(to, never/2)}
}

// groups yields the calls that share a key, in order of each key's first use.
func groups[In, Out any, Key comparable](calls []Call[In, Out], key func(In) Key) iter.Seq2[Key, []Call[In, Out]] {
	return func(yield func(Key, []Call[In, Out]) bool) {
		var keys []Key
		byKey := map[Key][]int{}
		for i := range calls {
			k := key(calls[i].in)
			if byKey[k] == nil {
				keys = append(keys, k)
			}
			byKey[k] = append(byKey[k], i)
		}
		for _, k := range keys {
			group := make([]Call[In, Out], len(byKey[k]))
			for i, index := range byKey[k] {
				group[i] = calls[index]
			}
			if !yield(k, group) {
				return
			}
		}
	}
}

// as undoes porcupine's boxing. It cannot fail: a model gets only its own values.
func as[T any](boxed any) T {
	value, _ := boxed.(T)
	return value
}
