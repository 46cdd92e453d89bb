package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/verify/tlstest"
)

const (
	playCommand      = "play"
	ours, theirs     = "rpc", "grpc"
	inClear, withTLS = "clear", "tls"
)

// A caller makes one call, and returns the length of its reply.
type caller func(ctx context.Context, request []byte) (int, error)

// An entrant's serve prints its address, and answers every call with reply. A nil config means no TLS.
type entrant struct {
	serve func(ctx context.Context, config *tls.Config, reply []byte) error
	dial  func(config *tls.Config, addr string) (caller, error)
}

var entrants = map[string]entrant{ours: {serveRPC, dialRPC}, theirs: {serveGRPC, dialGRPC}}

// play takes "ENTRANT SECURITY SIZE", and for a client also "ADDRESS CALLERS TIME".
func play(ctx context.Context, args []string) error {
	if len(args) != 3 && len(args) != 6 || entrants[args[0]].serve == nil {
		return errors.New("the command runs its own players")
	}
	var clientTLS, serverTLS *tls.Config
	if args[1] == withTLS {
		authority := tlstest.NewAuthority("rpcspeed")
		clientTLS = &tls.Config{RootCAs: authority.Pool()}
		serverTLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue("127.0.0.1")}}
	}
	size, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	if len(args) == 3 {
		return entrants[args[0]].serve(ctx, serverTLS, []byte(strings.Repeat("r", size)))
	}
	call, errDial := entrants[args[0]].dial(clientTLS, args[3])
	callers, errCallers := strconv.Atoi(args[4])
	length, errLength := time.ParseDuration(args[5])
	if err := errors.Join(errDial, errCallers, errLength); err != nil {
		return err
	}
	if _, err := measure(ctx, call, callers, size, length/3); err != nil { // this connects, and warms both sides up
		return err
	}
	rate, err := measure(ctx, call, callers, size, length)
	fmt.Println(rate)
	return err
}

// measure returns the calls a second.
func measure(ctx context.Context, call caller, callers, size int, length time.Duration) (float64, error) {
	var group sync.WaitGroup
	var calls atomic.Int64
	request, errs, start := bytes.Repeat([]byte("q"), small), make([]error, callers), time.Now()
	for i := range callers {
		group.Go(func() {
			for again := true; again; again = errs[i] == nil && time.Since(start) < length {
				var n int
				if n, errs[i] = call(ctx, request); errs[i] == nil && n != size {
					errs[i] = fmt.Errorf("a reply of %d bytes, not %d", n, size)
				}
				calls.Add(1)
			}
		})
	}
	group.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds(), cmp.Or(errs...)
}
