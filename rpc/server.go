package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

const (
	defaultMaxCalls     = 1024
	defaultMaxMemory    = 256 << 20
	defaultDrainTimeout = 30 * time.Second

	// Connections take turns among this many endpoints, and so among the Fabric's loops.
	maxEndpoints = 8
	// receives is how many messages an endpoint takes in one batch.
	receives = 64
	// mostCalls is the highest MaxCalls.
	mostCalls = 1 << 20
)

// A Server says how calls are answered. The zero value of each field but Methods means its default.
type Server struct {
	// Methods has the handler for each name.
	Methods map[string]Handler

	// Interceptors run from the first, which is the outermost.
	Interceptors []ServerInterceptor

	// MaxCalls bounds the calls whose handler is running or whose reply is being sent. Further ones
	// wait, and their connections take turns. One connection can have eight ninths of them. The default
	// is 1,024.
	MaxCalls int

	// MaxMemory bounds, in bytes, the requests of running and waiting calls. A client can have as
	// much as it leaves free, so one alone has half. Beyond that its calls are refused as [Busy],
	// and it tries again for a second. The default is 256 MiB.
	MaxMemory int

	// DrainTimeout is how long a drain waits for calls. Then their contexts end, and
	// their connections are aborted. The default is 30 s.
	DrainTimeout time.Duration

	// Logger is told of panics, and of clients that break the protocol. The default is [slog.Default].
	Logger *slog.Logger
}

// Serve answers calls on a listener of f, until ctx ends or the listener is closed or handed over.
//
// Then it closes the listener and drains. The calls that it has taken finish, and clients take
// later ones to whoever listens there next. It returns when no handler runs any more, with nil
// unless the drain has timed out, or the listener has failed. Closing f ends it with no drain.
func (s Server) Serve(ctx context.Context, f *fabric.Fabric, l *fabric.Listener) error {
	defer l.Close()
	v, err := s.start(ctx, f)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(v.life, stop) // a service that has failed takes no more dials
	for err == nil {
		var request *fabric.Request
		if request, err = l.Next(ctx); err == nil {
			err = v.admit(request)
		}
	}
	l.Close()
	if ctx.Err() != nil {
		err = nil
	}
	return cmp.Or(unlessClosed(err), unlessClosed(v.drain()))
}

func unlessClosed(err error) error {
	if errors.Is(err, fabric.ErrClosed) {
		return nil
	}
	return err
}

// A service is a Server at work.
type service struct {
	Server
	fabric  *fabric.Fabric
	methods map[string]method
	queue   *fabric.Queue // of all receives, replies and ends of connections
	life    context.Context
	abort   context.CancelCauseFunc // ends life, and so every handler's context
	tasks   sync.WaitGroup
	drained chan struct{}

	endpoints []*fabric.Endpoint
	admitted  int

	mu        sync.Mutex // never held during a call of the Fabric, which would stop the simulator
	buffers   []receive  // by the ID of the operation
	peers     map[*fabric.Conn]*peer
	accepting int
	draining  bool
	memory    int // that is left
	refusals  int // that have not been sent
	workers
}

type method struct {
	name    string
	handler Handler
}

// A receive is where one message of an endpoint lands.
type receive struct {
	endpoint *fabric.Endpoint
	buf      []byte
}

