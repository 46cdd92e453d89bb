package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/verify/cmdtest"
)

func open(t *testing.T) *fabric.Fabric {
	t.Helper()
	f, err := fabric.Open(fabric.Config{})
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func dial(t *testing.T, f *fabric.Fabric, addr string) *fabric.Conn {
	t.Helper()
	conn, err := f.Dial(cmdtest.Context(t), addr, fabric.DialOptions{})
	must(t, err)
	return conn
}

func echoes(ctx context.Context, conn *fabric.Conn, sizes ...int) error {
	for _, n := range sizes {
		msg, back := make([]byte, n), make([]byte, n)
		rand.Read(msg)
		if err := conn.Send(ctx, msg); err != nil {
			return err
		}
		got, err := conn.Recv(ctx, back)
		if err != nil {
			return err
		}
		if !bytes.Equal(back[:got], msg) {
			return fmt.Errorf("the echo of %d bytes differs", n)
		}
	}
	return nil
}

func TestServeManyAtOnce(t *testing.T) {
	_, addr := cmdtest.Serve(t, command(t, ""))
	ctx, f := cmdtest.Context(t), open(t)
	checks := []*cmdtest.Process{cmdtest.Start(t, command(t, "check "+addr)), cmdtest.Start(t, command(t, "check tcp://"+addr))}
	conns := make([]*fabric.Conn, 200)
	for i := range conns {
		conns[i] = dial(t, f, addr)
	}
	var clients errgroup.Group
	for i, conn := range conns {
		clients.Go(func() error { return echoes(ctx, conn, 0, i, 1000*i, 1) })
	}
	must(t, clients.Wait())
	for _, check := range checks {
		want(t, check.Wait(), 0, "PASS")
	}
}

func TestServeSurvivesItsClients(t *testing.T) {
	server, addr := cmdtest.Serve(t, command(t, ""), "--max-size", "1m")
	ctx, f := cmdtest.Context(t), open(t)
	bystander := dial(t, f, addr)

	for _, greeting := range []string{"", "\x03", "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n"} {
		stranger, err := net.Dial("tcp", addr)
		must(t, err)
		defer stranger.Close()
		_, err = stranger.Write([]byte(greeting))
		must(t, err)
	}

	for request, reason := range map[string]string{
		"fabric/1 echo 1048577":                 "--max-size, 1MiB",
		"fabric/1 memory -1":                    "same release",
		"fabric/1 sink 99999999999999999999999": "same release",
		"fabric/2 echo 1":                       "same release",
		"fabric/1 coffee 1":                     "no such service",
	} {
		_, err := f.Dial(ctx, addr, fabric.DialOptions{Data: []byte(request)})
		if e, ok := errors.AsType[*fabric.Error](err); !ok || !bytes.Contains(e.Data, []byte(reason)) {
			t.Errorf("%s: got %#v; want a rejection with %q", request, err, reason)
		}
	}
	run(t, command(t, "bench --size 2m "+addr), exitFailure, "2MiB is more than the server's --max-size")
	if err := echoes(ctx, dial(t, f, addr), 1<<20+1); !errors.Is(err, fabric.ErrReset) {
		t.Errorf("a message over --max-size got %v; want a reset", err)
	}

	// This one never takes its echo.
	must(t, dial(t, f, addr).Send(ctx, make([]byte, 1<<20)))

	busyBench(t, addr).Stop(os.Kill)

	must(t, echoes(ctx, bystander, 1, 1<<20))
	must(t, echoes(ctx, dial(t, f, addr), 1))
	want(t, server.Stop(os.Interrupt), 0)
}

func TestServeBoundsItsClients(t *testing.T) {
	_, addr := cmdtest.Serve(t, command(t, ""), "--max-clients", "1")
	first := dial(t, open(t), addr)
	ctx := cmdtest.Context(t)
	whileBusy(t, func() error { return echoes(ctx, first, 1) }, func() {
		run(t, command(t, "check "+addr), exitFailure, "--max-clients, 1")
	})
}

// whileBusy repeats step, which must not fail, from before work until after it.
func whileBusy(t *testing.T, step func() error, work func()) {
	t.Helper()
	must(t, step())
	var done atomic.Bool
	defer done.Store(true)
	var busy errgroup.Group
	busy.Go(func() error {
		for !done.Load() {
			if err := step(); err != nil {
				return err
			}
		}
		return step()
	})
	work()
	done.Store(true)
	must(t, busy.Wait())
}

func TestServeDropsOnlyIdleClientsWhenFull(t *testing.T) {
	server, addr := cmdtest.Serve(t, command(t, ""), "--max-memory", "12m")
	ctx, f := cmdtest.Context(t), open(t)
	remote := service.Remote{Fabric: f, Addr: addr}
	// The reader comes first, so it would be the first to go if it passed for idle.
	must(t, remote.Use(ctx, service.Memory, 4<<20, func(reader *service.Client) error {
		idle, err := remote.Dial(ctx, []byte("fabric/1 sink 4194304"))
		must(t, err)
		whileBusy(t, func() error { return reader.Read(ctx, reader.Key, 0, make([]byte, 8)) }, func() {
			run(t, command(t, "bench --test latency --size 4m --duration 1ms "+addr), 0)
			run(t, command(t, "bench --test latency --size 8m "+addr), exitFailure, "busy clients fill its --max-memory, 12MiB")
			run(t, command(t, "bench --test latency --size 11m "+addr), exitFailure, "11MiB is more than the server's --max-memory")
		})
		if _, err := idle.Recv(ctx, nil); !errors.Is(err, fabric.ErrReset) {
			t.Errorf("the idle client got %v; want a reset", err)
		}
		return nil
	}))
	cmdtest.Await(t, server, "dropped: it was idle")
}

func TestServeOnABusyPort(t *testing.T) {
	_, addr := cmdtest.Serve(t, command(t, ""))
	run(t, command(t, "serve "+addr), exitFailure, addr, "in use")
}

func TestServeEndsUnderAClient(t *testing.T) {
	server, addr := cmdtest.Serve(t, command(t, ""))
	bench := busyBench(t, addr)
	if r := server.Stop(syscall.SIGTERM); r.Code != 0 || r.Stderr != "" {
		t.Errorf("want a quiet exit 0 from %v", r)
	}
	want(t, bench.Wait(), exitFailure, addr)
}
