package sim_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// moves are the calls of a random script. Each returns its result in words.
var moves = []func(r *rig, fd core.FD) string{
	func(r *rig, fd core.FD) string {
		n, errno := r.Write(fd, [][]byte{{1}})
		return fmt.Sprint("write ", n, " ", errno.Name())
	},
	func(r *rig, fd core.FD) string {
		n, errno := r.Read(fd, [][]byte{{0}})
		return fmt.Sprint("read ", n, " ", errno.Name())
	},
	func(r *rig, fd core.FD) string { return "shutdown " + r.CloseWrite(fd).Name() },
	func(r *rig, fd core.FD) string { return "SO_ERROR " + r.SocketError(fd).Name() },
	func(r *rig, fd core.FD) string {
		_, errno := r.PeerAddr(fd)
		return "getpeername " + errno.Name()
	},
	func(r *rig, fd core.FD) string { r.close(fd); return "close" },
	func(r *rig, fd core.FD) string { r.linger(fd); r.close(fd); return "abort" },
}

// wander makes random calls on the ends of a connection. After each it passes on a
// function that describes the call's result and both ends' events as they are now.
func wander(r *rig, seed uint64, after func(step int, describe func() string)) {
	const steps = 12
	odds := []int{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 5, 6}
	random := rand.New(rand.NewPCG(seed, 0))
	var ends [2]core.FD
	ends[0], ends[1] = r.pair()
	for _, fd := range ends {
		r.want("setsockopt", r.SetOption(fd, core.NoDelay, 1), 0)
	}
	for step := range steps {
		side, move := random.IntN(len(ends)), moves[odds[random.IntN(len(odds))]]
		result := "nothing"
		if r.open[ends[side]] {
			result = move(r, ends[side])
		}
		after(step, func() string {
			text := fmt.Sprintf("end %d: %s", side, result)
			for _, fd := range ends {
				if r.open[fd] {
					text += fmt.Sprintf("; %04b", r.events(fd))
				}
			}
			return text
		})
	}
}

func TestParityOfRandomCalls(t *testing.T) {
	for seed := range uint64(1000) {
		var model []string
		w := sim.New(sim.Config{Seed: seed})
		h := w.AddHost("host", sim.HostConfig{})
		run(t, w, func(context.Context) {
			r := newModelRig(t, h)
			defer r.finish()
			wander(r, seed, func(_ int, describe func() string) {
				r.settle(10 * time.Millisecond)
				model = append(model, describe())
			})
		})
		r := newLinuxRig(t)
		wander(r, seed, func(step int, describe func() string) {
			for deadline := time.Now().Add(rigPatience); describe() != model[step]; r.settle(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("seed %d: Linux has %q at the end of the model's %q", seed, describe(), model[:step+1])
				}
			}
		})
		r.finish()
	}
}
