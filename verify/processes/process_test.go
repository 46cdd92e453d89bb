//go:build linux

package processes

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
	"github.com/fabric/fabric/verify/workload"
)

// A process is one life of a host, as the test sees it.
type process struct {
	cmd    *exec.Cmd
	output strings.Builder // read once it has ended
	wire   *wire
	codec  *codec

	lastID  atomic.Uint64
	answers sync.Map // a channel for each call under way, by ID

	doomed atomic.Bool   // the test is ending it
	ended  chan struct{} // it is gone
	buried chan struct{} // and its tasks will not run again, so its calls may return
}

// launch starts a process. If that ends by itself, lost is told why.
func launch(ctx context.Context, on *netns.Host, m *memory, lost func(error)) *process {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	far := os.NewFile(uintptr(pair[1]), "calls")
	defer far.Close()
	self := cmdtest.Self().WithEnv(hostVariable + "=1")
	p := &process{
		cmd: on.Command(self).Cmd(ctx), wire: newWire(os.NewFile(uintptr(pair[0]), "calls")), codec: newCodec(m),
		ended: make(chan struct{}), buried: make(chan struct{}),
	}
	p.cmd.ExtraFiles, p.cmd.Stdout, p.cmd.Stderr = []*os.File{far, m.file}, &p.output, &p.output
	// In a process group of its own, a stopped process gets SIGHUP from the kernel if the test
	// dies, and so is not left behind.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(p.cmd.Start())
	go func() {
		for m, ok := p.wire.receive(); ok; m, ok = p.wire.receive() {
			answer, _ := p.answers.LoadAndDelete(m.ID)
			answer.(chan message) <- m
		}
		err := p.cmd.Wait()
		if !p.doomed.Load() {
			lost(errors.Join(errors.New("a host's process has ended"), err, errors.New(p.output.String())))
		}
		p.wire.Close()
		close(p.ended)
	}()
	return p
}

// end sends a signal that ends p, and reports whether p died of it.
func (p *process) end(signal syscall.Signal) bool {
	p.doomed.Store(true)
	_ = p.cmd.Process.Signal(signal) // its state tells whether it had ended before
	<-p.ended
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == signal
}

// stop returns once every thread has stopped.
func (p *process) stop() error {
	err := p.cmd.Process.Signal(syscall.SIGSTOP)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil)
	}
	return err
}

// ask sends m, and waits for its answer. It reports false if p is given up for dead first.
func (p *process) ask(ctx context.Context, m message) (reply message, ok bool) {
	answer := make(chan message, 1)
	deadline, timed := ctx.Deadline()
	m.ID, m.Timed, m.Timeout, m.Canceled = p.lastID.Add(1), timed, time.Until(deadline), errors.Is(ctx.Err(), context.Canceled)
	p.answers.Store(m.ID, answer)
	p.wire.send(m)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) { // a deadline passes there by itself
			p.wire.send(message{ID: m.ID, Canceled: true})
		}
	})()
	select {
	case reply = <-answer:
	case <-p.buried:
		return reply, false
	}
	if timed && !time.Now().Before(deadline) {
		<-ctx.Done() // the other process's timer may have been the quicker
	}
	return reply, true
}

func (p *process) ping() { p.ask(context.Background(), message{}) }

// library returns a Library whose calls are made in p.
func (p *process) library() *workload.Library {
	lib := &workload.Library{Memory: p.codec.memory.take}
	for field, f := range reflect.ValueOf(lib).Elem().Fields() {
		if f.IsNil() {
			f.Set(reflect.MakeFunc(field.Type, func(args []reflect.Value) []reflect.Value { return p.call(field, args) }))
		}
	}
	return lib
}

func (p *process) call(f reflect.StructField, args []reflect.Value) (results []reflect.Value) {
	ctx, filled := context.Background(), reflect.Value{}
	for _, arg := range args {
		switch arg.Type() {
		case contextType:
			ctx = arg.Interface().(context.Context)
		case completionsType:
			filled = arg
			filled.Clear() // what it held need not travel
		}
	}
	reply, ok := p.ask(ctx, message{Call: f.Name, Values: p.codec.encodeAll(args)})
	if !ok {
		reply.Values = make([]value, f.Type.NumOut())
	}
	for i, v := range reply.Values {
		results = append(results, p.codec.decode(v, f.Type.Out(i)))
	}
	for i, v := range reply.Filled {
		filled.Index(i).Set(p.codec.decode(v, completionsType.Elem()))
	}
	return results
}
