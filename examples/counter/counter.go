// Package counter counts events in another machine's memory. It is the subject of
// docs/tutorial.md: the build tag "bug" gives it a mistake for the simulator to find.
package counter

import (
	"context"
	"time"

	"github.com/fabric/fabric"
)

// A counter owns one word of a server's memory. One goroutine may use it at a time.
type counter struct {
	Endpoint *fabric.Endpoint
	Server   fabric.Addr
	Word     fabric.Key

	count uint64 // of the events so far
}

// retry does op on the word, and does it again until it succeeds or ctx ends.
func (c *counter) retry(ctx context.Context, op fabric.Op) error {
	for op.Key = c.Word; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		var err error
		if op.Conn, err = c.Endpoint.Peer(c.Server); err != nil { // it dials again if need be
			return err
		}
		if _, err = op.Conn.Do(ctx, op); err == nil {
			return nil
		}
	}
	return ctx.Err()
}
