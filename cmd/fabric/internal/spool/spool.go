// Package spool writes lines without ever waiting for their reader.
package spool

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// patience is how long Flush waits for the reader.
	patience = time.Second
	// maxWrite is the most that a pipe takes in one piece, so that lines stay whole.
	maxWrite = 4096
)

var newline = []byte("\n")

// A Writer holds lines until a goroutine has passed them on. When it is full it drops
// them, and later writes a notice in their place.
type Writer struct {
	to     io.Writer
	limit  int
	notice func(dropped int) []byte

	mu      sync.Mutex
	pending bytes.Buffer
	dropped int           // lines that no notice counts yet
	drained chan struct{} // closed when the goroutine ends; nil if there is none
	stuck   bool          // a Flush has waited in vain
}

// New returns a Writer that holds up to limit bytes, or else a single Write.
func New(to io.Writer, limit int, notice func(dropped int) []byte) *Writer {
	return &Writer{to: to, limit: limit, notice: notice}
}

// Write takes or drops all of lines. It never fails.
func (w *Writer) Write(lines []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A gap lasts until the reader has caught up, so that one notice tells of it.
	if w.dropped > 0 || w.pending.Len() > 0 && w.pending.Len()+len(lines) > w.limit {
		w.dropped += bytes.Count(lines, newline)
		return len(lines), nil
	}
	w.pending.Write(lines)
	if w.drained == nil {
		w.drained = make(chan struct{})
		go w.drain()
	}
	return len(lines), nil
}

func (w *Writer) drain() {
	for piece := w.next(nil); len(piece) > 0; piece = w.next(piece) {
		_, _ = w.to.Write(piece) // if the reader has gone, there is nobody to tell
	}
}

// next discards what has been written, and returns the next piece in the same memory.
func (w *Writer) next(written []byte) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending.Next(len(written))
	if w.pending.Len() == 0 && w.dropped > 0 {
		w.pending.Write(w.notice(w.dropped))
		w.dropped = 0
	}
	if w.pending.Len() == 0 {
		close(w.drained)
		w.drained, w.stuck = nil, false
		return nil
	}
	piece := w.pending.Bytes()[:min(w.pending.Len(), maxWrite)]
	if last := bytes.LastIndexByte(piece, '\n'); last >= 0 {
		piece = piece[:last+1]
	}
	return append(written[:0], piece...)
}

// Flush waits up to a second for the reader to catch up, or not at all if an earlier Flush
// waited in vain. It returns how many lines the reader has neither received nor seen counted
// in a notice.
func (w *Writer) Flush() (lost int) {
	w.mu.Lock()
	drained, stuck := w.drained, w.stuck
	w.mu.Unlock()
	if drained != nil && !stuck {
		select {
		case <-drained:
		case <-time.After(patience):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuck = w.drained != nil
	return w.dropped + bytes.Count(w.pending.Bytes(), newline)
}
