package spool

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryLineIsWrittenOrCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, pipe := io.Pipe()
		w := New(pipe, 6, func(dropped int) []byte { return fmt.Appendln(nil, "dropped", dropped) })
		start := time.Now()
		for i := range 10 {
			_, _ = fmt.Fprintln(w, i)
		}
		if first, second := w.Flush(), w.Flush(); first != 10 || second != 10 || time.Since(start) != patience {
			t.Errorf("with no reader, %d and then %d lines are lost after %v", first, second, time.Since(start))
		}

		var read strings.Builder
		go func() { _, _ = io.Copy(&read, reader) }()
		synctest.Wait()
		_, _ = fmt.Fprintln(w, "longer than the limit")
		lost := w.Flush()
		pipe.Close()
		synctest.Wait()
		if want := "0\n1\n2\ndropped 7\nlonger than the limit\n"; read.String() != want || lost != 0 {
			t.Errorf("read %q and lost %d, want %q", &read, lost, want)
		}
	})
}
