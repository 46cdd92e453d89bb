//go:build bug

package counter

import (
	"context"

	"github.com/fabric/fabric"
)

// Add counts one event, and sometimes two.
func (c *counter) Add(ctx context.Context) error {
	return c.retry(ctx, fabric.Op{Kind: fabric.FetchAdd, Operand: 1})
}
