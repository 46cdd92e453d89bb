package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

func TestMaxCallsIsSharedInTurn(t *testing.T) {
	play(t, func(s *scene) {
		const limit, flood = 3, 30
		var running, most atomic.Int32
		count := func(ctx context.Context, r *rpc.Request, next rpc.Handler) ([]byte, error) {
			most.Store(max(most.Load(), running.Add(1)))
			defer running.Add(-1)
			return next(ctx, r)
		}
		s.serve(rpc.Server{MaxCalls: limit, Interceptors: []rpc.ServerInterceptor{count}})
		var results []<-chan error
		for range flood {
			results = append(results, s.goCall("nap", "1s"))
		}
		time.Sleep(time.Second / 2)
		other := rpc.NewClient(s.caller.Fabric(), addr, rpc.ClientOptions{})
		defer other.Close()
		start := time.Now()
		must(other.Call(s.ctx, "echo", nil))
		if waited := time.Since(start); waited > time.Second {
			s.Fatalf("a second client has waited for %v", waited)
		}
		for _, result := range results {
			s.ok(<-result)
		}
		if most.Load() != limit {
			s.Fatalf("up to %d handlers ran at once", most.Load())
		}
	})
}

func TestHandlersThatNeverReturnLeaveOthersAPlace(t *testing.T) {
	play(t, func(s *scene) {
		const limit = 18
		s.serve(rpc.Server{MaxCalls: limit})
		for range limit {
			s.goCall("nap", "1h")
		}
		time.Sleep(time.Second)
		other := rpc.NewClient(s.caller.Fabric(), addr, rpc.ClientOptions{})
		defer other.Close()
		must(other.Call(s.ctx, "echo", nil))
	})
}

func TestACallThatEndsWhileItWaitsIsNotRun(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(rpc.Server{MaxCalls: 1, Methods: map[string]rpc.Handler{"never": func(context.Context, *rpc.Request) ([]byte, error) {
			s.Error("it has run")
			return nil, nil
		}}})
		first := s.goCall("nap", "3s")
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		_, err := s.client.Call(ctx, "never", nil)
		s.fails(err, rpc.DeadlineExceeded, mayHaveRun)
		s.ok(<-first)
		s.ok(s.call("echo", ""))
	})
}

func TestMaxMemoryLeavesOthersTheirShare(t *testing.T) {
	play(t, func(s *scene) {
		const budget = 1 << 20
		s.serve(rpc.Server{MaxMemory: budget})
		s.fails(s.call("echo", strings.Repeat(" ", budget/2)), rpc.TooLarge, notExecuted)

		padding := strings.Repeat(" ", budget/5)
		hogs := []<-chan error{s.goCall("nap", "5s"+padding), s.goCall("nap", "5s"+padding)}
		time.Sleep(time.Second)
		start := time.Now()
		s.fails(s.call("echo", padding), rpc.Busy, notExecuted)
		if tried := time.Since(start); tried < time.Second || tried > 2*time.Second {
			s.Fatalf("it has tried for %v", tried)
		}
		other := rpc.NewClient(s.caller.Fabric(), addr, rpc.ClientOptions{})
		defer other.Close()
		must(other.Call(s.ctx, "echo", []byte(padding)))

		time.Sleep(4*time.Second - time.Since(start) - time.Second/4)
		s.ok(s.call("echo", padding)) // it is refused at first, and repeated
		s.ok(errors.Join(<-hogs[0], <-hogs[1]))
	})
}

func TestADrainFinishesItsCalls(t *testing.T) {
	play(t, func(s *scene) {
		stop := s.serve(rpc.Server{})
		idle := rpc.NewClient(s.caller.Fabric(), addr, rpc.ClientOptions{})
		defer idle.Close()
		must(idle.Call(s.ctx, "echo", nil))
		slow := s.goCall("nap", "3s")
		time.Sleep(time.Second)
		stopped := s.spawn(stop)
		time.Sleep(time.Second / 2)
		quick := s.goCall("echo", "") // the old server refuses it, and there is no new one yet
		time.Sleep(time.Second / 2)
		s.serve(rpc.Server{})
		s.ok(errors.Join(<-quick, <-slow, <-stopped))
		must(idle.Call(s.ctx, "echo", nil))
		time.Sleep(time.Second)
		if conns := s.caller.Fabric().Conns(); len(conns) != 2 {
			s.Fatalf("two clients have these connections: %+v", conns)
		}
	})
}

// The request is on its way while the server ends its idle connection.
func TestACallThatCrossesTheFarewellIsRepeated(t *testing.T) {
	play(t, func(s *scene) {
		stop := s.serve(rpc.Server{})
		s.ok(s.call("echo", ""))
		heal := s.Delay(s.caller, s.server, 200*time.Millisecond)
		crossing := s.goCall("echo", "")
		time.Sleep(100 * time.Millisecond)
		s.ok(stop())
		heal()
		s.serve(rpc.Server{})
		s.ok(<-crossing)
	})
}

