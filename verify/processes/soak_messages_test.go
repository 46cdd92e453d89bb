//go:build linux

package processes

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

const (
	meanPause  = 500 * time.Millisecond // between a flow's bursts
	maxBurst   = 3
	eagerLimit = 64 << 10
	maxBody    = 600 << 10 // three chunks
)

// A header starts each message of a soak. Flow and Number decide what the body must be.
type header struct {
	Flow    uint32
	Size    uint32 // of the body
	Number  uint64 // counts from 1
	Follows uint64 // the last number whose send has succeeded
	Begun   time.Duration
	Last    bool
}

var headerSize = binary.Size(header{})

// noise is the same in every process. Bodies are cut from it.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 2*maxBody)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
})

func (h header) body() []byte {
	start := rand.NewPCG(uint64(h.Flow), h.Number).Uint64() % maxBody
	return noise()[start:][:h.Size]
}

// A flow is the messages of one kind from one host to another.
type flow struct {
	kind     string
	from, to netip.Addr
}

func (f flow) String() string { return fmt.Sprintf("%s from %v to %v", f.kind, f.from, f.to) }

func (f flow) id() uint32 { return crc32.ChecksumIEEE([]byte(f.String())) }

// shortSize draws the size of a body whose message goes before its receive is posted.
func shortSize() int {
	if rand.N(4) == 0 {
		return 16<<10 - headerSize
	}
	return rand.N(200)
}

func longSize() int { return eagerLimit + rand.N(maxBody-eagerLimit) }

func mixedSize() int {
	if rand.N(16) == 0 {
		return longSize()
	}
	return shortSize()
}

// pace calls step in bursts until the host is finishing, and then for a last time.
func (h *soakHost) pace(step func(last bool) error) error {
	for !h.finishing.Load() {
		time.Sleep(rand.N(2 * meanPause))
		for range 1 + rand.N(maxBurst) {
			if err := step(false); err != nil {
				return err
			}
		}
	}
	return step(true)
}

// hurry calls op with a deadline within limit, and reports whether that has ended it.
func (h *soakHost) hurry(limit time.Duration, op func(context.Context) error) (cancelled bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), rand.N(limit))
	defer cancel()
	err = op(ctx)
	cancelled = errors.Is(err, fabric.ErrTimeout) && ctx.Err() != nil
	if cancelled {
		h.cancels.Add(1)
	}
	return cancelled, err
}

// A sender says how the messages of a flow are sent.
type sender struct {
	size     func() int
	send     func(context.Context, []byte) error
	deadline time.Duration // if set, each send but the last has a deadline within it
}

func (h *soakHost) startSending(kind string, to netip.Addr, s sender) {
	f := flow{kind, h.ip, to}
	next := header{Flow: f.id(), Number: 1}
	var msg []byte
	send := func(ctx context.Context) error { return s.send(ctx, msg) }
	step := func(last bool) (err error) {
		next.Size, next.Begun, next.Last = uint32(s.size()), monotonic(), last
		msg = append(must(binary.Append(msg[:0], binary.LittleEndian, next)), next.body()...)
		cancelled := false
		if s.deadline > 0 && !last {
			cancelled, err = h.hurry(s.deadline, send)
		} else {
			err = send(context.Background())
		}
		clear(msg) // a replay must not come from here
		switch {
		case err == nil:
			next.Follows = next.Number
		case !cancelled:
			return err
		case errors.Is(err, fabric.ErrNotExecuted):
			return nil // the number is used again, so this message would arrive as a repeat
		}
		next.Number++
		return nil
	}
	h.spawn("sending "+f.String(), func() error { return h.pace(step) })
}

// A receiver checks the messages of a flow.
type receiver struct {
	host   *soakHost
	flow   flow
	latest header
}

func (h *soakHost) newReceiver(kind string, from netip.Addr) *receiver {
	r := &receiver{host: h, flow: flow{kind, from, h.ip}}
	h.note(r.flow.String(), flowReport{})
	return r
}

func (r *receiver) check(msg []byte) error {
	var got header
	if _, err := binary.Decode(msg, binary.LittleEndian, &got); err != nil {
		return fmt.Errorf("a message of %d bytes after %+v: %w", len(msg), r.latest, err)
	}
	switch {
	case got.Flow != r.flow.id():
		return fmt.Errorf("%+v belongs to another flow", got)
	case got.Number <= r.latest.Number || r.latest.Last:
		return fmt.Errorf("%+v is repeated or out of order, after %+v", got, r.latest)
	case got.Follows > r.latest.Number:
		return fmt.Errorf("a message is missing between %+v and %+v", r.latest, got)
	case got.Size > maxBody || !bytes.Equal(msg[headerSize:], got.body()):
		return fmt.Errorf("the %d bytes of %+v are corrupt", len(msg), got)
	}
	r.latest = got
	r.host.note(r.flow.String(), flowReport{got.Begun, got.Last})
	return nil
}

