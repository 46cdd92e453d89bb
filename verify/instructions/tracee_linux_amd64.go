package main

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A tracee is a stopped thread of another process, which runs one instruction at a time.
type tracee struct {
	tid   int
	regs  unix.PtraceRegs
	cores unix.CPUSet // that the tracer could use before it attached
}

// attach stops a thread. The caller must stay on its own thread until it calls release.
func attach(tid int) (*tracee, error) {
	t := &tracee{tid: tid}
	err := unix.PtraceSeize(tid)
	if err != nil {
		return nil, fmt.Errorf("attaching with ptrace: %w", err)
	}
	err = unix.PtraceInterrupt(tid)
	if err != nil {
		return nil, fmt.Errorf("stopping the subject: %w", err)
	}
	err = t.awaitStop()
	if err != nil {
		return nil, err
	}
	return t, t.shareCore()
}

// shareCore puts the tracer and the tracee on one core, so that no step has to wake another.
func (t *tracee) shareCore() error {
	err := unix.SchedGetaffinity(0, &t.cores)
	if err != nil {
		return err
	}
	core := 0
	for !t.cores.IsSet(core) {
		core++
	}
	var one unix.CPUSet
	one.Set(core)
	return errors.Join(unix.SchedSetaffinity(0, &one), unix.SchedSetaffinity(t.tid, &one))
}

// release gives the tracer its cores back. The tracee stays stopped until it is killed.
func (t *tracee) release() { _ = unix.SchedSetaffinity(0, &t.cores) }

func (t *tracee) step() error {
	err := unix.PtraceSingleStep(t.tid)
	if err != nil {
		return fmt.Errorf("stepping the subject: %w", err)
	}
	return t.awaitStop()
}

func (t *tracee) awaitStop() error {
	var status unix.WaitStatus
	_, err := unix.Wait4(t.tid, &status, unix.WALL, nil)
	switch {
	case err != nil:
		return fmt.Errorf("waiting for the subject: %w", err)
	case !status.Stopped():
		return fmt.Errorf("the subject has failed, or was killed after %v", hangTimeout)
	}
	return unix.PtraceGetRegs(t.tid, &t.regs)
}

// pc returns the address of the next instruction.
func (t *tracee) pc() uintptr { return uintptr(t.regs.Rip) }

// result returns what the last step returned, if that was one of the given system calls.
// The kernel leaves a call's number in Orig_rax, and -1 after any other instruction.
func (t *tracee) result(calls ...uint64) (result int64, called bool) {
	for _, call := range calls {
		if t.regs.Orig_rax == call {
			return int64(t.regs.Rax), true
		}
	}
	return 0, false
}

// received returns the number of bytes that the last step read, or a negated errno.
func (t *tracee) received() int64 {
	n, _ := t.result(unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_READ, unix.SYS_READV)
	return n
}

// sent returns the number of bytes that the last step wrote, or a negated errno.
func (t *tracee) sent() int64 {
	n, _ := t.result(unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_WRITE, unix.SYS_WRITEV)
	return n
}

// foundNothing reports whether the last step looked for input in vain.
func (t *tracee) foundNothing() bool {
	events, polled := t.result(unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT)
	return polled && events == 0 || t.received() == -int64(unix.EAGAIN)
}

// aboutToSleep reports whether the next step is a futex call, which may not return until
// the process has had a message.
func (t *tracee) aboutToSleep() bool {
	if t.regs.Rax != unix.SYS_FUTEX && t.regs.Orig_rax != unix.SYS_FUTEX {
		return false
	}
	interrupted := t.regs.Orig_rax == unix.SYS_FUTEX && int64(t.regs.Rax) < 0 // so the kernel restarts it
	var code [2]byte
	_, err := unix.PtracePeekText(t.tid, t.pc(), code[:])
	return interrupted || err == nil && code == [2]byte{0x0f, 0x05} // SYSCALL
}