func TestADrainHasItsTimeout(t *testing.T) {
	play(t, func(s *scene) {
		stop := s.serve(rpc.Server{DrainTimeout: time.Second})
		stuck := s.goCall("nap", "1h")
		time.Sleep(time.Second)
		start := time.Now()
		if err := stop(); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 2*time.Second {
			s.Fatalf("after %v: %v", time.Since(start), err)
		}
		s.fails(<-stuck, rpc.Unavailable, mayHaveRun)
	})
}

// Unlike a drain, that says nothing of the calls that have no reply.
func TestClosingTheServersFabricRepeatsNothing(t *testing.T) {
	play(t, func(s *scene) {
		stop := s.serve(rpc.Server{})
		running := s.goCall("nap", "1h")
		time.Sleep(time.Second)
		s.ok(s.server.Fabric().Close())
		s.fails(<-running, rpc.Unavailable, mayHaveRun)
		s.ok(stop())
	})
}

func TestAClientWaitsOnlyForAServerThatItHasReached(t *testing.T) {
	play(t, func(s *scene) {
		fails := func(least, most time.Duration) {
			s.Helper()
			start := time.Now()
			results := []<-chan error{s.goCall("echo", ""), s.goCall("echo", ""), s.goCall("echo", "")}
			for _, result := range results {
				s.fails(<-result, rpc.Unavailable, notExecuted)
			}
			if took := time.Since(start); took < least || took > most {
				s.Fatalf("that took %v", took)
			}
		}
		fails(0, time.Second)
		stop := s.serve(rpc.Server{})
		s.ok(s.call("echo", ""))
		s.ok(stop())
		fails(10*time.Second, 11*time.Second)
	})
}

func TestStrangersAreToldApart(t *testing.T) {
	play(t, func(s *scene) {
		f := s.server.Fabric()
		listener := must(f.Listen(s.ctx, ":7471", fabric.ListenOptions{}))
		go func() { _, _ = must(listener.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{}) }()
		if err := s.call("echo", ""); err == nil || !strings.Contains(err.Error(), "not a server of fabric-rpc 1") {
			s.Fatalf("a call of another service: %v", err)
		}
		listener.Close()

		s.serve(rpc.Server{})
		_, err := s.caller.Fabric().Dial(s.ctx, addr, fabric.DialOptions{Data: []byte("fabric-rpc 2")})
		if rejection, _ := errors.AsType[*fabric.Error](err); !errors.Is(err, fabric.ErrRejected) || !strings.Contains(string(rejection.Data), "fabric-rpc 1") {
			s.Fatalf("a client of another version: %v", err)
		}
	})
}

func TestAClientThatBreaksTheProtocolHarmsOnlyItself(t *testing.T) {
	const napping = "\x00\x01\x00\x03nap\x001h"
	for name, messages := range map[string][]string{
		"empty": {""}, "no id": {"\x00\x00\x00\x00\x00"}, "unknown flag": {"\x08\x01\x00\x00\x00"}, "no key": {"\x02\x01\x00\x00\x00"},
		"one id twice": {napping, napping}, "too long": {napping + strings.Repeat(" ", 64<<10)},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				stop := s.serve(rpc.Server{})
				bystander := s.goCall("nap", "1s")
				conn := must(s.caller.Fabric().Dial(s.ctx, addr, fabric.DialOptions{Data: []byte("fabric-rpc 1")}))
				defer conn.Abort()
				for _, message := range messages {
					_ = conn.Send(s.ctx, []byte(message)) // it may be cut off before it hears
				}
				if _, err := conn.Recv(s.ctx, nil); !errors.Is(err, fabric.ErrReset) {
					s.Fatalf("the connection: %v", err)
				}
				s.ok(errors.Join(<-bystander, stop()))
				if !strings.Contains(s.log.String(), "cut off") {
					s.Fatalf("the log has %q", s.log.String())
				}
			})
		})
	}
}

func TestServeRefusesBadSettings(t *testing.T) {
	play(t, func(s *scene) {
		for i, server := range []rpc.Server{{MaxCalls: -1}, {Methods: map[string]rpc.Handler{"nil": nil}}} {
			f := s.server.Fabric()
			listener := must(f.Listen(s.ctx, fmt.Sprint(":", 7000+i), fabric.ListenOptions{}))
			if err := server.Serve(s.ctx, f, listener); !errors.Is(err, fabric.ErrInvalid) {
				s.Fatalf("%+v: %v", server, err)
			}
		}
	})
}