func (h *soakHost) startReceiving(kind string, from netip.Addr, recv func(context.Context, []byte) (int, error)) {
	r := h.newReceiver(kind, from)
	buf := make([]byte, headerSize+maxBody)
	h.spawn("receiving "+r.flow.String(), func() error {
		for !r.latest.Last {
			n, err := recv(context.Background(), buf)
			if err == nil {
				err = r.check(buf[:n])
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// The tags of a connection's flows.
const (
	deliveredTag = iota
	hurriedSendTag
	hurriedRecvTag
)

func (h *soakHost) useConn(conn *fabric.Conn) {
	peer := conn.RemoteAddr().AddrPort().Addr()
	sendTagged := func(tag uint64, flags fabric.Flags) func(context.Context, []byte) error {
		return func(ctx context.Context, msg []byte) error {
			_, err := conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged | flags, Tag: tag, Buf: msg})
			return err
		}
	}
	both := func(kind string, s sender, recv func(context.Context, []byte) (int, error)) {
		h.startSending(kind, peer, s)
		h.startReceiving(kind, peer, recv)
	}

	both("messages", sender{size: mixedSize, send: conn.Send}, conn.Recv)
	both("delivered messages", sender{size: mixedSize, send: sendTagged(deliveredTag, fabric.Delivered)},
		func(ctx context.Context, buf []byte) (int, error) { return conn.RecvTagged(ctx, deliveredTag, buf) })

	// A receive must outlast its sender's cancels, and a message its receive's deadline.
	oftenLong := func() int { return max(mixedSize(), mixedSize()) }
	both("hurried sends", sender{size: oftenLong, send: sendTagged(hurriedSendTag, 0), deadline: 100 * time.Millisecond},
		func(ctx context.Context, buf []byte) (int, error) { return conn.RecvTagged(ctx, hurriedSendTag, buf) })
	both("hurried receives", sender{size: shortSize, send: sendTagged(hurriedRecvTag, 0)},
		func(_ context.Context, buf []byte) (n int, err error) {
			for again := true; again; {
				again, err = h.hurry(meanPause, func(ctx context.Context) (err error) {
					n, err = conn.RecvTagged(ctx, hurriedRecvTag, buf)
					return err
				})
			}
			return n, err
		})

	h.useMemory(conn)
}

func (h *soakHost) useStream(stream net.Conn) {
	peer := stream.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	h.startSending("stream", peer, sender{size: mixedSize, send: func(_ context.Context, msg []byte) error {
		_, err := stream.Write(msg)
		return err
	}})
	h.startReceiving("stream", peer, func(_ context.Context, buf []byte) (int, error) {
		if _, err := io.ReadFull(stream, buf[:headerSize]); err != nil {
			return 0, err
		}
		var got header
		must(binary.Decode(buf, binary.LittleEndian, &got))
		n, err := io.ReadFull(stream, buf[headerSize:][:min(got.Size, maxBody)])
		return headerSize + n, err
	})
}

// useEndpoint sends to each peer by its address, and receives from anyone.
func (h *soakHost) useEndpoint() {
	receivers := map[fabric.Addr]*receiver{}
	for _, peer := range h.peers {
		addr := at(peer, endpointPort)
		receivers[addr] = h.newReceiver("endpoint", peer)
		h.startSending("endpoint", peer, sender{size: mixedSize, send: func(ctx context.Context, msg []byte) error { return h.endpoint.Send(ctx, addr, msg) }})
	}
	buf := make([]byte, headerSize+maxBody)
	h.spawn("receiving on the endpoint", func() error {
		for len(receivers) > 0 {
			got, err := h.endpoint.Do(context.Background(), fabric.Op{Kind: fabric.Recv, Buf: buf})
			from := got.Addr
			r := receivers[from]
			switch {
			case err != nil:
				return err
			case r == nil:
				return fmt.Errorf("a message from %v, which has none to send", from)
			case got.Flags&fabric.Gap != 0:
				return fmt.Errorf("a gap in the messages from %v: %w", from, fabric.ErrLost)
			}
			if err := r.check(buf[:got.N]); err != nil {
				return err
			}
			if r.latest.Last {
				delete(receivers, from)
			}
		}
		return nil
	})
}
