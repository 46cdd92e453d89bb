package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/tlstest"
)

// patience only keeps a broken test from hanging. No test depends on its value.
const patience = time.Minute

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// must returns a value that came with no error.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantErr requires err to match all of kinds.
func wantErr(t testing.TB, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got %v, want %q", err, kind)
		}
	}
}

func open(t testing.TB, cfg fabric.Config) *fabric.Fabric {
	t.Helper()
	f, err := fabric.Open(over.secure(cfg))
	check(t, err)
	t.Cleanup(f.Abort) // a test may end with messages on their way
	return f
}

// A side is one end of a connection, with a queue for its operations and events.
type side struct {
	*fabric.Conn
	fabric *fabric.Fabric
	queue  *fabric.Queue
}

// newSide returns a side on a new Fabric, not yet connected.
func newSide(t testing.TB, cfg fabric.Config) side {
	t.Helper()
	return sideOn(open(t, cfg))
}

// sideOn returns another side on f, not yet connected.
func sideOn(f *fabric.Fabric) side {
	return side{fabric: f, queue: must(f.NewQueue(fabric.QueueOptions{}))}
}

// connect returns the two ends of a connection between two new Fabrics.
func connect(t testing.TB, cfg fabric.Config) (client, server side) {
	t.Helper()
	return join(t, newSide(t, cfg), newSide(t, cfg))
}

// join connects two sides.
func join(t testing.TB, client, server side) (_, _ side) {
	t.Helper()
	return joinVia(t, client, server, func(addr string) string { return addr })
}

// A path is how the helpers connect.
type path struct {
	scheme, host string
	udp          bool // carries the handshake
	tls          bool
	transport    string
	// registered puts the buffers of a side's operations into regions.
	registered bool
}

// over is the path in use. Only the tests in the virtual machine, and those of TLS and of shared memory, change it.
var over = path{host: "127.0.0.1", transport: "tcp"}

var authority = tlstest.NewAuthority("conformance")

// secure gives cfg TLS, if p has that.
func (p path) secure(cfg fabric.Config) fabric.Config {
	if p.tls && cfg.TLS == nil {
		cfg.TLS = authority.Config("localhost", "127.0.0.1", "127.0.4.1", "::1")
	}
	return cfg
}

// hasPlain reports whether libfabric's tcp protocol can take p.
func (p path) hasPlain() bool { return p.transport == "tcp" && !p.tls }

func (p path) anyPort() string { return p.scheme + p.host + ":0" }

// rounds cuts the repeats of a test for the emulated processor that verbs run on.
func (p path) rounds(n int) int {
	if p.transport != "verbs" {
		return n
	}
	return max(n/8, 1)
}

// mismatch is an error if the data of a live connection does not take p.
func (p path) mismatch(c *fabric.Conn) error {
	if info := c.Info(); info.Err == nil && info.Transport != p.transport {
		return errors.Join(fmt.Errorf("the transport is %s, want %s", info.Transport, p.transport), info.Fallback)
	}
	if p.tls && c.Info().TLS == nil {
		return errors.New("the connection has no TLS")
	}
	return nil
}

func (p path) verify(t testing.TB, c *fabric.Conn) {
	t.Helper()
	check(t, p.mismatch(c))
}

// listen and dial take the path in use.
func listen(t testing.TB, f *fabric.Fabric, opts fabric.ListenOptions) *fabric.Listener {
	t.Helper()
	return listenAt(t, f, over.host+":0", opts)
}

func listenAt(t testing.TB, f *fabric.Fabric, addr string, opts fabric.ListenOptions) *fabric.Listener {
	t.Helper()
	opts.UDP = over.udp
	l, err := f.Listen(testContext(t), over.scheme+addr, opts)
	check(t, err)
	return l
}

func dial(ctx context.Context, f *fabric.Fabric, addr string, opts fabric.DialOptions) (*fabric.Conn, error) {
	opts.UDP = over.udp
	conn, err := f.Dial(ctx, over.scheme+addr, opts)
	if err != nil {
		return nil, err
	}
	return conn, over.mismatch(conn)
}

// joinVia connects two sides. Given the listener's address, route returns the one to dial.
func joinVia(t testing.TB, client, server side, route func(addr string) string) (_, _ side) {
	t.Helper()
	l := listen(t, server.fabric, fabric.ListenOptions{})
	accepted := acceptNext(t, l, fabric.AcceptOptions{Queue: server.queue})
	var err error
	client.Conn, err = dial(testContext(t), client.fabric, route(l.Addr().String()), fabric.DialOptions{Queue: client.queue})
	check(t, err)
	server.Conn = accepted()
	check(t, l.Close())
	over.verify(t, server.Conn)
	return client, server
}

// acceptNext accepts l's next request beside the test. Its result waits for that.
func acceptNext(t testing.TB, l *fabric.Listener, opts fabric.AcceptOptions) func() *fabric.Conn {
	ctx := testContext(t)
	var conn *fabric.Conn
	done := start(func() error {
		req, err := l.Next(ctx)
		if err == nil {
			conn, err = req.Accept(ctx, opts)
		}
		return err
	})
	return func() *fabric.Conn {
		t.Helper()
		check(t, <-done)
		return conn
	}
}

// eventually waits until a condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// start runs task beside the test.
func start(task func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- task() }()
	return done
}

// pattern returns n bytes that depend on seed.
func pattern(seed, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

// protocols runs a test with the protocol between Go peers, and with libfabric's on TCP.
// On verbs libfabric has another, with tests of its own.
func protocols(t *testing.T, test func(*testing.T, fabric.Config)) {
	t.Run("go", func(t *testing.T) { test(t, fabric.Config{}) })
	if over.hasPlain() {
		t.Run("plain", func(t *testing.T) { test(t, fabric.Config{Plain: true}) })
	}
}
