package main

import (
	"strings"
	"testing"
)

func TestCountersAreExported(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, nil); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"fabric_connections 1\n", "# TYPE fabric_operations_total counter\nfabric_operations_total 2\n"} {
		if !strings.Contains(out.String(), line) {
			t.Errorf("want %q in:\n%s", line, &out)
		}
	}
}
