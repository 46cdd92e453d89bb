package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fabric/fabric"
)

const (
	echoSize = 64

	// Bandwidth is that of so many writes, or reads, in flight.
	transferSize = 256 << 10
	transfers    = 4

	// proofSize is many packets, so that a path that drops full ones shows.
	proofSize = 64 << 10

	// A measurement ends at the first of its time and its count.
	measureFor   = 20 * time.Millisecond
	maxEchoes    = 500
	maxTransfers = 128

	// maxDials is how many ranks each one dials at a time.
	maxDials = 32
)

// Figures describe a link that works, as the rank that has dialled it sees it.
type Figures struct {
	Transport   string  `json:"transport,omitempty"`
	Fallback    string  `json:"fallback,omitempty"`
	Latency     float64 `json:"latency_us,omitempty"`
	Out         float64 `json:"mb_per_sec_out,omitempty"`
	Back        float64 `json:"mb_per_sec_back,omitempty"`
	Resumptions int     `json:"resumptions,omitempty"`
}

func plain(err error) string { return strings.TrimPrefix(err.Error(), "fabric: ") }

// answerProbe lends the dialer memory, and echoes its messages until it goes.
func (r *Rank) answerProbe(ctx context.Context, request *fabric.Request) {
	region, err := r.Fabric.Register(make([]byte, transfers*transferSize), fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite})
	if err != nil {
		why := plain(err)
		_ = request.Reject([]byte(why[:min(len(why), fabric.MaxPrivateData)])) // the dialer may have gone
		return
	}
	defer region.Close()
	key, _ := region.Key().MarshalBinary() // it never fails
	conn, err := request.Accept(ctx, fabric.AcceptOptions{Data: key})
	if err != nil {
		return
	}
	defer conn.Abort()
	buf := make([]byte, echoSize)
	for {
		n, err := conn.Recv(ctx, buf)
		if err != nil || conn.Send(ctx, buf[:n]) != nil {
			return
		}
	}
}

// A probe is a connection to another rank's answerProbe.
type probe struct {
	conn *fabric.Conn
	key  fabric.Key
}

// withProbe dials a rank, proves that bytes cross the link unharmed, and then runs work.
func (r *Rank) withProbe(ctx context.Context, rank int, work func(context.Context, probe) error) error {
	if rank < 0 || rank >= len(r.Roster.Addrs) {
		return fmt.Errorf("there is no rank %d", rank)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*r.PeerTimeout) // for a link that carries heartbeats and little else
	defer cancel()
	conn, err := r.Fabric.Dial(ctx, r.Roster.Addrs[rank], fabric.DialOptions{Data: []byte(forProbe)})
	if err != nil {
		return err
	}
	defer conn.Close()
	p := probe{conn: conn}
	if err := p.key.UnmarshalBinary(conn.Info().Data); err != nil {
		return err
	}
	if err := p.prove(ctx, rand.NewChaCha8([32]byte{byte(rank), byte(r.Roster.Rank)})); err != nil {
		return err
	}
	return work(ctx, p)
}

func (p probe) prove(ctx context.Context, random *rand.ChaCha8) error {
	sent, got := make([]byte, proofSize), make([]byte, proofSize)
	_, _ = random.Read(sent) // it never fails
	if err := p.echo(ctx, sent[:echoSize], got[:echoSize]); err != nil {
		return err
	}
	if err := p.conn.Write(ctx, p.key, 0, sent); err != nil {
		return err
	}
	if err := p.conn.Read(ctx, p.key, 0, got); err != nil {
		return err
	}
	if !bytes.Equal(got, sent) {
		return errors.New("memory that was written came back corrupted")
	}
	return nil
}

func (p probe) echo(ctx context.Context, sent, got []byte) error {
	if err := p.conn.Send(ctx, sent); err != nil {
		return err
	}
	n, err := p.conn.Recv(ctx, got)
	if err == nil && !bytes.Equal(got[:n], sent) {
		err = errors.New("a message came back corrupted")
	}
	return err
}

// reachAll proves the links from this rank to all others, and returns why those that fail do so.
func (r *Rank) reachAll(ctx context.Context) map[int]string {
	var (
		dials    errgroup.Group
		mu       sync.Mutex
		failures = map[int]string{}
	)
	dials.SetLimit(maxDials)
	size := len(r.Roster.Addrs)
	for ahead := 1; ahead < size; ahead++ { // so that the ranks do not all dial the same one
		rank := (r.Roster.Rank + ahead) % size
		dials.Go(func() error {
			if err := r.withProbe(ctx, rank, func(context.Context, probe) error { return nil }); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[rank] = plain(err)
			}
			return nil
		})
	}
	_ = dials.Wait() // none returns an error
	return failures
}

func (r *Rank) measure(ctx context.Context, rank int) (f Figures, _ error) {
	memory := bytes.Repeat([]byte{1}, transfers*transferSize)
	region, err := r.Fabric.Register(memory, fabric.RegionOptions{}) // so that a NIC moves it without a copy
	if err != nil {
		return f, err
	}
	defer region.Close()
	err = r.withProbe(ctx, rank, func(ctx context.Context, p probe) (err error) {
		if f.Latency, err = p.latency(ctx); err != nil {
			return err
		}
		if f.Out, err = p.bandwidth(ctx, r.Fabric, fabric.Write, memory); err != nil {
			return err
		}
		f.Back, err = p.bandwidth(ctx, r.Fabric, fabric.Read, memory)
		info := p.conn.Info()
		f.Transport, f.Fallback, f.Resumptions = info.Transport, r.Fallback(info), info.Resumptions
		return err
	})
	return f, err
}

// latency returns half of the median round trip, in microseconds.
func (p probe) latency(ctx context.Context) (float64, error) {
	sent, got := make([]byte, echoSize), make([]byte, echoSize)
	var trips []time.Duration
	for start := time.Now(); len(trips) == 0 || len(trips) < maxEchoes && time.Since(start) < measureFor; {
		sent[0]++
		before := time.Now()
		if err := p.echo(ctx, sent, got); err != nil {
			return 0, err
		}
		trips = append(trips, time.Since(before))
	}
	slices.Sort(trips)
	return trips[len(trips)/2].Seconds() * 1e6 / 2, nil
}

// bandwidth returns the MB/s of writes or reads.
func (p probe) bandwidth(ctx context.Context, f *fabric.Fabric, kind fabric.Kind, memory []byte) (float64, error) {
	queue, err := f.NewQueue(fabric.QueueOptions{Depth: transfers})
	if err != nil {
		return 0, err
	}
	defer queue.Close()
	start, posted, done := time.Now(), 0, make([]fabric.Completion, 1)
	post := func(offset uint64) error {
		posted++
		_, err := queue.Post(fabric.Op{Kind: kind, ID: offset, Conn: p.conn, Key: p.key, Offset: offset, Buf: memory[offset:][:transferSize]})
		return err
	}
	for slot := range uint64(transfers) {
		if err := post(slot * transferSize); err != nil {
			return 0, err
		}
	}
	for ended := 0; ended != posted; ended++ { // posted grows meanwhile
		if _, err = queue.Wait(ctx, done, 1); err == nil {
			err = done[0].Err
		}
		if err == nil && posted < maxTransfers && time.Since(start) < measureFor {
			err = post(done[0].ID)
		}
		if err != nil {
			return 0, err
		}
	}
	return float64(posted) * transferSize / 1e6 / max(time.Since(start), time.Microsecond).Seconds(), nil
}
