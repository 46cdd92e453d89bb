//go:build !fabric_portable

package scenes

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// The descriptor is a real one, and the simulated network decides when it is readable.
func TestAQueuesDescriptorIsReadableWhileItHasCompletions(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.connect(client, server)
		raw := must(far.queue.SyscallConn())
		want := func(when string, readable bool) {
			s.sleep(moment)
			check(raw.Control(func(fd uintptr) {
				fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
				n, err := unix.Poll(fds, 0)
				for err == unix.EINTR {
					n, err = unix.Poll(fds, 0)
				}
				check(err)
				if n > 0 != readable {
					s.Errorf("%s, readable is %v", when, n > 0)
				}
			}))
		}
		check(far.post(fabric.Op{Kind: fabric.Recv}))
		check(far.post(fabric.Op{Kind: fabric.Recv}))
		want("with only receives posted", false)
		check(near.Send(s.ctx, nil))
		want("after a message", true)
		check(far.next().Err)
		want("once that is collected", false)
		near.Abort()
		want("after an abort", true)
		wantErr(s, "the second receive", far.next().Err, fabric.ErrReset)
		want("with the final event left", true)
		wantErr(s, "the final event", far.next().Err, fabric.ErrReset)
		want("once that is collected too", false)
	})
}
