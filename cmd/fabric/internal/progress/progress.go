// Package progress keeps one line on a terminal, which is written over.
package progress

import (
	"io"
	"os"
	"time"
)

const (
	redrawEvery = 100 * time.Millisecond

	// Erase clears the line.
	Erase = "\r\x1b[K"
	// A line that wrapped could not be erased, so a narrow terminal cuts it.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// Terminal returns standard error if a person is likely to be looking at it, or else nil.
func Terminal() io.Writer {
	if info, err := os.Stderr.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return os.Stderr
}

// A Line is the progress line. It shows nothing if Terminal is nil.
type Line struct {
	Terminal io.Writer
	drawn    time.Time // zero while it is empty
}

// Show draws the text, unless the line has only just been drawn.
func (l *Line) Show(text func() string) {
	if l.Terminal != nil && time.Since(l.drawn) >= redrawEvery {
		l.drawn = time.Now()
		_, _ = io.WriteString(l.Terminal, Erase+wrapOff+text()+wrapOn) // the work matters more
	}
}

// Clear must come before any other output.
func (l *Line) Clear() {
	if !l.drawn.IsZero() {
		l.drawn = time.Time{}
		_, _ = io.WriteString(l.Terminal, Erase) // as in Show
	}
}
