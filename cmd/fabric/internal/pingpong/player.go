package pingpong

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric"
)

const (
	tag = 1234
	fin = "fin\x00"

	// Message n of each direction is the alphabet, repeated, from letter n*stride on.
	alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	stride   = 7

	// slowestByte is how much longer a silent peer is waited for, for each byte of a message.
	// It allows for a link of 1 MB/s.
	slowestByte = time.Microsecond
)

// A player sends and receives the messages of one side.
type player struct {
	*Options
	path  path
	queue *fabric.Queue
	ops   [2]fabric.Op // a send, and then a receive
	done  [2]fabric.Completion

	letters        []byte // every message is a slice of these
	sent, received int    // verified messages, over all sizes
	progress       atomic.Uint64
}

func newPlayer(f *fabric.Fabric, path path, o *Options) (*player, error) {
	queue, err := f.NewQueue(fabric.QueueOptions{BusyPoll: true})
	if err != nil {
		return nil, err
	}
	longest := o.longest()
	p := &player{Options: o, path: path, queue: queue, letters: bytes.Repeat([]byte(alphabet), longest/len(alphabet)+2)}
	p.ops = [2]fabric.Op{path.send, path.recv}
	p.ops[0].Kind, p.ops[1].Kind = fabric.Send, fabric.Recv
	p.ops[1].Buf = bytes.Clone(p.letters[:longest]) // its pages are touched before the clock starts
	if o.Verbs {
		for _, memory := range [][]byte{p.letters, p.ops[1].Buf} {
			if _, err := f.Register(memory, fabric.RegionOptions{}); err != nil { // it closes with f
				return nil, err
			}
		}
	}
	if o.Tagged {
		for i := range p.ops {
			p.ops[i].Flags, p.ops[i].Tag = fabric.Tagged, tag
		}
	}
	return p, nil
}

// rally is the timed loop. Each send shares its post with the next receive.
func (p *player) rally(ctx context.Context, size int) error {
	p.ops[0].Buf = p.letters[:size]
	if p.Iterations == 0 {
		return nil
	}
	pairs := p.Iterations
	if !p.client() {
		pairs--
		if err := p.turn(ctx, p.ops[1:], size); err != nil {
			return err
		}
	}
	for range pairs {
		if err := p.turn(ctx, p.ops[:], size); err != nil {
			return err
		}
	}
	if !p.client() {
		return p.turn(ctx, p.ops[:1], size)
	}
	return nil
}

// turn runs some of p.ops. With -c it also fills each message that it sends, and checks each
// that it receives.
func (p *player) turn(ctx context.Context, ops []fabric.Op, size int) error {
	if !p.Verify {
		return p.run(ctx, ops, size)
	}
	if ops[0].Kind == fabric.Send {
		ops[0].Buf = p.message(p.sent, size)
		p.sent++
	}
	if err := p.run(ctx, ops, size); err != nil {
		return err
	}
	if last := &ops[len(ops)-1]; last.Kind == fabric.Recv {
		if !bytes.Equal(last.Buf[:size], p.message(p.received, size)) {
			return fmt.Errorf("message %d, of %d bytes, has the wrong content; %s", p.received, size, sameFlags)
		}
		p.received++
	}
	return nil
}

func (p *player) message(n, size int) []byte {
	return p.letters[n%len(alphabet)*stride%len(alphabet):][:size]
}

func (p *player) run(ctx context.Context, ops []fabric.Op, size int) error {
	// One at a time, so that the receive is posted while the message is on its way.
	for i := range ops {
		if _, err := p.queue.Post(ops[i : i+1]...); err != nil {
			return err
		}
	}
	// A send that fails must be seen at once, since its answer will never come.
	for left := len(ops); left > 0; {
		n, err := p.queue.Wait(ctx, p.done[:], 1)
		if err != nil {
			return err
		}
		for i := range n {
			switch c := &p.done[i]; {
			case c.Err != nil && !errors.Is(c.Err, fabric.ErrTruncated):
				return c.Err
			case c.Kind == fabric.Recv && c.Len != size:
				return fmt.Errorf("the peer sent %d bytes, not %d; %s", c.Len, size, sameFlags)
			}
		}
		left -= n
	}
	p.progress.Add(1)
	return nil
}

// finish exchanges the last message, and ends the path.
func (p *player) finish(ctx context.Context) error {
	p.ops[0].Buf = []byte(fin)
	if p.Endpoint != Dgram {
		p.ops[0].Flags |= fabric.Delivered
	}
	return p.watched(ctx, len(fin), func(ctx context.Context) error {
		if err := p.run(ctx, p.ops[:], len(fin)); err != nil {
			return err
		}
		// This gets our acknowledgment out. It may fail, if the peer already has it and is gone.
		_ = p.path.shutdown(ctx)
		return nil
	})
}

// watched runs work, and ends it if messages stop. The library notices a dead
// peer, but not a lost datagram, or a live peer that counts differently. A timer
// beside the loop costs the loop nothing.
func (p *player) watched(ctx context.Context, size int, work func(context.Context) error) error {
	patience := p.PeerTimeout + time.Duration(size)*slowestByte
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		const looks = 8 // in each span of patience
		ticker := time.NewTicker(patience / looks)
		defer ticker.Stop()
		for seen, idle := p.progress.Load(), 0; idle < looks; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			idle++
			if now := p.progress.Load(); now != seen {
				seen, idle = now, 0
			}
		}
		cancel(p.stalled(patience))
	}()
	err := work(ctx)
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

func (p *player) stalled(patience time.Duration) error {
	cause := ""
	switch p.Endpoint {
	case Dgram:
		cause = "a datagram was lost, or "
	case RDM:
		cause = "the peer is gone or uses ofi_rxm (libfabric 1.17 needs -p net), or "
	}
	return fmt.Errorf("no message for %v: %sthe flags differ; %s", patience.Round(time.Millisecond), cause, sameFlags)
}
