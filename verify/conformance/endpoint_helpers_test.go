//go:build linux

package conformance

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

// A station is an endpoint with a Fabric of its own.
type station struct {
	*fabric.Endpoint
	t      testing.TB
	ctx    context.Context
	fabric *fabric.Fabric
	queue  *fabric.Queue // for operations
	events *fabric.Queue
}

func newStation(t testing.TB, cfg fabric.Config) station {
	t.Helper()
	return stationAt(t, cfg, over.anyPort(), fabric.EndpointOptions{})
}

func stationAt(t testing.TB, cfg fabric.Config, addr string, opts fabric.EndpointOptions) station {
	t.Helper()
	s := station{t: t, ctx: testContext(t), fabric: open(t, cfg)}
	s.queue, s.events = must(s.fabric.NewQueue(fabric.QueueOptions{})), must(s.fabric.NewQueue(fabric.QueueOptions{}))
	opts.Queue = s.events
	ep, err := s.fabric.Endpoint(s.ctx, addr, opts)
	check(t, err)
	s.Endpoint = ep
	return s
}

// post starts operations on s's endpoint.
func (s station) post(ops ...fabric.Op) {
	s.t.Helper()
	for i := range ops {
		if ops[i].Conn == nil {
			ops[i].Endpoint = s.Endpoint
		}
	}
	_, err := s.queue.Post(ops...)
	check(s.t, err)
}

func (s station) collect(q *fabric.Queue, n int) []fabric.Completion {
	s.t.Helper()
	done := make([]fabric.Completion, n)
	_, err := q.Wait(s.ctx, done, n)
	check(s.t, err)
	return done
}

// do runs an operation that must succeed.
func (s station) do(op fabric.Op) fabric.Completion {
	s.t.Helper()
	done, err := s.Do(s.ctx, op)
	check(s.t, err)
	if done.Conn != nil && done.Addr != s.Addr() {
		over.verify(s.t, done.Conn)
	}
	return done
}

// hear requires that the next message is text, from the given address.
func (s station) hear(from fabric.Addr, text string) *fabric.Conn {
	s.t.Helper()
	buf := make([]byte, 64)
	done := s.do(fabric.Op{Kind: fabric.Recv, Buf: buf})
	if string(buf[:done.N]) != text || done.Addr != from {
		s.t.Fatalf("received %q from %v, want %q from %v", buf[:done.N], done.Addr, text, from)
	}
	return done.Conn
}

// tell passes a message, and returns the receiver's connection to s.
func (s station) tell(to station, text string) *fabric.Conn {
	s.t.Helper()
	check(s.t, s.Send(s.ctx, to.Addr(), []byte(text)))
	return to.hear(s.Addr(), text)
}

// quietPort is any port of an address on which no other test takes ports, so that one
// which is given up can be bound again.
func quietPort() string {
	if over.transport != "verbs" {
		return "127.0.4.1:0"
	}
	return over.anyPort() // the virtual machine is ours alone
}

const partVariable = "FABRIC_TEST_PART"

// rerun returns the command that runs a test again in a child, to play a part there.
func rerun(test string, part ...string) cmdtest.Command {
	return cmdtest.Self("-test.run=" + cmdtest.RunPattern(test, "")).WithEnv(partVariable + "=" + strings.Join(part, " "))
}

// childPart returns what rerun was given, and nothing in the parent.
func childPart() []string { return strings.Fields(os.Getenv(partVariable)) }

// ranAlone runs t again in a child and reports true, or reports false in that child. It is
// for a test that counts for the whole process, where earlier tests' cleanups may still run.
func ranAlone(t *testing.T) bool {
	t.Helper()
	if len(childPart()) > 0 {
		return false
	}
	result := rerun(t.Name(), "alone").With("-test.v").Run(t.Context())
	if result.Err != nil || !strings.Contains(result.Stdout, "--- PASS: "+t.Name()+" (") {
		t.Error(result)
	}
	return true
}
