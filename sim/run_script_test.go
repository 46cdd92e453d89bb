package sim_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	peerTimeout = 10 * time.Second // the default
	// moment covers a few round trips, and the stalls among them.
	moment = 50 * time.Millisecond
)

// A duet is a client that is connected to an echo server, under sim.Run.
type duet struct {
	*testing.T
	*sim.World
	ctx            context.Context
	client, server *sim.Host
	conn           *fabric.Conn
}

// echoes requires that an echo ends with want, and within a moment of a range of time.
func (d duet) echoes(want error, least, most time.Duration) {
	d.Helper()
	start := time.Now()
	wantErr(d, "an echo", echoOn(d.ctx, d.conn, []byte("hello")), want)
	wantBetween(d, "an echo", time.Since(start), least, most+moment)
}

func (d *duet) redial() { d.conn = must(echo{}.dial(d.ctx, d.client.Fabric())) }

func TestGoroutinesUnderScriptedFaults(t *testing.T) {
	scripts := map[string]func(duet){
		"partition": func(d duet) {
			heal := d.Partition(d.client, d.server)
			d.echoes(fabric.ErrUnreachable, time.Second, peerTimeout)
			heal()
		},
		"delay": func(d duet) {
			heal := d.Delay(d.client, d.server, time.Second)
			d.echoes(nil, time.Second, time.Second)
			heal()
			time.Sleep(time.Second) // packets keep their order
			d.echoes(nil, 0, 0)
		},
		"reset": func(d duet) {
			d.Reset(d.client, d.server)
			d.echoes(nil, 0, 0)
			if n := d.conn.Info().Resumptions; n != 1 {
				d.Errorf("the connection was resumed %d times", n)
			}
		},
		"reject": func(d duet) {
			heal := d.server.RejectConnects()
			_, err := d.client.Fabric().Dial(d.ctx, "server:7471", fabric.DialOptions{})
			wantErr(d, "a dial", err, fabric.ErrRefused)
			d.echoes(nil, 0, 0)
			heal()
		},
		"pause": func(d duet) {
			time.AfterFunc(3*time.Second, d.server.Pause())
			d.echoes(nil, 3*time.Second, 3*time.Second)
		},
		"crash": func(d duet) {
			restart := d.server.Crash()
			d.echoes(fabric.ErrReset, 0, 0)
			restart()
		},
		"power loss": func(d duet) {
			restart := d.server.PowerOff()
			d.echoes(fabric.ErrUnreachable, time.Second, peerTimeout)
			restart()
		},
		"crash of the caller": func(d duet) {
			restart := make(chan func(), 1)
			time.AfterFunc(time.Second, func() { restart <- d.client.Crash() })
			_, err := d.conn.Recv(d.ctx, nil)
			wantErr(d, "a receive", err, fabric.ErrClosed)
			(<-restart)()
		},
	}
	for name, script := range scripts {
		for transport, nic := range map[string]sim.NICKind{"tcp": sim.NoNIC, "verbs": sim.RoCE} {
			if nic != sim.NoNIC && name == "reset" {
				continue // a queue pair has no reset
			}
			t.Run(name+" "+transport, func(t *testing.T) {
				replays(t, sim.Config{Seeds: 2}, func(ctx context.Context, w *sim.World) {
					d := duet{T: t, World: w, ctx: ctx, client: w.AddHost("client", onNIC(nic)), server: w.Start("server", onNIC(nic), echo{}.serve)}
					d.redial()
					d.echoes(nil, 0, 0)
					script(d)
					d.redial()
					d.echoes(nil, 0, 0)
				})
			})
		}
	}
}

func TestGoroutinesOfARestartedHost(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 4}, func(ctx context.Context, w *sim.World) {
		var disk []string
		host := w.Start("a", sim.HostConfig{}, func(ctx context.Context, f *fabric.Fabric) error {
			must(f.Listen(ctx, ":1", fabric.ListenOptions{}))
			if disk = append(disk, "up"); len(disk) > 1 {
				return nil
			}
			<-ctx.Done()
			time.Sleep(time.Minute)
			_, err := f.Listen(context.Background(), ":2", fabric.ListenOptions{})
			wantErr(t, "a call after the crash", err, fabric.ErrClosed)
			disk = append(disk, "down")
			return errors.New("nobody hears this")
		})
		time.Sleep(time.Second)
		host.Crash()()
		check(host.Wait(ctx))
		if !slices.Equal(disk, []string{"up", "down", "up"}) {
			t.Errorf("the lives were %v", disk)
		}
	})
}

// shareUnderALock has goroutines take turns on a connection by a mutex.
func shareUnderALock(ctx context.Context, w *sim.World) {
	w.Start("server", sim.HostConfig{}, echo{}.serve)
	conn := must(echo{}.dial(ctx, w.AddHost("client", sim.HostConfig{}).Fabric()))
	var mu sync.Mutex
	var group sync.WaitGroup
	for i := range 3 {
		group.Go(func() {
			time.Sleep(time.Duration(i)) // so that they do not race for it
			mu.Lock()
			defer mu.Unlock()
			check(echoOn(ctx, conn, noise(1+i)))
		})
	}
	group.Wait()
}

func TestGoroutinesUseTheTestsContext(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 2}, func(_ context.Context, w *sim.World) {
		check(echoOn(t.Context(), connected(t.Context(), w), noise(10)))
	})
}

func TestGoroutinesShareTheWorldsClock(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 2}, func(ctx context.Context, w *sim.World) {
		time.Sleep(time.Minute)
		check(w.Sleep(ctx, time.Minute))
		if date := time.Now().UTC().Format(time.DateTime); date != "2000-01-01 00:02:00" || w.Now() != 2*time.Minute {
			t.Errorf("it is %s, and the world is %v old", date, w.Now())
		}
	})
}

func TestGoroutinesAfterCalm(t *testing.T) {
	sim.Run(t, sim.Config{Chaos: true, Seeds: 12}, func(ctx context.Context, w *sim.World) {
		w.Start("server", sim.HostConfig{}, echo{}.serve)
		f := w.AddHost("client", sim.HostConfig{}).Fabric()
		for range 10 {
			_ = echo{}.converse(ctx, f, noise(100)) // any end will do
		}
		w.Calm()
		before := w.Stats().Faults
		time.Sleep(5 * time.Second) // for what was delayed
		check(echo{}.converse(ctx, f, noise(100)))
		for fault, n := range w.Stats().Faults {
			if n != before[fault] {
				t.Errorf("%s struck after the calm", fault)
			}
		}
	})
}
