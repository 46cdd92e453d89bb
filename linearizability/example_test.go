package linearizability_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/fabric/fabric/linearizability"
)

// A client that repeats an increment whose outcome it does not know can count twice.
func Example() {
	counter := linearizability.Spec[int, int, int]{
		Apply: func(sum, delta int) (next, result int) { return sum + delta, sum + delta },
	}
	opts := linearizability.Options{HTML: os.DevNull}
	var history linearizability.History[int, int]

	history.Begin(0, +1).End(0, context.DeadlineExceeded) // unknown: it may have applied
	history.Begin(1, +10).End(11, nil)
	fmt.Println(history.Check(counter, opts))

	history.Begin(0, +1).End(13, nil) // one call, but it added twice
	fmt.Println(errors.Is(history.Check(counter, opts), linearizability.ErrViolation))
	// Output:
	// <nil>
	// true
}
