package conformance

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantSame(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("%s: got %d bytes, want %d, and they part at %d", what, len(got), len(want), at)
}

// wantNot requires an error that matches none of kinds.
func wantNot(t testing.TB, err error, kinds ...error) {
	t.Helper()
	if err == nil {
		t.Fatal("got no error")
	}
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			t.Fatalf("got %v, which must not match %q", err, kind)
		}
	}
}

// wantOneOf requires err to match one of kinds. A nil among them allows success.
func wantOneOf(t testing.TB, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return
		}
	}
	t.Fatalf("got %v, want one of %v", err, kinds)
}

// wantNamed requires an error of the given kind, whose message has name in it.
func wantNamed(t testing.TB, err, kind error, name string) {
	t.Helper()
	wantErr(t, err, kind)
	if !strings.Contains(err.Error(), name) {
		t.Fatalf("%q does not name %q", err, name)
	}
}

func details(t testing.TB, err error) *fabric.Error {
	t.Helper()
	e, ok := errors.AsType[*fabric.Error](err)
	if !ok {
		t.Fatalf("got %v, want a *fabric.Error", err)
	}
	return e
}

// errOf drops the value of a call that should fail.
func errOf[T any](_ T, err error) error { return err }
