package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/verify/cmdtest"
)

// terminal returns the side of a new one that a user sees, and the side for a program.
func terminal(t *testing.T) (screen, tty *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		cmdtest.Skip(t, err)
	}
	t.Cleanup(func() { screen.Close() })
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	return screen, tty
}

func TestSimShowsProgressUntilCtrlC(t *testing.T) {
	screen, tty := terminal(t)
	cmd := command(t, "sim --duration 1h").WithEnv("TERM=xterm").Cmd(cmdtest.Context(t))
	cmd.Stdout, cmd.Stderr = tty, tty
	must(t, cmd.Start())
	tty.Close()
	shown := bufio.NewReader(screen)
	_, err := shown.ReadString('%')
	must(t, err)
	must(t, cmd.Process.Signal(os.Interrupt))
	rest, _ := io.ReadAll(shown) // a terminal ends with an error
	err = cmd.Wait()
	for _, phrase := range []string{"0 failed", "\r\x1b[Kseeds ", "\nevents ", "\nfaults ", "\nmarks ", "fabric sim: interrupted"} {
		if !strings.Contains(string(rest), phrase) || cmd.ProcessState.ExitCode() != exitFailure {
			t.Fatalf("want %q and exit 1, and got %v after %q", phrase, err, rest)
		}
	}
}
