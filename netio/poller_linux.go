package netio

import (
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
)

// An epoll sleeps only in Go's own poller, because a thread that blocks in
// epoll_wait holds up the program's other connections.
//
// Go's poller watches gate, a second epoll that holds only the first. Disarming it
// spares the peer's kernel from waking a thread here while a caller is polling.
type epoll struct {
	fd     int
	events [maxEvents]unix.EpollEvent

	gate  pollable
	sleep func(fd uintptr) bool // kept, so that Sleep does not allocate
	slept bool

	bell    pollable // an eventfd that Yield rings and waits for
	yieldMu sync.Mutex
	ring    func(fd uintptr) bool
	rung    bool
}

// A pollable is a descriptor in Go's poller.
type pollable struct {
	fd   int
	file *os.File
	conn syscall.RawConn
}

func newPollable(fd int, err error) (pollable, core.Errno) {
	if err != nil {
		return pollable{}, errnoOf(err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return pollable{}, errnoOf(err)
	}
	p := pollable{fd: fd, file: os.NewFile(uintptr(fd), "fabric")}
	if p.conn, err = p.file.SyscallConn(); err == nil {
		err = p.file.SetReadDeadline(time.Time{}) // fails if Go's poller did not take it
	}
	return p, errnoOf(err)
}

func (*linux) NewPoller() (core.Poller, core.Errno) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, errnoOf(err)
	}
	p := &epoll{fd: fd}
	p.sleep, p.ring = p.awake, p.rang
	var errno core.Errno
	if p.gate, errno = newPollable(unix.EpollCreate1(unix.EPOLL_CLOEXEC)); errno == 0 {
		p.bell, errno = newPollable(unix.Eventfd(0, unix.EFD_CLOEXEC))
	}
	if errno == 0 {
		errno = control(p.gate.fd, unix.EPOLL_CTL_ADD, fd, 0, 0)
	}
	if errno != 0 {
		p.Close()
		return nil, errno
	}
	return p, 0
}

var epollBits = [...]struct {
	events core.Events
	bits   uint32
}{
	{core.Readable, unix.EPOLLIN},
	{core.Writable, unix.EPOLLOUT},
	{core.PeerClosed, unix.EPOLLRDHUP},
	{core.Broken, unix.EPOLLERR | unix.EPOLLHUP},
}

func control(epfd, op, fd int, events core.Events, token uint64) core.Errno {
	event := unix.EpollEvent{Fd: int32(token), Pad: int32(token >> 32)}
	for _, b := range epollBits {
		if events&b.events != 0 {
			event.Events |= b.bits
		}
	}
	return errnoOf(unix.EpollCtl(epfd, op, fd, &event))
}

func (p *epoll) Add(fd core.FD, events core.Events, token uint64) core.Errno {
	return control(p.fd, unix.EPOLL_CTL_ADD, int(fd), events, token)
}

func (p *epoll) Modify(fd core.FD, events core.Events, token uint64) core.Errno {
	return control(p.fd, unix.EPOLL_CTL_MOD, int(fd), events, token)
}

func (p *epoll) Remove(fd core.FD) core.Errno {
	return control(p.fd, unix.EPOLL_CTL_DEL, int(fd), 0, 0)
}

func peek(epfd int, events []unix.EpollEvent) (int, core.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epfd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return count(n, errno)
}

func (p *epoll) Poll(events []core.Event) (int, core.Errno) {
	n, errno := peek(p.fd, p.events[:min(len(events), maxEvents)])
	for i, raw := range p.events[:n] {
		events[i] = core.Event{Token: uint64(uint32(raw.Fd)) | uint64(uint32(raw.Pad))<<32}
		for _, b := range epollBits {
			if raw.Events&b.bits != 0 {
				events[i].Events |= b.events
			}
		}
	}
	return n, errno
}

// Arm modifies a watch that exists, which cannot fail.
func (p *epoll) Arm(on bool) {
	var events core.Events
	if on {
		events = core.Readable
	}
	control(p.gate.fd, unix.EPOLL_CTL_MOD, p.fd, events, 0)
}

// SetAlarm fails only once p is closed, when Sleep returns anyway.
func (p *epoll) SetAlarm(at core.Time) { _ = p.gate.file.SetReadDeadline(wallTime(at)) }

func (p *epoll) Sleep() {
	p.slept = false
	_ = p.gate.conn.Read(p.sleep) // the errors are the alarm and Close
}

// awake checks for events once before sleeping, since Go's poller is edge-triggered.
func (p *epoll) awake(fd uintptr) bool {
	if p.slept {
		return true
	}
	var event [1]unix.EpollEvent
	n, errno := peek(int(fd), event[:])
	p.slept = n == 0 && errno == 0
	return !p.slept
}

// Yield waits on an eventfd so that Go's poller runs, which runtime.Gosched does not cause.
// It calls Gosched as well, since that wakes a thread to run the timers of idle processors.
func (p *epoll) Yield() {
	p.yieldMu.Lock()
	p.rung = false
	_ = p.bell.conn.Read(p.ring) // it fails only once p is closed
	p.yieldMu.Unlock()
	runtime.Gosched()
}

// rang signals the eventfd that Yield waits on. Each write is a new edge, so it is never drained.
func (p *epoll) rang(fd uintptr) bool {
	if p.rung {
		return true
	}
	one := uint64(1)
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	p.rung = true
	return errno != 0
}

func (p *epoll) Close() {
	_ = p.gate.file.Close()
	_ = p.bell.file.Close()
	_ = unix.Close(p.fd)
}
