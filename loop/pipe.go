package loop

import (
	"context"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// A Pipe is a core.Pipe that is safe for concurrent use.
type Pipe struct {
	loop *Loop
	pipe core.Pipe
}

// NewPipe makes a byte stream of one of l's connections.
func (l *Loop) NewPipe(c core.Conn) Pipe {
	l.group.piped.Store(true)
	engine := l.Lock()
	defer l.Unlock()
	return Pipe{l, engine.NewPipe(c)}
}

// Read waits for some bytes.
func (p Pipe) Read(b []byte) (int, *core.Error) { return p.call(core.Pipe.Read, b) }

// Write waits until all of b is buffered.
func (p Pipe) Write(b []byte) (int, *core.Error) {
	p.loop.enter()
	fits := p.pipe.TryWrite(b)
	p.loop.leave()
	if fits {
		return len(b), nil
	}
	return p.call(core.Pipe.Write, b)
}

func (p Pipe) call(start func(core.Pipe, *core.Op), b []byte) (int, *core.Error) {
	c := p.loop.NewCall()
	defer c.Free()
	c.Op.Kind, c.Op.Sink, c.Op.Buf = core.Control, c, core.NewVec(b, nil)
	p.loop.Lock()
	start(p.pipe, &c.Op)
	p.loop.release(false)
	c.wait(context.Background(), c.loop.group.spin)
	return c.Op.N, c.Op.Err
}

// SetDeadline takes the zero time for none.
func (p Pipe) SetDeadline(of core.Directions, t time.Time) *core.Error {
	at := core.Never
	if !t.IsZero() {
		at = p.loop.group.host.Runtime.At(t)
	}
	p.loop.enter()
	defer p.loop.leave()
	return p.pipe.SetDeadline(of, at)
}

// CloseWrite ends the output.
func (p Pipe) CloseWrite() *core.Error {
	p.loop.enter()
	defer p.loop.leave()
	return p.pipe.CloseWrite()
}

// Close leaves the pipe to linger.
func (p Pipe) Close() *core.Error {
	p.loop.enter()
	defer p.loop.leave()
	return p.pipe.Close()
}

// enter is Lock for a call that only takes note. Users of a net.Conn make those while
// they hold mutexes, and the simulator cannot switch tasks then. So there it does not
// pass the gate, and leave has a new task do the work.
func (l *Loop) enter() {
	host := &l.group.host
	if host.Gate == nil {
		l.Lock()
		return
	}
	l.mu.Lock()
	if host.Enter != nil {
		// Runtime.Now needs a turn. Package time has the simulator's clock too.
		l.now = max(l.now, host.Runtime.At(time.Now()))
		l.engine.SetTime(l.now)
	}
}

func (l *Loop) leave() {
	if l.group.host.Gate == nil {
		l.release(l.mayHold())
	} else {
		l.mu.Unlock()
		l.group.host.Runtime.Go(l.settle)
	}
}

// Promptly runs work, which takes loops' locks, for a caller that may hold a mutex. In the
// simulator a new task does it, for the same reason as in enter.
func (g *Group) Promptly(work func()) {
	if g.host.Gate == nil {
		work()
	} else {
		g.host.Runtime.Go(work)
	}
}

// Linger gives closed pipes up to a timeout to send what they have taken.
func (g *Group) Linger(timeout time.Duration) {
	if !g.piped.Load() {
		return
	}
	deadline := core.Never
	for _, l := range g.loops {
		l.control(context.Background(), func(e core.Engine, op *core.Op) {
			deadline = min(deadline, l.now.Add(timeout))
			e.Linger(deadline, op)
		})
	}
}
