//go:build linux

package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// childEnv makes the test binary a server, for what cannot be done to a part of a
// process. It holds a childConfig.
const childEnv = "FABRIC_TEST_CHILD"

const transportsVariable = "FABRIC_TRANSPORTS"

const childMemory = 4 << 20

type childConfig struct {
	Addr            string
	UDP, Plain, TLS bool
}

func TestMain(m *testing.M) {
	if encoded := os.Getenv(childEnv); encoded != "" {
		var cfg childConfig
		must(0, json.Unmarshal([]byte(encoded), &cfg))
		runChild(cfg)
		return
	}
	must(0, os.Setenv(transportsVariable, "tcp,verbs")) // only the tests of shared memory allow that
	m.Run()
}

// runChild serves until its input ends. It answers each line of that with its Stats.
func runChild(cfg childConfig) {
	f := must(fabric.Open(path{tls: cfg.TLS}.secure(fabric.Config{Plain: cfg.Plain, PeerTimeout: patience})))
	region := must(f.Register(make([]byte, childMemory), fabric.RegionOptions{Access: allAccess}))
	go serveEchoes(must(f.Listen(context.Background(), cfg.Addr, fabric.ListenOptions{UDP: cfg.UDP})), must(region.Key().MarshalBinary()))
	var hoard []int
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch input.Text() {
		case "exhaust":
			hoard = takeAllDescriptors()
		case "release":
			for _, fd := range hoard {
				must(0, unix.Close(fd))
			}
		}
		must(0, json.NewEncoder(os.Stdout).Encode(f.Stats()))
	}
}

func serveEchoes(l *fabric.Listener, greeting []byte) {
	ctx := context.Background()
	for {
		conn, err := must(l.Next(ctx)).Accept(ctx, fabric.AcceptOptions{Data: greeting})
		go func() {
			for buf := make([]byte, 100); err == nil; {
				var n int
				if n, err = conn.Recv(ctx, buf); err == nil {
					err = conn.Send(ctx, buf[:n])
				}
			}
		}()
	}
}

func takeAllDescriptors() (hoard []int) {
	must(0, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}))
	for {
		fd, err := unix.Dup(0)
		if errors.Is(err, unix.EMFILE) {
			return hoard
		}
		hoard = append(hoard, must(fd, err))
	}
}

// A child is a server in a process of its own. It echoes short messages, and gives
// each client the key to its memory.
type child struct {
	addr    string
	cmd     *exec.Cmd
	input   io.Writer
	answers *json.Decoder
}

func startChild(t testing.TB, addr string, cfg fabric.Config) *child {
	t.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), childEnv+"="+string(must(json.Marshal(childConfig{over.scheme + addr, over.udp, cfg.Plain, over.tls}))))
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a stopped child cannot see its input end
	c := &child{addr: addr, cmd: cmd, input: must(cmd.StdinPipe()), answers: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(t, cmd.Start())
	t.Cleanup(c.kill)
	c.ask(t, "stats") // it listens before it answers
	return c
}

func (c *child) ask(t testing.TB, command string) (stats fabric.Stats) {
	t.Helper()
	check(t, errOf(fmt.Fprintln(c.input, command)))
	check(t, c.answers.Decode(&stats))
	return stats
}

// join connects s to c, and returns the key to c's memory.
func (c *child) join(t testing.TB, s side) (_ side, key fabric.Key) {
	t.Helper()
	var err error
	s.Conn, err = dial(testContext(t), s.fabric, c.addr, fabric.DialOptions{Queue: s.queue, Timeout: patience})
	check(t, err)
	check(t, key.UnmarshalBinary(s.Info().Data))
	wantEcho(t, s.Conn)
	return s, key
}

func wantEcho(t testing.TB, conn *fabric.Conn) {
	t.Helper()
	check(t, conn.Send(testContext(t), []byte("echo")))
	side{Conn: conn}.wantMessage(t, []byte("echo"))
}

// stop returns once every thread of c has stopped.
func (c *child) stop(t testing.TB) {
	t.Helper()
	check(t, c.cmd.Process.Signal(syscall.SIGSTOP))
	eventually(t, "the child has stopped", func() bool {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(c.cmd.Process.Pid, &status, unix.WUNTRACED|unix.WNOHANG, nil)
		return pid > 0 && status.Stopped()
	})
}

// pause stops c for a while.
func (c *child) pause(t testing.TB, d time.Duration) {
	t.Helper()
	c.stop(t)
	time.Sleep(d)
	check(t, c.cmd.Process.Signal(syscall.SIGCONT))
}

// kill sends SIGKILL and ignores the exit status. It may be called twice.
func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
