// Package cmdtest runs programs as a user does, for tests and measurements.
package cmdtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// pipeGrace is how long a process's children may hold its output open after it has ended.
const pipeGrace = 10 * time.Second

// A Command is a program, its arguments, and what it adds to the environment.
type Command struct {
	Args []string
	Env  []string
}

// With returns c with more arguments.
func (c Command) With(args ...string) Command {
	return Command{slices.Concat(c.Args, args), c.Env}
}

// WithEnv returns c with more variables, each NAME=VALUE.
func (c Command) WithEnv(env ...string) Command {
	return Command{c.Args, slices.Concat(c.Env, env)}
}

// Cmd returns c ready to start. The process is killed when ctx ends.
func (c Command) Cmd(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.WaitDelay = pipeGrace
	return cmd
}

// A Result is what a process left.
type Result struct {
	Command        Command
	Code           int // -1 if it did not exit by itself
	Stdout, Stderr string
	Err            error // nil if it exited with 0
}

func (r Result) String() string {
	return fmt.Sprintf("%s: exit %d (%v)\n%s%s", strings.Join(r.Command.Args, " "), r.Code, r.Err, r.Stdout, r.Stderr)
}

// A Process is a command that was started.
type Process struct {
	command        Command
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
	err            error
}

// Start starts c. If it cannot, the process's Result says why.
func (c Command) Start(ctx context.Context) *Process {
	grew := make(chan struct{}, 1)
	p := &Process{command: c, cmd: c.Cmd(ctx), stdout: output{grew: grew}, stderr: output{grew: grew}, ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	if p.err = p.cmd.Start(); p.err != nil {
		close(p.ended)
		return p
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.ended)
	}()
	return p
}

// Run starts c and waits for it.
func (c Command) Run(ctx context.Context) Result { return c.Start(ctx).Wait() }

// Wait waits for p to end, and for every process that inherited its output.
func (p *Process) Wait() Result {
	<-p.ended
	return Result{p.command, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String(), p.err}
}

// Signal sends p a signal, unless it has ended.
func (p *Process) Signal(signal os.Signal) {
	if p.cmd.Process != nil {
		_ = p.cmd.Process.Signal(signal) // the Result shows whether it had ended before
	}
}

// Stop sends p a signal, and waits for it.
func (p *Process) Stop(signal os.Signal) Result {
	p.Signal(signal)
	return p.Wait()
}

// Await waits until p has printed a match of pattern, and returns it with its groups.
func (p *Process) Await(pattern string) ([]string, error) {
	re := regexp.MustCompile(pattern)
	for ended := false; ; {
		if match := re.FindStringSubmatch(p.stdout.String() + p.stderr.String()); match != nil {
			return match, nil
		}
		if ended {
			return nil, fmt.Errorf("no %q from %v", pattern, p.Wait())
		}
		select {
		case <-p.stdout.grew:
		case <-p.ended:
			ended = true
		}
	}
}

// output is a stream that can be read while it grows.
type output struct {
	mu   sync.Mutex
	text strings.Builder
	grew chan struct{}
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.grew <- struct{}{}:
	default:
	}
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
