//go:build linux && !cgo

package rdmacore

import (
	"strings"
	"testing"
)

func TestMissingCgoIsNamed(t *testing.T) {
	if _, err := Load(); err == nil || !strings.Contains(err.Detail, "cgo") {
		t.Errorf("got %v", err)
	}
}
