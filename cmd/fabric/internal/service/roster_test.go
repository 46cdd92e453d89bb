package service

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// admit adds a client that leaves when it is dropped. A busy one keeps doing something.
func admit(t *testing.T, r *roster, n int, busy bool) (*client, error) {
	c, err := r.join(t.Context())
	if err != nil {
		return nil, err
	}
	if err := r.reserve(c.ctx, c, n); err != nil {
		r.leave(c)
		return nil, err
	}
	go func() {
		defer r.leave(c)
		for {
			select {
			case <-time.After(keepAliveEvery):
				if busy {
					c.touch()
				}
			case <-c.ctx.Done():
				return
			}
		}
	}()
	return c, nil
}

func mustAdmit(t *testing.T, r *roster, n int, busy bool) *client {
	t.Helper()
	c, err := admit(t, r, n, busy)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func dropped(c *client) bool { return errors.Is(context.Cause(c.ctx), errDropped) }

func TestIdleClientsMakeRoomAndBusyOnesStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoster(10, 12*mib, 10*mib)
		busy, small, large := mustAdmit(t, r, 4*mib, true), mustAdmit(t, r, mib, false), mustAdmit(t, r, 4*mib, false)
		start := time.Now()
		mustAdmit(t, r, 4*mib, true)
		if waited := time.Since(start); dropped(busy) || dropped(small) || !dropped(large) || waited != idleAfter {
			t.Errorf("after %v, dropped: busy %v, small %v, large %v", waited, dropped(busy), dropped(small), dropped(large))
		}

		start = time.Now()
		_, err := admit(t, r, 4*mib, true)
		if err == nil || !strings.Contains(err.Error(), "--max-memory, 12MiB") || time.Since(start) > keepAliveEvery+lookAgain {
			t.Errorf("among busy clients, a further one got %v after %v", err, time.Since(start))
		}
		if dropped(busy) || dropped(small) {
			t.Error("a client was dropped for one that was refused")
		}
	})
}

func TestAnIdleClientGivesUpItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoster(2, 12*mib, 10*mib)
		busy, idle := mustAdmit(t, r, 0, true), mustAdmit(t, r, 0, false)
		time.Sleep(idleAfter)
		mustAdmit(t, r, 0, true)
		time.Sleep(idleAfter)
		if _, err := admit(t, r, 0, true); err == nil || dropped(busy) || !dropped(idle) {
			t.Errorf("a further client got %v; dropped: busy %v, idle %v", err, dropped(busy), dropped(idle))
		}
	})
}
