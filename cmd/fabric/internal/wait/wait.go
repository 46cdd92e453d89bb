// Package wait lets Ctrl-C end a command that is reading a pipe.
package wait

import "context"

// For returns what work does, or ctx's error if that comes first. Then work goes on
// until the process exits.
func For[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var (
		result, none T
		done         = make(chan error, 1)
	)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
