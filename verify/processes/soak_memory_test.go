//go:build linux

package processes

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/fabric/fabric"
)

const (
	areaStart = 8 // after the word
	areaSize  = maxBody
)

// useMemory starts the flows that use the peer's target. Nobody else does, so each result is known.
func (h *soakHost) useMemory(conn *fabric.Conn) {
	ctx, peer := context.Background(), conn.RemoteAddr().AddrPort().Addr()
	var key fabric.Key
	check(key.UnmarshalBinary(conn.Info().Data))
	start := func(kind string, step func(last bool) error) {
		name := flow{kind, h.ip, peer}.String()
		h.note(name, flowReport{})
		h.spawn(name, func() error {
			return h.pace(func(last bool) error {
				begun := monotonic()
				if err := step(last); err != nil {
					return err
				}
				h.note(name, flowReport{begun, last})
				return nil
			})
		})
	}

	var added uint64
	start("fetch-adds", func(bool) error {
		old, err := conn.FetchAdd(ctx, key, 0, 1)
		if err == nil && old != added {
			return fmt.Errorf("the word is %d after %d additions", old, added)
		}
		added++
		h.issue(peer, accesses{Adds: 1})
		return err
	})

	area := &remoteArea{conn: conn, key: key, want: make([]byte, areaSize), buf: make([]byte, areaSize)}
	start("reads and writes", func(last bool) error {
		size := 1 + min(mixedSize(), areaSize-1)
		offset := rand.N(areaSize - size + 1)
		switch choice := rand.N(5); {
		case last:
			return area.read(ctx, 0, areaSize)
		case choice < 2:
			return area.read(ctx, offset, size)
		case choice < 4:
			h.issue(peer, accesses{Writes: 1})
			return area.write(ctx, offset, size)
		}
		cancelled, err := h.hurry(20*time.Millisecond, func(ctx context.Context) error { return area.read(ctx, offset, size) })
		if cancelled {
			return nil
		}
		return err
	})
}

// A remoteArea is memory of the peer's, with a copy of what it must hold.
type remoteArea struct {
	conn      *fabric.Conn
	key       fabric.Key
	want, buf []byte
}

func (a *remoteArea) write(ctx context.Context, offset, size int) error {
	buf := a.buf[:size]
	copy(buf, noise()[rand.N(maxBody):])
	copy(a.want[offset:], buf)
	defer clear(buf) // a replay must not come from here
	return a.conn.Write(ctx, a.key, uint64(areaStart+offset), buf)
}

func (a *remoteArea) read(ctx context.Context, offset, size int) error {
	buf := a.buf[:size]
	defer clear(buf)
	err := a.conn.Read(ctx, a.key, uint64(areaStart+offset), buf)
	if err == nil && !bytes.Equal(buf, a.want[offset:][:size]) {
		return fmt.Errorf("the %d bytes at %d are not what was written", size, offset)
	}
	return err
}
