package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

const (
	// maxAttempts bounds the tries of a call that is not executed. The first repeat goes at once. The
	// pauses before the others double from firstPause, and take a second in all.
	maxAttempts = 12
	firstPause  = time.Millisecond
)

// Metadata goes along with a call, for such things as a trace's id or a token. With the method's
// name it can take up to 16 KiB.
type Metadata map[string]string

// A Call is what a client asks for. The client changes nothing in it but the bytes of Bulk.
type Call struct {
	Method   string
	Body     []byte
	Metadata Metadata

	// Bulk is lent to the handler, which moves as much of it as it needs, and over RDMA with no
	// copy. It is the caller's again when the call returns, whatever the server does later.
	Bulk []byte
	// Access is what the handler may do with Bulk: [fabric.RemoteRead], [fabric.RemoteWrite] or both.
	Access fabric.Access
}

// An Invoker makes a call.
type Invoker func(ctx context.Context, call Call) (fabric.Buffer, error)

// A ClientInterceptor runs around each call, once however many attempts that takes. To add
// metadata, it passes on a copy of the map.
type ClientInterceptor func(ctx context.Context, call Call, next Invoker) (fabric.Buffer, error)

// ClientOptions configures [NewClient].
type ClientOptions struct {
	// Dial is used for each dial, apart from its Data, Queue and Shared. Once a dial has
	// succeeded, later ones wait for a server that is restarting, by default for 10 s.
	Dial fabric.DialOptions

	// Interceptors run from the first, which is the outermost.
	Interceptors []ClientInterceptor
}

// A Client calls one server. Any number of goroutines may share it.
type Client struct {
	fabric *fabric.Fabric
	invoke Invoker
	links  links
}

// NewClient returns a client of the server at addr, which is as for [fabric.Fabric.Dial]. It
// dials when a call needs a connection.
func NewClient(f *fabric.Fabric, addr string, opts ClientOptions) *Client {
	c := &Client{fabric: f}
	c.links.init(f, addr, opts.Dial)
	c.invoke = c.repeat
	for _, intercept := range slices.Backward(opts.Interceptors) {
		next := c.invoke
		c.invoke = func(ctx context.Context, call Call) (fabric.Buffer, error) { return intercept(ctx, call, next) }
	}
	return c
}

// Close fails the calls in progress and all later ones, and closes the connection.
func (c *Client) Close() { c.links.close() }

// Call is [Client.Do] with only a method and a body.
func (c *Client) Call(ctx context.Context, method string, body []byte) (fabric.Buffer, error) {
	return c.invoke(ctx, Call{Method: method, Body: body})
}

// Do makes a call and returns its reply, which the caller should release. A reply can be as long as
// [fabric.Config.MaxPooledMessage]. If ctx ends first, so does the handler's context, and the reply
// is dropped when it comes. The error is an [*Error], unless an interceptor has made it.
func (c *Client) Do(ctx context.Context, call Call) (fabric.Buffer, error) {
	return c.invoke(ctx, call)
}

