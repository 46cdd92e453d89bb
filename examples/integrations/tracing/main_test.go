package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestSpansAreLinkedAndCallsCounted(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	pairs := regexp.MustCompile(`span \w+ of (\w+): server find .*\nspan (\w+) of 0+: client find `).FindAllStringSubmatch(out.String(), -1)
	if len(pairs) != 2 || pairs[0][1] != pairs[0][2] || pairs[1][1] != pairs[1][2] {
		t.Errorf("want two handlers' spans, each below its call's, in:\n%s", &out)
	}
	for _, line := range []string{`server find "not found"`, `rpc_calls_total{code="ok",method="find"} 1`, `rpc_calls_total{code="not found",method="find"} 1`} {
		if !strings.Contains(out.String(), line) {
			t.Errorf("want %q in:\n%s", line, &out)
		}
	}
}
