package cm

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A dialID is a dialer's incarnation, and the nonce of its dial's first attempt.
type dialID [2]uint64

// A merged holds the requests that one dial has made of a listener, by several addresses.
// The dialer cannot tell a slow program from a path that has gone silent, so it tries
// both. The program sees only the oldest request, and its answer goes out on all of them.
type merged struct {
	id       dialID
	requests []*Request // that have not ended, oldest first

	// Set from the program's accept until its outcome.
	data  []byte
	shown *Request // the one that it has accepted
}

var (
	errOtherPath    = &core.Error{Code: core.Canceled, Detail: "the dialer has connected by another address"}
	errManyAttempts = &core.Error{Code: core.Limit, Detail: "one dial has too many attempts at a time"}
)

// merge reports whether r has joined an earlier request of its dial, and so is not to be
// shown. An endpoint's dial has only one request at a time.
func (l *Listener) merge(r *Request) bool {
	if r.handshake.Dialect != wire.Native || l.cfg.Endpoint.Instance != 0 {
		return false
	}
	hello := &r.handshake.Hello
	id := dialID{hello.Incarnation, cmp.Or(hello.Dial, hello.Nonce[0])}
	m := l.dials[id]
	switch {
	case m == nil:
		r.merged = &merged{id: id, requests: []*Request{r}}
		l.dials[id] = r.merged
		return false
	case len(m.requests) == maxAttempts:
		r.drop(errManyAttempts)
		return true
	}
	r.merged, m.requests = m, append(m.requests, r)
	if m.shown != nil {
		r.accept(m.data)
	}
	return true
}

// unmerge follows r's end or its rejection.
func (l *Listener) unmerge(r *Request) {
	m := r.merged
	if m == nil {
		return
	}
	m.requests = slices.DeleteFunc(m.requests, func(other *Request) bool { return other == r })
	if len(m.requests) == 0 && l.dials[m.id] == m {
		delete(l.dials, m.id)
	}
}

// all returns the requests that an answer to r goes to. The oldest comes last, so that
// none of the others is shown in its place when it ends.
func (r *Request) all() []*Request {
	if r.merged == nil {
		return []*Request{r}
	}
	requests := slices.Clone(r.merged.requests)
	slices.Reverse(requests)
	return requests
}

// accept answers the oldest request first, since the dialer prefers that address.
func (m *merged) accept(shown *Request, data []byte) {
	m.data, m.shown = bytes.Clone(data), shown
	for _, r := range slices.Clone(m.requests) {
		r.accept(data)
	}
}

// decide reports the first connection, or the last failure.
func (m *merged) decide(made *Established, err *core.Error) {
	shown := m.shown
	if shown == nil || made == nil && len(m.requests) > 0 {
		return
	}
	m.shown = nil
	for len(m.requests) > 0 {
		m.requests[0].drop(errOtherPath)
	}
	shown.env.report(&shown.event, shown.accepted, made, err)
}

// heir returns the request to show if r ends unanswered, or nil.
func (r *Request) heir() *Request {
	m := r.merged
	if m == nil || len(m.requests) < 2 || m.requests[0] != r || r.listener.state == closed {
		return nil
	}
	return m.requests[1]
}
