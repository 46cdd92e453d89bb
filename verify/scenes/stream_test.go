package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// streams connects two nodes.
func (s *scene) streams(client, server *node) (near, far *fabric.Stream) {
	const streamPort = port + 1
	l := must(server.ListenStream(s.ctx, fmt.Sprint(server.scheme, ":", streamPort), fabric.ListenOptions{}))
	near = must(client.DialStream(s.ctx, fmt.Sprint(server.scheme, server.Host, ":", streamPort), fabric.DialOptions{})).(*fabric.Stream)
	far = must(l.Accept()).(*fabric.Stream)
	check(l.Close())
	return near, far
}

// after returns the date that is d of virtual time away.
func (s *scene) after(d time.Duration) time.Time {
	ctx, cancel := s.WithTimeout(s.ctx, d)
	defer cancel()
	date, _ := ctx.Deadline()
	return date
}

// A flow is one direction of a stream, and what its two ends saw.
type flow struct {
	scene    *scene
	random   *rand.Rand
	data     []byte
	written  int
	finished bool // the writer has ended its output
	read     []byte
	readErr  error
	writeErr error
	closeErr error
	timeouts int
}

func (f *flow) size() int { return 1 + f.random.IntN(1<<f.random.IntN(19)) }

func (f *flow) deadline() time.Time {
	if f.random.IntN(2) == 0 {
		return time.Time{}
	}
	return f.scene.after(time.Duration(f.random.IntN(1<<f.random.IntN(12))) * time.Microsecond)
}

// expired returns nil for a timeout, so that the caller tries again, and any other error as it
// is.
func (f *flow) expired(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		f.timeouts++
		return nil
	}
	return err
}

func (f *flow) write(to net.Conn, finish func() error) {
	for f.written < len(f.data) && f.writeErr == nil {
		_ = to.SetWriteDeadline(f.deadline()) // the write fails as well
		buf := bytes.Clone(f.data[f.written:min(f.written+f.size(), len(f.data))])
		n, err := to.Write(buf)
		clear(buf)
		f.written, f.writeErr = f.written+n, f.expired(err)
	}
	f.finished = true
	f.closeErr = finish()
}

func (f *flow) drain(from net.Conn) {
	buf := make([]byte, 1<<18)
	for f.readErr == nil {
		if f.random.IntN(8) == 0 {
			f.scene.sleep(time.Duration(f.random.IntN(5000)) * time.Microsecond)
		}
		_ = from.SetReadDeadline(f.deadline()) // the read fails as well
		n, err := from.Read(buf[:f.size()])
		f.read, f.readErr = append(f.read, buf[:n]...), f.expired(err)
		if errors.Is(err, io.EOF) && !f.finished {
			f.scene.Fatal("the end came before the writer had closed")
		}
	}
}

// verify returns whether f came to its end. It must, unless the link or the reader has gone.
func (f *flow) verify(mayFail bool) (whole bool) {
	whole = errors.Is(f.readErr, io.EOF)
	s := f.scene
	switch {
	case !bytes.HasPrefix(f.data, f.read):
		s.Fatalf("the %d bytes read are not the first that were written", len(f.read))
	case whole && len(f.read) != f.written:
		s.Fatalf("the end came after %d bytes of %d", len(f.read), f.written)
	case errors.Is(f.writeErr, io.EOF):
		s.Fatalf("a write failed with %v, which matches io.EOF", f.writeErr)
	case !mayFail && (!whole || f.writeErr != nil || f.closeErr != nil):
		s.Fatalf("with no fault, reading ended with %v, writing with %v and closing with %v", f.readErr, f.writeErr, f.closeErr)
	}
	return whole
}

// Whatever happens, a reader gets a prefix of what was written, and io.EOF only after all of it.
// If it gets less, some call tells the writer.
func TestStreamProperty(t *testing.T) {
	var whole, broken, timeouts int
	stage(t, 120, func(s *scene) {
		random := rand.New(rand.NewPCG(s.seed, 0))
		cfg, nic := fabric.Config{PeerTimeout: time.Second, Loops: 1}, sim.NICConfig{}
		cfg.Window = []int{0, 1 << 10, 40 << 10, 300 << 10}[random.IntN(4)]
		switch random.IntN(4) {
		case 0:
			cfg.Plain = true
		case 1:
			nic.Kind = sim.RoCE
		}
		client, server := s.nodeWith("client", cfg, nic, ""), s.nodeWith("server", cfg, nic, "")
		near, far := s.streams(client, server)
		if verbs := near.Info().Transport == "verbs"; verbs != (nic.Kind == sim.RoCE) {
			s.Fatalf("the transport is %s", near.Info().Transport)
		}
		newFlow := func() *flow {
			f := &flow{scene: s, random: random, data: make([]byte, random.IntN(600_000>>random.IntN(4)))}
			_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32())}).Read(f.data)
			return f
		}
		up, down := newFlow(), newFlow()

		// The client closes either its output, or everything while the server may still write.
		finish, abrupt := near.CloseWrite, random.IntN(3) == 0
		if abrupt {
			finish = near.Close
		}
		tasks := []*sim.Task{
			client.Host.Go("write", func() { up.write(near, finish) }),
			client.Host.Go("read", func() { down.drain(near) }),
			server.Host.Go("write", func() { down.write(far, far.CloseWrite) }),
			server.Host.Go("read", func() { up.drain(far) }),
		}
		var clientErr error
		faults := []func(){
			func() { s.Reset(client.Host, server.Host) },
			func() { s.Partition(client.Host, server.Host) },
			func() { client.die((*sim.Host).Crash) },
			func() { client.die((*sim.Host).PowerOff) },
			func() { clientErr = client.Close() },
			client.Abort,
		}
		fault, abort := random.IntN(2*len(faults)), len(faults)-1
		s.sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
		if fault < len(faults) {
			faults[fault]()
		}
		for _, task := range tasks {
			check(task.Wait(s.ctx))
		}
		told := errors.Join(up.writeErr, up.closeErr)
		if cfg.Plain && abrupt {
			up.closeErr = nil // such a peer may hang up in the middle of its own message, and that confirms nothing
		}
		down.verify(abrupt || fault < len(faults))
		if up.verify(fault < len(faults)) {
			whole++
		} else {
			broken++
		}
		if !client.down && fault != abort {
			clientErr = errors.Join(clientErr, client.Close())
			if len(up.read) < up.written && errors.Join(told, clientErr) == nil {
				s.Fatalf("%d bytes of %d have arrived, and no call has failed", len(up.read), up.written)
			}
		}
		server.Abort()
		timeouts += up.timeouts + down.timeouts
	})
	if !t.Failed() && min(whole, broken, timeouts) < 10 {
		t.Errorf("too few cases: %d whole, %d broken, %d timeouts", whole, broken, timeouts)
	}
}
