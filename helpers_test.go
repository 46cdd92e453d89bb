package fabric_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fabric/fabric"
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
	f, err := fabric.Open(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

// A side is one end of a connection, with a queue for its operations and events.
type side struct {
	*fabric.Conn
	fabric *fabric.Fabric
	queue  *fabric.Queue
}

// connect returns the two ends of a connection between two new Fabrics.
func connect(t testing.TB, cfg fabric.Config) (client, server side) {
	t.Helper()
	ctx := testContext(t)
	client, server = side{fabric: open(t, cfg)}, side{fabric: open(t, cfg)}
	client.queue = must(client.fabric.NewQueue(fabric.QueueOptions{}))
	server.queue = must(server.fabric.NewQueue(fabric.QueueOptions{}))
	l := must(server.fabric.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{}))
	accepted := start(func() error {
		req, err := l.Next(ctx)
		if err == nil {
			server.Conn, err = req.Accept(ctx, fabric.AcceptOptions{Queue: server.queue})
		}
		return err
	})
	client.Conn = must(client.fabric.Dial(ctx, l.Addr().String(), fabric.DialOptions{Queue: client.queue}))
	check(t, <-accepted)
	check(t, l.Close())
	return client, server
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

// protocols runs a test with the protocol between Go peers, and with libfabric's.
func protocols(t *testing.T, test func(*testing.T, fabric.Config)) {
	t.Run("go", func(t *testing.T) { test(t, fabric.Config{}) })
	t.Run("plain", func(t *testing.T) { test(t, fabric.Config{Plain: true}) })
}
