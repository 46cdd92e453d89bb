package scenes

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

var readAndWrite = fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite}

// A disk that stands still for many timeouts costs nothing but time, and that only to those who use it.
func TestStalledFileHoldsUpOnlyItsUsers(t *testing.T) {
	for _, kind := range []fabric.Kind{fabric.Read, fabric.Write} {
		t.Run(kind.String(), func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				const size = 6 << 20 // more than a connection buffers
				server := s.node("server", fabric.Config{Loops: 1})
				s.bystander(server)
				near, far := s.connect(s.node("client", fabric.Config{}), server)
				file, want, got := s.NewFile(sim.FileConfig{MaxLatency: time.Millisecond}), noise(size), make([]byte, size)
				op := fabric.Op{Kind: kind, Key: must(server.RegisterFile(file, size, readAndWrite)).Key(), Buf: want}
				if kind == fabric.Read {
					must(file.WriteAt(want, 0))
					op.Buf = got
				}
				resume := file.Stall()
				transfer := s.Go("transfer", func() { must(near.Do(s.ctx, op)) })
				s.sleep(3 * peerTimeout)
				if kind == fabric.Read {
					s.within(moment, "a message beside the read", func() { s.exchange(near.Conn, far.Conn) })
				}
				resume()
				check(transfer.Wait(s.ctx))
				if kind == fabric.Write {
					must(file.ReadAt(got, 0))
				}
				if !bytes.Equal(got, want) {
					s.Fatal("the bytes differ")
				}
				s.exchange(near.Conn, far.Conn)
			})
		})
	}
}

func TestDeadPeerIsNoticedBehindAStalledFile(t *testing.T) {
	stage(t, 2, func(s *scene) {
		const size = 6 << 20
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.connect(client, server)
		file := s.NewFile(sim.FileConfig{})
		defer file.Stall()()
		check(near.post(fabric.Op{Kind: fabric.Write, Key: must(server.RegisterFile(file, size, readAndWrite)).Key(), Buf: noise(size)}))
		s.sleep(peerTimeout)
		client.die((*sim.Host).PowerOff)
		s.within(peerTimeout+moment, "noticing the death", func() {
			if c := far.next(); !errors.Is(c.Err, fabric.ErrUnreachable) {
				s.Fatalf("got %+v", c)
			}
		})
	})
}

// A write that has timed out on a slow disk must not land on top of the one that replaces it.
func TestAbandonedFileWriteDoesNotOvertakeTheNext(t *testing.T) {
	stage(t, 20, func(s *scene) {
		server := s.node("server", fabric.Config{})
		near, _ := s.connect(s.node("client", fabric.Config{}), server)
		file := s.NewFile(sim.FileConfig{MaxLatency: time.Second})
		region := must(server.RegisterFile(file, 3, readAndWrite))
		ctx, cancel := s.WithTimeout(s.ctx, moment)
		defer cancel()
		_ = near.Write(ctx, region.Key(), 0, []byte("old")) // it times out in most seeds
		check(near.Write(s.ctx, region.Key(), 0, []byte("new")))
		check(region.Close())
		got := make([]byte, 3)
		must(file.ReadAt(got, 0))
		if string(got) != "new" {
			s.Fatalf("the file has %q", got)
		}
	})
}

func TestRevokeWaitsForTheFile(t *testing.T) {
	stage(t, 4, func(s *scene) {
		server := s.node("server", fabric.Config{})
		near, far := s.connect(s.node("client", fabric.Config{}), server)
		file := s.NewFile(sim.FileConfig{})
		region := must(server.RegisterFile(file, 8, fabric.RegionOptions{}))
		grant, resume := must(region.GrantRange(far.Conn, 0, 8, fabric.RemoteWrite)), file.Stall()
		check(near.post(fabric.Op{Kind: fabric.Write, Key: grant, Buf: noise(8)}))
		s.sleep(moment)
		s.Go("disk", func() { s.sleep(time.Second); resume() })
		ctx, cancel := s.WithTimeout(s.ctx, moment)
		defer cancel()
		start := s.Now()
		check(region.Revoke(ctx, grant))
		wantBetween(s, "the revoke", s.Now()-start, time.Second-moment, time.Second+moment)
		if err := near.next().Err; !errors.Is(err, fabric.ErrBadKey) || errors.Is(err, fabric.ErrNotExecuted) {
			s.Fatalf("the write ended with %v", err)
		}
	})
}