// repeat makes attempts until one may have been executed, or another would be in vain.
func (c *Client) repeat(ctx context.Context, call Call) (fabric.Buffer, error) {
	if err := call.check(); err != nil {
		return fabric.Buffer{}, localError(call.Method, err, true)
	}
	for attempts := 1; ; attempts++ {
		l, id, err := c.links.take(ctx)
		if err != nil {
			return fabric.Buffer{}, localError(call.Method, err, true)
		}
		reply, failure := c.attempt(ctx, l, id, &call)
		c.links.giveBack(l)
		switch {
		case failure == nil:
			return reply, nil
		case !failure.notExecuted || failure.Code != Busy && failure.Code != Unavailable || attempts == maxAttempts:
			return fabric.Buffer{}, failure
		case attempts > 1:
			pause(ctx, firstPause<<(attempts-2))
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-ctx.Done()
}

func (call *Call) check() error {
	const perText = 3 // the most bytes that the length of one takes
	size := len(call.Method) + perText
	for name, value := range call.Metadata {
		size += len(name) + len(value) + 2*perText
	}
	switch {
	case size > maxHeader:
		return fmt.Errorf("%w: the method and the metadata take %d bytes, of at most %d", TooLarge, size, maxHeader)
	case len(call.Bulk) > 0 && (call.Access == 0 || call.Access&^(fabric.RemoteRead|fabric.RemoteWrite) != 0):
		return fmt.Errorf("%w: Bulk needs an Access of RemoteRead, RemoteWrite or both", Invalid)
	}
	return nil
}

// A gather is the memory that a request is sent from.
type gather struct {
	header []byte
	body   [1][]byte
}

var gathers = sync.Pool{New: func() any { return new(gather) }}

func (g *gather) free() {
	g.body[0] = nil
	gathers.Put(g)
}

// attempt makes a call once, and has all its memory back on any return.
func (c *Client) attempt(ctx context.Context, l *link, id uint64, call *Call) (fabric.Buffer, *Error) {
	var loans loans
	defer loans.recall()
	m := message{id: id, method: []byte(call.Method), metadata: call.Metadata}
	if deadline, ok := ctx.Deadline(); ok {
		m.timeout = max(time.Until(deadline), 1)
	}
	m.bulk = loans.lend(c.fabric, l.conn, call.Bulk, call.Access)
	buf, _ := gathers.Get().(*gather)
	defer buf.free()
	buf.header = m.appendTo(buf.header[:0])
	request := fabric.Op{Kind: fabric.Send}
	if len(buf.header)+len(call.Body) <= maxMessage {
		buf.body[0] = call.Body // only the library can copy memory that may fault
		request.Bufs = buf.body[:]
	} else {
		m.lentBody = loans.lend(c.fabric, l.conn, call.Body, fabric.RemoteRead)
		buf.header = m.appendTo(buf.header[:0])
	}
	request.Buf = buf.header
	if loans.err != nil {
		c.links.retireIfEnded(l)
		return fabric.Buffer{}, localError(call.Method, loans.err, true)
	}

	reply, err := l.conn.SendRecv(ctx, request, fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged | fabric.Pooled, Tag: id})
	switch {
	case reply.Err != nil:
		return fabric.Buffer{}, c.unanswered(ctx, l, id, call.Method, err, errors.Is(reply.Err, fabric.ErrConsumed))
	case reply.Flags&fabric.WithData == 0:
		return reply.Buffer, nil
	}
	defer reply.Buffer.Release()
	failure := &Error{Method: call.Method, Code: max(Code(reply.Data), Unknown), Message: string(reply.Buffer.Bytes()), notExecuted: reply.Data&refused != 0}
	if failure.notExecuted && failure.Code == Unavailable {
		c.links.retire(l)
	}
	return fabric.Buffer{}, failure
}

// unanswered finds out what has become of a call that has no reply, or only the start of one.
func (c *Client) unanswered(ctx context.Context, l *link, id uint64, method string, err error, replyBegan bool) *Error {
	notExecuted := errors.Is(err, fabric.ErrNotExecuted)
	switch {
	case c.links.retireIfEnded(l):
		// A farewell is behind every reply. If this receive was cancelled, its reply may have been dropped.
		notExecuted = notExecuted || !replyBegan && errors.Is(err, fabric.ErrShutdown) && l.heardFarewell(ctx)
	case !notExecuted && !replyBegan && !errors.Is(err, context.DeadlineExceeded): // the server knows the deadline
		c.links.cancel(l, id)
	}
	return localError(method, err, notExecuted)
}

// loans are the regions of one attempt: at most its bulk buffer and its body.
type loans struct {
	regions [2]*fabric.Region
	n       int
	err     error
}

// lend returns a key to memory for the peer on conn, or the zero Key if there is no memory or an error.
func (l *loans) lend(f *fabric.Fabric, conn *fabric.Conn, memory []byte, access fabric.Access) (key fabric.Key) {
	if len(memory) == 0 || l.err != nil {
		return key
	}
	if l.regions[l.n], l.err = f.Register(memory, fabric.RegionOptions{}); l.err != nil {
		return key
	}
	key, l.err = l.regions[l.n].Grant(conn, memory, access)
	l.n++
	return key
}

func (l *loans) recall() {
	for _, region := range l.regions[:l.n] {
		region.Close()
	}
}
