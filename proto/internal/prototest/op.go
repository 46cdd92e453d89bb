package prototest

import (
	"bytes"

	"github.com/fabric/fabric/internal/core"
)

// A Spec says what to post. Its fields are those of a core.Op.
type Spec struct {
	Kind              core.Kind
	Flags             core.Flags
	Tag, Ignore, Data uint64
	Key               core.Key
	Offset, Operand   uint64
}

// An Op is an operation that a test has posted. Each of its checks calls Run first.
type Op struct {
	core.Op
	Bytes []byte // its buffer
	host  *Host
}

// Track returns an Op for the test to post by itself.
func (h *Host) Track(spec Spec, buf []byte) *Op {
	o := &Op{Bytes: buf, host: h}
	o.Kind, o.Flags, o.Buf = spec.Kind, spec.Flags, core.NewVec(buf, nil)
	o.Tag, o.Ignore, o.Data = spec.Tag, spec.Ignore, spec.Data
	o.Key, o.Offset, o.Operand = spec.Key, spec.Offset, spec.Operand
	o.Simple = (o.Kind == core.Send || o.Kind == core.Recv) && o.Flags&^core.Tagged == 0 && o.Ignore == 0
	h.ops = append(h.ops, o)
	return o
}

// Do posts an operation, and flushes nothing. A refusal looks like any other failure.
func (e *End) Do(spec Spec, buf []byte) *Op {
	o := e.Track(spec, buf)
	if err := e.Post(&o.Op); err != nil {
		o.Done, o.Err, o.NotExecuted = true, err, true
	}
	return o
}

// Send posts an untagged message.
func (e *End) Send(buf []byte) *Op { return e.Do(Spec{Kind: core.Send}, buf) }

// SendTagged posts a tagged message.
func (e *End) SendTagged(tag uint64, buf []byte) *Op {
	return e.Do(Spec{Kind: core.Send, Flags: core.Tagged, Tag: tag}, buf)
}

// Recv posts an untagged receive, with a new buffer.
func (e *End) Recv(size int) *Op { return e.Do(Spec{Kind: core.Recv}, make([]byte, size)) }

// RecvTagged posts a tagged receive, with a new buffer.
func (e *End) RecvTagged(tag uint64, size int) *Op {
	return e.Do(Spec{Kind: core.Recv, Flags: core.Tagged, Tag: tag}, make([]byte, size))
}

// RecvAny posts an untagged receive that any of h's peers can match.
func (h *Host) RecvAny(size int) *Op {
	o := h.Track(Spec{Kind: core.Recv}, make([]byte, size))
	h.inbox.Post(&o.Op, nil)
	return o
}

// Read posts a read from the start of a key, into a new buffer.
func (e *End) Read(key core.Key, size int) *Op {
	return e.Do(Spec{Kind: core.Read, Key: key}, make([]byte, size))
}

// Write posts a write to the start of a key.
func (e *End) Write(key core.Key, buf []byte) *Op {
	return e.Do(Spec{Kind: core.Write, Key: key}, buf)
}

// Leave starts a Shutdown.
func (e *End) Leave() *Op {
	o := e.Track(Spec{Kind: core.Control}, nil)
	e.Shutdown(&o.Op)
	return o
}

var errCanceled = &core.Error{Code: core.Canceled}

// Cancel cancels o, which must not have ended, and checks that it ends at once. It does not Run.
func (o *Op) Cancel() *Op {
	t := o.host.t
	t.Helper()
	if o.Done {
		t.Fatalf("the %v has ended before its cancel, with %v", o.Kind, o.Err)
	}
	o.Canceler.Cancel(&o.Op, errCanceled)
	if !o.Done || o.Err != errCanceled {
		t.Fatalf("after its cancel the %v has ended: %t, with %v", o.Kind, o.Done, o.Err)
	}
	return o
}

// Waits checks that o has not ended.
func (o *Op) Waits() *Op {
	o.host.t.Helper()
	o.host.Run()
	if o.Done {
		o.host.t.Fatalf("the %v has ended with %v, want it to wait", o.Kind, o.Err)
	}
	return o
}

// Succeeds checks that o has ended with no error.
func (o *Op) Succeeds() *Op {
	o.host.t.Helper()
	o.host.Run()
	if !o.Done || o.Err != nil {
		o.host.t.Fatalf("the %v has ended: %t, with %v; want success", o.Kind, o.Done, o.Err)
	}
	return o
}

// Holds checks that o has succeeded, and has moved exactly these bytes.
func (o *Op) Holds(want []byte) *Op {
	o.host.t.Helper()
	o.Succeeds()
	if got := o.Bytes[:o.N]; !bytes.Equal(got, want) {
		o.host.t.Fatalf("the %v has the %d bytes %.16q, want the %d bytes %.16q", o.Kind, len(got), got, len(want), want)
	}
	return o
}

// Fails checks that o has ended with a kind of error, and may have had an effect.
func (o *Op) Fails(want core.Code) *Op {
	o.host.t.Helper()
	return o.failed(want, false)
}

// IsRefused checks that o has ended with a kind of error, and says that it was not executed.
func (o *Op) IsRefused(want core.Code) *Op {
	o.host.t.Helper()
	return o.failed(want, true)
}

func (o *Op) failed(want core.Code, notExecuted bool) *Op {
	o.host.t.Helper()
	o.host.Run()
	if o.Err == nil || o.Err.Code != want || o.NotExecuted != notExecuted {
		o.host.t.Fatalf("the %v has ended: %t, with %v, not executed: %t; want %v, not executed: %t",
			o.Kind, o.Done, o.Err, o.NotExecuted, want, notExecuted)
	}
	return o
}
