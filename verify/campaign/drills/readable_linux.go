package drills

import "golang.org/x/sys/unix"

// readable polls a descriptor of the real kernel's, as a queue's is also in the simulator.
var readable = func(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR {
			return n > 0
		}
	}
}
