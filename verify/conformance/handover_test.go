//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/fabric/fabric"
)

// serveStreams greets each stream with its name until l ends, and then closes f, as a
// program that exits would.
func serveStreams(f *fabric.Fabric, l net.Listener, name byte) error {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return f.Close()
		}
		if err != nil {
			return err
		}
		_, _ = conn.Write([]byte{name}) // a failure shows as the dialer's
		conn.Close()
	}
}

// A server is replaced again and again while clients dial it, the last time by another process.
func TestHandOverRefusesNobody(t *testing.T) {
	const generations = 10
	ctx := testContext(t)
	if len(childPart()) > 0 {
		f := open(t, fabric.Config{})
		l := must(f.ListenStream(ctx, "", fabric.ListenOptions{File: os.NewFile(3, "tcp"), UDPFile: os.NewFile(4, "udp")}))
		served := start(func() error { return serveStreams(f, l, generations) })
		check(t, errOf(io.Copy(io.Discard, os.Stdin)))
		check(t, errors.Join(l.Close(), <-served))
		return
	}
	f := open(t, fabric.Config{})
	l := must(f.ListenStream(ctx, "127.0.0.1:0", fabric.ListenOptions{UDP: true}))
	addr := l.Addr().String()

	var greetings [generations + 1][2]atomic.Int32 // by server, over TCP and over UDP
	var stop atomic.Bool
	var clients sync.WaitGroup
	stopClients := func() { stop.Store(true); clients.Wait() }
	defer stopClients()
	for i := range 6 {
		client, udp := open(t, fabric.Config{}), i%2
		clients.Go(func() {
			for name := make([]byte, 1); !stop.Load(); greetings[name[0]][udp].Add(1) {
				conn, err := client.DialStream(ctx, addr, fabric.DialOptions{UDP: udp == 1})
				if err == nil {
					_, err = io.ReadFull(conn, name)
					conn.Close()
				}
				if err != nil {
					t.Errorf("client %d: %v", i, err)
					return
				}
			}
		})
	}
	awaitGreetings := func(server int) {
		eventually(t, fmt.Sprint("server ", server, " is at work"), func() bool {
			return greetings[server][0].Load() >= 5 && greetings[server][1].Load() >= 5
		})
	}
	var tcp, udp *os.File
	for server := range generations {
		if server > 0 {
			f = open(t, fabric.Config{})
			l = must(f.ListenStream(ctx, addr, fabric.ListenOptions{File: tcp, UDPFile: udp}))
			check(t, errors.Join(tcp.Close(), udp.Close()))
		}
		old, listener := f, l.(*fabric.StreamListener)
		served := start(func() error { return serveStreams(old, listener, byte(server)) })
		awaitGreetings(server)
		var err error
		tcp, udp, err = listener.HandOver()
		check(t, err)
		check(t, <-served)
	}
	child := rerun(t.Name(), "successor").Cmd(ctx)
	child.ExtraFiles, child.Stdout, child.Stderr = []*os.File{tcp, udp}, io.Discard, os.Stderr
	input := must(child.StdinPipe())
	check(t, errors.Join(child.Start(), tcp.Close(), udp.Close()))
	awaitGreetings(generations)
	stopClients()
	check(t, errors.Join(input.Close(), child.Wait()))
}

// A C peer never dials again, so the old listener must finish what it has begun.
func TestHandOverFinishesHandshakes(t *testing.T) {
	ctx, f := testContext(t), open(t, fabric.Config{})
	old := listen(t, f, fabric.ListenOptions{})
	slow, request := dialMock(t, old.Addr()), plainCM(cmRequest)
	slow.send(t, request[:3])
	eventually(t, "the handshake has begun", func() bool { return f.Stats().PendingHandshakes == 1 })
	tcp, udp, err := old.HandOver()
	check(t, err)
	defer tcp.Close()
	wantEqual(t, "the UDP socket", udp, nil)
	_, _, err = old.HandOver()
	wantErr(t, err, fabric.ErrClosed)

	early := dialMock(t, old.Addr()) // nobody listens, and it waits in the kernel
	early.send(t, request)
	slow.send(t, request[3:])
	must(must(old.Next(ctx)).Accept(ctx, fabric.AcceptOptions{}))
	slow.wantAccept(t)
	wantNamed(t, errOf(old.Next(ctx)), fabric.ErrClosed, "handed over")

	successor := must(f.Listen(ctx, "", fabric.ListenOptions{File: tcp}))
	wantEqual(t, "the address", successor.Addr(), old.Addr())
	must(must(successor.Next(ctx)).Accept(ctx, fabric.AcceptOptions{}))
	early.wantAccept(t)
}

