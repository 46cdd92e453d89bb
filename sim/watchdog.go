package sim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/fabric/fabric/sim/internal/sched"
)

const (
	// By default, goroutines may compute for so long between two calls.
	busyPatience = time.Minute
	// They may be blocked for so long, since somebody outside the bubble may yet free them.
	blockedPatience = 2 * time.Second
	// The watchdog counts looks, not seconds, so that a stopped process is not stuck.
	lookEvery = 100 * time.Millisecond
)

const (
	lockAdvice = `Time cannot pass while a goroutine waits for a mutex, and its holder may be waiting for its turn
in a call of package fabric. Release the mutex before the call, or set Config.Ungated.`
	otherAdvice = `Time passes only when every goroutine waits for another one in the run, or for a timer. Look for
an endless loop, a Fabric that was opened without Config.Host, real I/O, or a channel or context
that was made outside sim.Run. Config.Ungated allows the last two.`
)

// watch waits for a run to end, from outside its bubble. If the run stands still in
// real time, watch leaves it behind, and says who holds it up. A patience of zero
// means the defaults.
func watch(bubble *sched.Bubble, patience time.Duration, ended <-chan error) error {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	var still, blocked time.Duration
	for beats := uint64(0); ; {
		select {
		case err := <-ended:
			return err
		case <-ticker.C:
		}
		if now := bubble.Beats(); now != beats {
			beats, still, blocked = now, 0, 0
			continue
		}
		why, advice := bubble.Standstill(), otherAdvice
		still, blocked = still+lookEvery, blocked+lookEvery
		if !why.Blocked {
			blocked = 0
		} else if why.Locked {
			advice = lockAdvice
		}
		if why.Culprits != "" && (blocked >= cmp.Or(patience, blockedPatience) || still >= cmp.Or(patience, busyPatience)) {
			return fmt.Errorf("%w: nothing has moved for %v of real time%s\n%s", ErrHang, still, why.Culprits, advice)
		}
	}
}
