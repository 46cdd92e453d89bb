package drills

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/fabric/fabric"
)

// With this EagerLimit, heldText waits at its writer until the peer reads.
const heldLimit, heldText = 16, "longer than the EagerLimit"

func (d *drill) dialStream(f *fabric.Fabric, addr string) *fabric.Stream {
	return must(f.DialStream(d.ctx, addr, fabric.DialOptions{})).(*fabric.Stream)
}

// streamToConn connects a stream over TCP to a peer that sees its messages, and so can end in ways that a stream does not.
func (d *drill) streamToConn(f *fabric.Fabric, l *fabric.Listener) (near *fabric.Stream, far *fabric.Conn) {
	wait := d.beside(func() { far = must(d.accept(l, fabric.AcceptOptions{})) })
	near = d.dialStream(f, "tcp://"+l.Addr().String())
	wait()
	return near, far
}

// yields requires the rest of a stream, and then an error, or with nil its end.
func yields(stream io.Reader, want string, kind error) {
	got, err := io.ReadAll(stream)
	require(string(got) == want, "a stream has delivered %d bytes that are not the %d written, and then: %v", len(got), len(want), err)
	fails(err, kind)
}

// streamCalls requires that a call which has failed moves no bytes, then or later, and that a peer gets io.EOF only if the program has ended the output.
func (d *drill) streamCalls() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	l := must(b.ListenStream(d.ctx, d.at(1, 0), fabric.ListenOptions{}))
	connect := func(f *fabric.Fabric) (near, far *fabric.Stream) {
		return d.dialStream(f, l.Addr().String()), must(l.Accept()).(*fabric.Stream)
	}
	near, ended := connect(a)
	buf := make([]byte, 4<<10) // enough to be sent with no copy
	deadline, _ := d.within(moment / 10).Deadline()
	succeeds(errors.Join(ended.SetReadDeadline(deadline), near.SetWriteDeadline(deadline)))
	must(ended.Read(nil))
	fails(errOf(ended.Read(buf)), os.ErrDeadlineExceeded)
	fails(errOf(near.Write(buf)), os.ErrDeadlineExceeded)
	succeeds(errors.Join(ended.SetDeadline(time.Time{}), near.SetDeadline(time.Time{})))
	must(near.Write([]byte("hello")))
	succeeds(near.CloseWrite())
	fails(errOf(near.Write(buf)), syscall.EPIPE)
	d.settleAndAudit()
	require(buf[0] == 0, "a read has filled its buffer after its deadline")

	held := d.open(0, fabric.Config{EagerLimit: heldLimit})
	writer, cut := connect(held)
	text, taken := bytes.Repeat([]byte(heldText), 6<<10), 0
	wrote := d.beside(func() {
		n, err := writer.Write(text)
		fails(err, net.ErrClosed)
		taken = n
	})
	d.settleAndAudit()
	closed := d.beside(func() { succeeds(writer.Close()) })
	d.takes(0, wrote)
	yields(cut, string(text[:taken]), fabric.ErrReset)
	closed()

	open, unended := connect(a)
	must(open.Write([]byte("hello")))
	d.takes(0, func() { succeeds(errors.Join(a.Close(), open.Close())) })
	yields(ended, "hello", nil)
	yields(unended, "hello", fabric.ErrReset)
	d.settleAndAudit()
	fails(ended.Info().Err, fabric.ErrShutdown)

	writer, _ = connect(held)
	must(writer.Write([]byte(heldText)))
	held.Abort()
	failsWithLoss(writer.Close(), fabric.ErrReset, "it has been aborted")
	d.closeAll()
}

