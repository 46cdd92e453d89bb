package workload

import (
	"bytes"
	"errors"
	"slices"

	"github.com/fabric/fabric"
)

// checkReceipt compares what a receive or peek reported with what was sent. The
// order of matches is left to the model of tags.
func (j judge) checkReceipt(o *op, got receipt) {
	m := got.message
	if m == nil || !m.began.came() {
		j.violate(Intact, "%v got a message that nobody sent: %+v", o, got.Completion)
		return
	}
	if !m.executed() {
		j.violate(Honest, "%v arrived, though it ended with: %v", m, m.result.Err)
	}
	const described = fabric.Tagged | fabric.WithData
	if got.Flags&described != m.Flags&described || got.Data != m.request.Data {
		j.violate(Intact, "%v was reported as %+v", m, got.Completion)
	}
	if o.Kind == fabric.Peek {
		return
	}
	fits := max(0, min(m.Size, o.Size-got.Offset))
	switch {
	case m.receiver != o:
		j.violate(Intact, "%v was received twice, the second time by %v", m, o)
	case got.N != fits || errors.Is(got.Err, fabric.ErrTruncated) != (fits < m.Size):
		j.violate(Intact, "%v had room for %d of %d bytes, and reported %+v", o, fits, m.Size, got.Completion)
	case !bytes.Equal(got.got, m.data[:fits]):
		j.violate(Intact, "%v got other bytes than those of %v", o, m)
	}
}

// checkSend checks that a send which waits for its receive did so.
func (j judge) checkSend(m *op) {
	e := m.end
	if !m.succeeded() || e.plain() || !m.has(fabric.Delivered) && m.Size <= e.info.EagerLimit {
		return
	}
	if m.has(fabric.Expected) && !m.has(fabric.Delivered) {
		return
	}
	mayHaveTaken := func(o *op) bool {
		return (o == m.receiver || (o.mayHaveConsumed() || o.lost > 0) && o.takes(m)) && o.began.before(m.ended)
	}
	if e.peer == nil || !slices.ContainsFunc(e.peer.ops, mayHaveTaken) {
		j.violate(Honest, "%v succeeded before any receive had taken it", m)
	}
}

// checkLosses checks that no message was lost on the way to an end that kept receiving until
// the peer's last message or its goodbye. Each receive that reports ErrConsumed excuses one
// missing message.
func (j judge) checkLosses(e *end) {
	for _, final := range e.drained {
		if final == nil || e.peer == nil || !e.heardAll(final) {
			continue
		}
		var missing []*op
		for _, m := range e.peer.ops {
			if final.takes(m) && m.succeeded() && m.receiver == nil && !m.has(fabric.Expected) {
				missing = append(missing, m)
			}
		}
		excuses := 0
		for _, o := range e.ops {
			if slices.ContainsFunc(missing, o.takes) {
				excuses += o.lost + count(o.mayHaveConsumed())
			}
		}
		if len(missing) > excuses {
			j.violate(Intact, "%d messages were lost, and %d reported as consumed; the first is %v", len(missing), excuses, missing[0])
		}
	}
}

func (e *end) heardAll(final *op) bool {
	// A C peer says goodbye by ending its TCP stream. An abort or a crash ends the stream too,
	// so the end counts as clean only if the peer's Shutdown succeeded.
	clean := !e.plain() || e.peer.shutdownEnded.came() && e.peer.shutdownErr == nil
	// Closing drops the messages that wait.
	return e.gotLast(final.Flags) || final.failedWith(fabric.ErrShutdown) && clean && !e.quitting().before(final.ended)
}

// checkStarved finds a receive that waited in vain while a message was there for it.
// Draining would otherwise hide that.
func (j judge) checkStarved(o *op) {
	e := o.end
	if j.faultLevel(e.link) != Faultless || e.peer == nil || e.plain() || o.after != nil || !o.failedWith(fabric.ErrCanceled) || o.mayHaveConsumed() {
		return
	}
	for _, m := range e.peer.ops {
		if o.takes(m) && m.succeeded() && m.receiver != nil && o.canceled.before(m.receiver.began) &&
			max(m.ended.at, o.began.at)+slack < o.canceled.at {
			j.violate(Timely, "%v waited until %v, though %v had been sent", o, o.canceled.at, m)
		}
	}
}
