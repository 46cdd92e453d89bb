package simulate

import (
	"io"
	"time"
)

const (
	redrawEvery = 100 * time.Millisecond

	eraseLine = "\r\x1b[K"
	// A line that wrapped could not be erased, so a narrow terminal cuts it.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// progress is one line on a terminal, which is written over.
type progress struct {
	terminal io.Writer // nil if there is none
	drawn    time.Time // zero while the line is empty
}

func (p *progress) show(line func() string) {
	if p.terminal != nil && time.Since(p.drawn) >= redrawEvery {
		p.drawn = time.Now()
		say(p.terminal, eraseLine+wrapOff+"%s"+wrapOn, line())
	}
}

func (p *progress) clear() {
	if !p.drawn.IsZero() {
		p.drawn = time.Time{}
		say(p.terminal, eraseLine)
	}
}
