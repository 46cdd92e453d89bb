package rpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/fabric/fabric"
)

// A Code says why a call has failed. It is an error itself, so a handler can return or wrap one,
// and the caller can test for it with [errors.Is].
type Code uint32

// The codes. Their numbers go on the wire.
const (
	OK               Code = iota // only from [CodeOf]
	Unknown                      // the handler's error had no code
	Canceled                     // such an [Error] also matches [context.Canceled]
	DeadlineExceeded             // such an [Error] also matches [context.DeadlineExceeded]
	Invalid                      // the call is malformed
	NotFound                     // for handlers
	Denied                       // for handlers and interceptors
	NoMethod                     // the server has no such handler
	TooLarge                     // the message names the limit
	Busy                         // the server has no memory left for this client
	Unavailable                  // there is no connection, or it has ended, or the server is draining
	Internal                     // the handler has panicked, or its reply cannot be sent

	// Custom is the first of the codes that are the program's own.
	Custom Code = 1000
)

var codeNames = [...]string{
	"ok", "unknown error", "canceled", "deadline exceeded", "invalid call", "not found", "denied", "no such method",
	"too large", "busy", "unavailable", "internal error",
}

// Error returns a name such as "not found", or else the number.
func (c Code) Error() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return fmt.Sprint("code ", uint32(c))
}

// CodeOf returns the code that err crosses the wire with, or has come with. For nil it is [OK].
func CodeOf(err error) Code {
	code, _ := errors.AsType[Code](err)
	switch {
	case err == nil:
		return OK
	case code != OK:
		return code
	case errors.Is(err, context.DeadlineExceeded):
		return DeadlineExceeded
	case errors.Is(err, context.Canceled):
		return Canceled
	}
	return Unknown
}

// An Error is what a call fails with.
type Error struct {
	Method  string
	Code    Code
	Message string // the text of the handler's error, or else of the cause

	cause       error // if it arose on this side
	notExecuted bool
}

// Error returns a message such as `rpc: "get": not found: block 42`.
func (e *Error) Error() string { return fmt.Sprintf("rpc: %q: %s", e.Method, e.Message) }

// Unwrap returns the code and, if the error arose on this side, its cause.
func (e *Error) Unwrap() []error {
	if e.cause == nil {
		return []error{e.Code}
	}
	return []error{e.Code, e.cause}
}

// Is reports whether target is the context package's name for e's code, or is
// [fabric.ErrNotExecuted] and the handler has certainly not run.
func (e *Error) Is(target error) bool {
	return target == fabric.ErrNotExecuted && e.notExecuted ||
		target == context.Canceled && e.Code == Canceled ||
		target == context.DeadlineExceeded && e.Code == DeadlineExceeded
}

// localError describes a call that has failed on this side.
func localError(method string, cause error, notExecuted bool) *Error {
	code := CodeOf(cause)
	switch {
	case code != Unknown:
	case errors.Is(cause, fabric.ErrTruncated):
		code = TooLarge
	case errors.Is(cause, fabric.ErrFault) && !notExecuted: // it is the server's reply that has faulted
		code = Internal
	case errors.Is(cause, fabric.ErrInvalid), errors.Is(cause, fabric.ErrFault):
		code = Invalid
	default:
		code = Unavailable
	}
	return &Error{Method: method, Code: code, Message: cause.Error(), cause: cause, notExecuted: notExecuted}
}
