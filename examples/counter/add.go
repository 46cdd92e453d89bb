//go:build !bug

package counter

import (
	"context"

	"github.com/fabric/fabric"
)

// Add counts one event. A request that arrives twice, or late, changes nothing.
func (c *counter) Add(ctx context.Context) error {
	c.count++
	return c.retry(ctx, fabric.Op{Kind: fabric.FetchMax, Operand: c.count})
}
