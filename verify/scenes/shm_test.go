package scenes

import (
	"context"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A session in shared memory cannot be resumed, so it must not depend on the last bytes of its handshake.
func TestAResetAnywhereInTheHandshakeForSharedMemoryGoesUnseen(t *testing.T) {
	resetEachByte(t, false, 450)
}

func TestAResetAfterTheUDPHandshakeForSharedMemoryGoesUnseen(t *testing.T) {
	resetEachByte(t, true, 100)
}

func resetEachByte(t *testing.T, udp bool, handshakeBytes int) {
	for _, towards := range []string{"listener", "dialer"} {
		for n := 0; n < handshakeBytes; n += 3 {
			w := sim.New(sim.Config{Seed: uint64(n)})
			near, far := w.AddHost("near", sim.HostConfig{Machine: "one"}), w.AddHost("far", sim.HostConfig{Machine: "one"})
			err := w.Run(func(ctx context.Context) {
				if towards == "listener" {
					w.ResetAfter(near, far, n)
				} else {
					w.ResetAfter(far, near, n)
				}
				if err := greetInSharedMemory(ctx, near, far, udp); err != nil {
					w.Fail(err)
				}
			})
			if err != nil {
				t.Fatalf("a reset after %d bytes to the %s: %v", n, towards, err)
			}
		}
	}
}

// greetInSharedMemory sends as soon as it has dialled, to the first connection that is accepted.
func greetInSharedMemory(ctx context.Context, near, far *sim.Host, udp bool) error {
	l, err := far.Fabric().Listen(ctx, ":7471", fabric.ListenOptions{UDP: udp})
	if err != nil {
		return err
	}
	var served error
	serving := far.Go("serve", func() {
		var conn *fabric.Conn
		request, err := l.Next(ctx)
		if err == nil {
			conn, err = request.Accept(ctx, fabric.AcceptOptions{})
		}
		if err == nil {
			_, err = conn.Recv(ctx, nil)
		}
		served = err
	})
	conn, err := near.Fabric().Dial(ctx, "far:7471", fabric.DialOptions{UDP: udp})
	if err != nil {
		return err
	}
	if info := conn.Info(); info.Transport != "shm" {
		return fmt.Errorf("it is on %s: %w", info.Transport, info.Fallback)
	}
	if _, err := conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered}); err != nil {
		return err
	}
	if err := serving.Wait(ctx); err != nil {
		return err
	}
	return served
}
