package scenes

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const port = 7471

func addrOf(h *sim.Host) netip.AddrPort { return netip.AddrPortFrom(h.IPv4(), port) }

// must returns a value, or panics, which fails the run.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// A judge is the part of testing.TB that the checks use.
type judge interface {
	Helper()
	Fatalf(format string, args ...any)
}

func wantErr(t judge, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantLoss requires an error of a kind that also says that something may not have arrived.
func wantLoss(t judge, what string, got, kind error) {
	t.Helper()
	wantErr(t, what, got, kind)
	wantErr(t, what, got, fabric.ErrLost)
}

func wantBetween(t judge, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s took %v, want %v to %v", what, got, least, most)
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data) // it never fails
	return data
}

// readAll returns what s reads, and the error that ends it.
func readAll(ctx context.Context, s *sim.Socket) (data []byte, _ error) {
	buf := make([]byte, 4096)
	for {
		n, err := s.Read(ctx, buf)
		data = append(data, buf[:n]...)
		if err != nil {
			return data, err
		}
	}
}

// run runs main in w, and fails the test if the run fails.
func run(t testing.TB, w *sim.World, main func(context.Context)) {
	t.Helper()
	if err := w.Run(main); err != nil {
		t.Fatal(err)
	}
}
