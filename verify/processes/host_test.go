//go:build linux

package processes

import (
	"context"
	"encoding/gob"
	"net"
	"os"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/workload"
)

// hostVariable makes the test's program play a host, with these descriptors.
const (
	hostVariable = "FABRIC_TEST_HOST"
	callsFD      = 3
	memoryFD     = 4
)

func TestMain(m *testing.M) {
	if os.Getenv(hostVariable) != "" {
		serve(newWire(os.NewFile(callsFD, "calls")), newCodec(mapMemory(os.NewFile(memoryFD, "memory"))))
		return
	}
	if os.Getenv(soakVariable) != "" {
		playSoakHost()
		return
	}
	must(0, os.Setenv("FABRIC_TRANSPORTS", "tcp")) // the faults are the network's, also between a host and itself
	m.Run()
}

// A message is a call, its answer, or the end of its context.
type message struct {
	ID     uint64
	Call   string // a field of workload.Library; with none it is only answered
	Values []value
	Filled []value // of an answer, the completions that the call has put into its argument

	Canceled bool // with no Call, that of an earlier message
	Timed    bool
	Timeout  time.Duration
}

var completionsType = reflect.TypeFor[[]fabric.Completion]()

// A wire carries messages between the test and a host.
type wire struct {
	net.Conn
	in  *gob.Decoder
	mu  sync.Mutex
	out *gob.Encoder
}

func newWire(socket *os.File) *wire {
	defer socket.Close()
	conn := must(net.FileConn(socket))
	return &wire{Conn: conn, in: gob.NewDecoder(conn), out: gob.NewEncoder(conn)}
}

func (w *wire) send(m message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.out.Encode(m) // the reader notices a wire that has ended
}

func (w *wire) receive() (m message, ok bool) {
	err := w.in.Decode(&m)
	return m, err == nil
}

// serve makes each call on a goroutine of its own, until the test hangs up.
func serve(w *wire, c *codec) {
	var cancels sync.Map // by ID
	for m, ok := w.receive(); ok; m, ok = w.receive() {
		if m.Call == "" {
			if !m.Canceled {
				w.send(message{ID: m.ID})
			} else if cancel, ok := cancels.Load(m.ID); ok {
				cancel.(context.CancelFunc)()
			}
			continue
		}
		ctx, cancel := contextOf(m)
		cancels.Store(m.ID, cancel)
		go func() {
			w.send(answer(ctx, c, m))
			cancels.Delete(m.ID)
			cancel()
		}()
	}
}

// contextOf returns the context for a call in a host's process. It never ends before the
// caller's own does.
func contextOf(m message) (ctx context.Context, cancel context.CancelFunc) {
	if m.Timed {
		ctx, cancel = context.WithTimeout(context.Background(), m.Timeout)
	} else {
		ctx, cancel = context.WithCancel(context.Background())
	}
	if m.Canceled {
		cancel()
	}
	return ctx, cancel
}

func answer(ctx context.Context, c *codec, m message) message {
	f := reflect.ValueOf(&workload.Local).Elem().FieldByName(m.Call)
	args, call := make([]reflect.Value, len(m.Values)), f.Call
	for i, v := range m.Values {
		if args[i] = c.decode(v, f.Type().In(i)); args[i].Type() == contextType {
			args[i] = reflect.ValueOf(ctx)
		}
	}
	if f.Type().IsVariadic() {
		call = f.CallSlice
	}
	reply := message{ID: m.ID, Values: c.encodeAll(call(args))}
	for _, arg := range args {
		if arg.Type() == completionsType {
			reply.Filled = c.encode(arg).Parts
		}
	}
	return reply
}