func (s Server) start(ctx context.Context, f *fabric.Fabric) (*service, error) {
	if s.MaxCalls < 0 || s.MaxCalls > mostCalls || s.MaxMemory < 0 || s.DrainTimeout < 0 {
		return nil, fmt.Errorf("rpc: %w: MaxCalls, MaxMemory or DrainTimeout is negative, or MaxCalls is over %d", fabric.ErrInvalid, mostCalls)
	}
	s.MaxCalls, s.MaxMemory = cmp.Or(s.MaxCalls, defaultMaxCalls), cmp.Or(s.MaxMemory, defaultMaxMemory)
	s.DrainTimeout, s.Logger = cmp.Or(s.DrainTimeout, defaultDrainTimeout), cmp.Or(s.Logger, slog.Default())
	v := &service{
		Server: s, fabric: f, methods: map[string]method{}, drained: make(chan struct{}),
		peers: map[*fabric.Conn]*peer{}, memory: s.MaxMemory,
	}
	for name, handler := range s.Methods {
		if handler == nil {
			return nil, fmt.Errorf("rpc: %w: the handler of %q is nil", fabric.ErrInvalid, name)
		}
		v.methods[name] = method{name, intercepted(handler, s.Interceptors)}
	}
	var err error
	if v.queue, err = f.NewQueue(fabric.QueueOptions{Depth: s.MaxCalls + maxRefusals + maxEndpoints*receives}); err != nil {
		return nil, err
	}
	v.life, v.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	v.summoned, v.sending = true, map[sendKey]*call{}
	v.spawn(v.work)
	return v, nil
}

func intercepted(handler Handler, interceptors []ServerInterceptor) Handler {
	for _, intercept := range slices.Backward(interceptors) {
		next := handler
		handler = func(ctx context.Context, r *Request) ([]byte, error) { return intercept(ctx, r, next) }
	}
	return handler
}

// spawn is called by Serve or by another task, so never after the last has ended.
func (v *service) spawn(task func()) {
	v.tasks.Add(1)
	v.fabric.Go(v.life, func(context.Context) {
		defer v.tasks.Done()
		task()
	})
}

// admit answers a dial. An error ends the service.
func (v *service) admit(request *fabric.Request) error {
	if string(request.Data()) != greeting {
		_ = request.Reject([]byte("this is a server of " + greeting)) // the dialer may have gone
		return nil
	}
	if len(v.endpoints) < maxEndpoints {
		if err := v.addEndpoint(); err != nil {
			return err
		}
	}
	opts := fabric.AcceptOptions{Data: []byte(greeting), Queue: v.queue, Shared: v.endpoints[v.admitted%maxEndpoints]}
	v.admitted++
	v.mu.Lock()
	v.accepting++
	v.mu.Unlock()
	v.spawn(func() {
		if conn, err := request.Accept(v.life, opts); err == nil { // a failure concerns this dialer alone
			v.meet(conn)
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.accepting--
		v.checkDrained()
	})
	return nil
}

func (v *service) addEndpoint() error {
	endpoint, err := v.fabric.SharedEndpoint()
	if err != nil {
		return err
	}
	v.endpoints = append(v.endpoints, endpoint)
	ops := make([]fabric.Op, receives)
	v.mu.Lock()
	for i := range ops {
		v.buffers = append(v.buffers, receive{endpoint, make([]byte, maxMessage)})
		ops[i] = v.receiveOp(uint64(len(v.buffers) - 1))
	}
	v.mu.Unlock()
	_, err = v.queue.Post(ops...)
	return err
}

func (v *service) receiveOp(id uint64) fabric.Op {
	return fabric.Op{Kind: fabric.Recv, ID: id, Endpoint: v.buffers[id].endpoint, Buf: v.buffers[id].buf}
}

// drain lets every connection finish its calls, and then releases all that v has.
func (v *service) drain() error {
	v.mu.Lock()
	v.draining = true
	peers := v.peersInOrder()
	v.checkDrained()
	v.mu.Unlock()
	for _, p := range peers {
		v.dismissIfIdle(p)
	}
	timeout := fmt.Errorf("rpc: calls were still open after the DrainTimeout of %v: %w", v.DrainTimeout, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(v.life, v.DrainTimeout, timeout)
	defer cancel()
	select {
	case <-v.drained:
	case <-ctx.Done():
	}
	err := context.Cause(ctx)
	for _, endpoint := range v.endpoints {
		endpoint.Abort()
	}
	v.abort(nil)
	v.queue.Close()
	v.tasks.Wait()
	return err
}

func (v *service) checkDrained() {
	select {
	case <-v.drained:
	default:
		if v.draining && v.accepting+len(v.peers)+v.running == 0 {
			close(v.drained)
		}
	}
}
