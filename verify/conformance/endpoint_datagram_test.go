//go:build linux

package conformance

import (
	"bytes"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

func datagramStation(t *testing.T) station {
	return stationAt(t, fabric.Config{}, over.anyPort(), fabric.EndpointOptions{Datagram: true})
}

// A bareUDP is a socket of package net on loopback.
type bareUDP struct {
	*net.UDPConn
	addr fabric.Addr
}

func newBareUDP(t *testing.T) bareUDP {
	conn := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return bareUDP{conn, fabric.AddrFrom(conn.LocalAddr().(*net.UDPAddr).AddrPort())}
}

func (u bareUDP) send(to fabric.Addr, payload []byte) {
	must(u.WriteToUDPAddrPort(payload, to.AddrPort()))
}

func (u bareUDP) recv() ([]byte, fabric.Addr, error) {
	buf := make([]byte, 1<<16)
	n, from, err := u.ReadFromUDPAddrPort(buf)
	return buf[:n], fabric.AddrFrom(from), err
}

func TestDatagramsHaveNoHeader(t *testing.T) {
	s, bare := datagramStation(t), newBareUDP(t)
	for _, size := range []int{0, 1, fabric.MaxDatagram} {
		check(t, s.Send(s.ctx, bare.addr, pattern(size, size)))
		if got, from, err := bare.recv(); err != nil || from != s.Addr() || !bytes.Equal(got, pattern(size, size)) {
			t.Fatalf("%d bytes left as %d from %v: %v", size, len(got), from, err)
		}
	}
	for _, size := range []int{0, 1, 9000} { // libfabric sends more than it says it can
		bare.send(s.Addr(), pattern(size, size))
		buf := make([]byte, size)
		if n, from, err := s.Recv(s.ctx, buf); err != nil || from != bare.addr || !bytes.Equal(buf[:n], pattern(size, size)) {
			t.Fatalf("%d bytes came as %d from %v: %v", size, n, from, err)
		}
	}
}

func TestDatagramTruncationIsReported(t *testing.T) {
	a, b := datagramStation(t), datagramStation(t)
	for _, room := range []int{0, 3} {
		check(t, a.Send(a.ctx, b.Addr(), []byte("too long")))
		buf := make([]byte, room)
		done, err := b.Do(b.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
		wantErr(t, err, fabric.ErrTruncated, fabric.ErrConsumed)
		if done.N != room || done.Len != 8 || done.Addr != a.Addr() || string(buf) != "too long"[:room] {
			t.Fatalf("received %q with %+v", buf, done)
		}
		a.tell(b, "whole")
	}
}

func TestDatagramsAreBatched(t *testing.T) {
	const messages = 64
	a, b := datagramStation(t), datagramStation(t)
	want, got := pattern(1, messages), make([]byte, messages)
	var sends, recvs []fabric.Op
	for i := range messages {
		sends = append(sends, fabric.Op{Kind: fabric.Send, Addr: b.Addr(), Buf: want[i : i+1]})
		recvs = append(recvs, fabric.Op{Kind: fabric.Recv, Buf: got[i : i+1]})
	}
	a.post(sends...)
	b.post(recvs...)
	for _, done := range append(a.collect(a.queue, messages), b.collect(b.queue, messages)...) {
		check(t, done.Err)
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("received %x, want %x", got, want)
	}
	if calls := a.fabric.Stats().Flushes; calls == 0 || calls > messages/16 {
		t.Fatalf("%d datagrams took %d system calls", messages, calls)
	}
}

func TestDatagramReceiveIsCancelled(t *testing.T) {
	a, b, buf := datagramStation(t), datagramStation(t), make([]byte, 8)
	b.post(fabric.Op{Kind: fabric.Recv, ID: 1, Buf: buf})
	b.queue.Cancel(1)
	wantErr(t, b.collect(b.queue, 1)[0].Err, fabric.ErrCanceled)
	a.tell(b, "later")
	if !bytes.Equal(buf, make([]byte, 8)) {
		t.Fatalf("the cancelled receive got %q", buf)
	}
	b.post(fabric.Op{Kind: fabric.Recv})
	check(t, b.Close())
	wantErr(t, b.collect(b.queue, 1)[0].Err, fabric.ErrClosed)
}

func TestDatagramEndpointRefusesWhatItCannotDo(t *testing.T) {
	a, b := datagramStation(t), datagramStation(t)
	wantErr(t, a.Send(a.ctx, b.Addr(), make([]byte, fabric.MaxDatagram+1)), fabric.ErrLimit, fabric.ErrNotExecuted)
	wantErr(t, a.Send(a.ctx, b.Addr().WithLane(1), nil), fabric.ErrInvalid)
	for _, op := range []fabric.Op{
		{Kind: fabric.Send, Flags: fabric.Tagged},
		{Kind: fabric.Send, Flags: fabric.Delivered},
		{Kind: fabric.Write, Key: fabric.RawKey(0, 1)},
		{Kind: fabric.Recv},
	} {
		op.Addr = b.Addr()
		_, err := a.Do(a.ctx, op)
		wantErr(t, err, errors.ErrUnsupported)
	}
	_, err := a.Peer(b.Addr())
	wantErr(t, err, errors.ErrUnsupported)
	a.tell(b, "nothing came before")

	_, err = open(t, fabric.Config{Secret: []byte("s")}).Endpoint(a.ctx, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true})
	wantErr(t, err, errors.ErrUnsupported)
}
