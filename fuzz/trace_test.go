package fuzz

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/fabric/fabric/internal/trace"
)

// FuzzTrace reads any file as a trace. An error must name its line, and what was read
// must survive being written and read again.
func FuzzTrace(f *testing.F) {
	golden, err := os.ReadFile("../internal/trace/testdata/v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add(golden[:len(golden)/2])
	f.Fuzz(func(t *testing.T, input []byte) {
		records, err := trace.Read(bytes.NewReader(input))
		if err != nil && !strings.HasPrefix(err.Error(), "line ") {
			t.Errorf("the error names no line: %v", err)
		}
		written := encodeTrace(records)
		again, err := trace.Read(bytes.NewReader(written))
		if err != nil || !bytes.Equal(encodeTrace(again), written) {
			t.Errorf("%s is read as %+v: %v", written, again, err)
		}
	})
}

func encodeTrace(records []trace.Record) []byte {
	b := trace.AppendHeader(nil)
	for _, r := range records {
		b = r.Append(b)
	}
	return b
}
