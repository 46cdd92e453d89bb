package portable

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

func TestWinsockErrorsAreTranslated(t *testing.T) {
	for number, want := range map[syscall.Errno]core.Errno{
		10050: core.ENETDOWN, 10052: core.ENETRESET, 10064: core.EHOSTDOWN, 1231: core.ENETUNREACH, 64: core.ECONNRESET,
	} {
		err := &net.OpError{Op: "dial", Err: os.NewSyscallError("connectex", number)}
		if got := errnoOn("windows", err); got != want {
			t.Errorf("%d is %s, want %s", number, got.Name(), want.Name())
		}
		if got := errnoOn("linux", err); got != core.Errno(number) {
			t.Errorf("on Linux, %d has become %d", number, got)
		}
	}
}