// streamLosses requires that a stream's loss is told by the first call that can, and by Fabric.Close only if none could.
func (d *drill) streamLosses() {
	a := d.open(0, fabric.Config{EagerLimit: heldLimit})
	l := d.listen(d.open(1, fabric.Config{}), fabric.ListenOptions{})
	hold := func() (near *fabric.Stream, far *fabric.Conn) {
		near, far = d.streamToConn(a, l)
		must(near.Write([]byte(heldText)))
		d.sleep(3 * moment) // a heartbeat confirms the offer
		return near, far
	}
	near, far := hold()
	succeeds(far.Shutdown(d.ctx))
	d.settleAndAudit()
	failsWithLoss(near.Close(), syscall.EPIPE, "the peer has closed the stream")

	near, far = hold()
	d.beside(func() { d.settleAndAudit(); far.Abort() })
	failsWithLoss(near.Close(), fabric.ErrReset)

	near, far = hold()
	far.Abort()
	d.settleAndAudit()
	fails(errOf(near.Write([]byte{1})), fabric.ErrReset)
	succeeds(a.Close())

	// These writes fail for reasons of their own, and say nothing of the loss.
	a = d.open(0, fabric.Config{EagerLimit: heldLimit})
	near, far = hold()
	succeeds(near.CloseWrite())
	fails(errOf(near.Write([]byte{1})), syscall.EPIPE)
	far.Abort()
	d.settleAndAudit()
	succeeds(near.SetDeadline(time.Unix(1, 0)))
	fails(errOf(near.Write([]byte{1})), os.ErrDeadlineExceeded)
	failsWithLoss(a.Close(), fabric.ErrReset)
	d.closeAll()
}

// streamStalls requires that a Close gives a reader half a second, and the network 2.5 s, from the last time that the output has moved.
func (d *drill) streamStalls() {
	const readerStall, transitStall, lag = 500 * time.Millisecond, 2500 * time.Millisecond, 300 * time.Millisecond
	a := d.open(0, fabric.Config{PeerTimeout: patientTimeout, EagerLimit: heldLimit})
	b := d.open(1, fabric.Config{PeerTimeout: patientTimeout, EagerLimit: heldLimit, Window: 1 << 10})
	l, buf := d.listen(b, fabric.ListenOptions{}), make([]byte, 64<<10+1)
	stalls := func(near *fabric.Stream, wait time.Duration, words string) {
		d.takes(wait, func() { failsWithLoss(near.Close(), fabric.ErrTimeout, words) })
		d.Audits.Audit()
	}
	const background = "goes on in the background"

	// The peer has ended its own output, which is no reason to give up.
	near, far := d.streamToConn(a, l)
	succeeds(far.Send(d.ctx, nil))
	must(near.Write([]byte(heldText)))
	must(near.Write([]byte(heldText)))
	stalls(near, readerStall, background)
	for _, want := range []string{heldText, heldText, ""} {
		require(string(buf[:must(far.Recv(d.within(moment), buf))]) == want, "a stream that lingered has lost bytes")
	}
	fails(errOf(far.Recv(d.within(moment), buf)), fabric.ErrShutdown)

	// A message that is too long for a stream is such a reason.
	near, far = d.streamToConn(a, l)
	must(newQueue(b).Post(fabric.Op{Kind: fabric.Send, Conn: far, Buf: buf}))
	fails(errOf(near.Read(make([]byte, 1))), fabric.ErrProtocol)
	must(near.Write([]byte(heldText)))
	stalls(near, readerStall, "did not take them in time")

	// The network's time begins with the Close, if the peer is still heard.
	if d.Buffer >= roomyBuffer { // its socket must take some heartbeats with no acknowledgment
		near, far = d.streamToConn(a, l)
		heal := d.Delay(d.hosts[0], d.hosts[1], transitStall+2*lag)
		must(near.Write([]byte(heldText)))
		d.sleep(lag)
		stalls(near, transitStall, background)
		heal()
		must(far.Recv(d.ctx, buf))
	}

	// The end of the stream gets as long, though no byte is lost if it stays behind.
	near, _ = d.streamToConn(a, l)
	must(near.Write(buf[:heldLimit]))
	d.takes(readerStall, func() { succeeds(near.Close()) })

	// The reader's time begins when its library has the offer. What fails in the background is left for Fabric.Close.
	near, far = d.streamToConn(a, l)
	resume := d.hosts[1].Pause()
	must(near.Write([]byte(heldText)))
	d.beside(func() { d.sleep(lag); resume() })
	stalls(near, lag+readerStall, background)
	far.Abort()
	d.takes(0, func() { failsWithLoss(a.Close(), fabric.ErrReset) })
}