func TestHandOverKeepsTheBacklogOfStreams(t *testing.T) {
	ctx, f := testContext(t), open(t, fabric.Config{})
	l := must(f.ListenStream(ctx, "127.0.0.1:0", fabric.ListenOptions{})).(*fabric.StreamListener)
	const ahead = 3
	for range ahead {
		must(must(f.DialStream(ctx, l.Addr().String(), fabric.DialOptions{})).Write([]byte{1}))
	}
	tcp, _, err := l.HandOver()
	check(t, errors.Join(err, tcp.Close()))
	for range ahead {
		check(t, errOf(io.ReadFull(must(l.Accept()), make([]byte, 1))))
	}
	wantErr(t, errOf(l.Accept()), net.ErrClosed)
}

func TestHandOverEndsAListenerWithAQueue(t *testing.T) {
	server := newSide(t, fabric.Config{})
	l := listen(t, server.fabric, fabric.ListenOptions{Queue: server.queue})
	tcp, _, err := l.HandOver()
	check(t, errors.Join(err, tcp.Close()))
	wantErr(t, errOf(l.Next(testContext(t))), fabric.ErrClosed)
}

// fileOf returns a copy of a socket of package net's.
func fileOf(t *testing.T, socket io.Closer) *os.File {
	file := must(socket.(interface{ File() (*os.File, error) }).File())
	t.Cleanup(func() { check(t, errors.Join(file.Close(), socket.Close())) })
	return file
}

func TestEndpointOnAnInheritedSocket(t *testing.T) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	server := stationAt(t, fabric.Config{}, "", fabric.EndpointOptions{File: fileOf(t, l)})
	wantEqual(t, "the address", server.Addr().String(), l.Addr().String())
	newStation(t, fabric.Config{}).tell(server, "hello")
}

func TestWrongFilesAreNamed(t *testing.T) {
	ctx, f := testContext(t), open(t, fabric.Config{})
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	tcp, udp := fileOf(t, l), fileOf(t, must(net.ListenPacket("udp", "127.0.0.1:0")))
	plain, closed := must(os.Open(os.DevNull)), must(os.Open(os.DevNull))
	defer plain.Close()
	check(t, closed.Close())
	for words, opts := range map[string]fabric.ListenOptions{
		"File is not a socket":          {File: plain},
		"File is not an open socket":    {File: closed},
		"not listening":                 {File: fileOf(t, must(net.Dial("tcp", l.Addr().String())))},
		"File is a UDP socket":          {File: udp},
		"neither TCP nor UDP":           {File: fileOf(t, must(net.Listen("unix", t.TempDir()+"/s")))},
		"UDPFile is a TCP socket":       {File: tcp, UDPFile: tcp},
		"UDPFile needs File":            {UDPFile: udp},
		"UDP socket that is connected,": {File: tcp, UDPFile: fileOf(t, must(net.Dial("udp", l.Addr().String())))},
	} {
		wantNamed(t, errOf(f.Listen(ctx, "", opts)), fabric.ErrInvalid, words)
	}
	wantNamed(t, errOf(f.Listen(ctx, "127.0.0.1:1", fabric.ListenOptions{File: tcp})), fabric.ErrInvalid, "File is bound to "+l.Addr().String())
}

// Each copy of a socket shares O_NONBLOCK, and passing one on to a child clears it.
func TestInheritedSocketsThatTurnBlockingFreezeNothing(t *testing.T) {
	ctx := testContext(t)
	first := must(open(t, fabric.Config{}).Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{UDP: true}))
	tcp, udp, err := first.HandOver()
	check(t, err)
	defer tcp.Close()
	defer udp.Close()
	l := must(open(t, fabric.Config{}).Listen(ctx, "", fabric.ListenOptions{File: tcp, UDPFile: udp}))
	client := open(t, fabric.Config{})
	for _, overUDP := range []bool{false, true, false} {
		check(t, syscall.SetNonblock(int(tcp.Fd()), false))
		check(t, syscall.SetNonblock(int(udp.Fd()), false))
		accepted := acceptNext(t, l, fabric.AcceptOptions{})
		near := must(client.Dial(ctx, l.Addr().String(), fabric.DialOptions{UDP: overUDP}))
		wantWorking(t, near, accepted())
	}
	check(t, l.Close())
}
