package drills

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
	"github.com/fabric/fabric/verify/workload"
)

// quickTLS is for both sides. Its handshake has one signature, since only the server shows a certificate, which is trusted itself.
var quickTLS = sync.OnceValue(func() *tls.Config {
	certificate, pool := tlstest.NewAuthority("drill").Issue("drill"), x509.NewCertPool()
	pool.AddCert(certificate.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: pool, ServerName: "drill", CurvePreferences: []tls.CurveID{tls.CurveP256}}
})

// tlsRecords requires that records share calls within the bounds of docs/security.md, that a link is judged by their bytes, that
// each way for one to end is told apart, and that worn keys are renewed unseen.
func (d *drill) tlsRecords() {
	const leastBurst, mostBurst, closingAlert = 32 << 10, 256 << 10, 5 + 2 + 1 + 16
	k := d.conduitBench(fabric.Config{TLS: quickTLS(), NoResume: true}).reconnect()
	text, memory := workload.Noise(d.Jitter, 7*leastBurst), make([]byte, 7*leastBurst)
	write := fabric.Op{Kind: fabric.Write, Key: must(k.b.Register(memory, fabric.RegionOptions{Access: readWrite})).Key(), Buf: text}
	k.markBuffers()
	k.sharesWrites()

	// A burst doubles while the socket takes all of it, and halves when it does not.
	k.passTick()
	k.backlog(write)
	k.completed(1)
	_, burst := sumCalls(k.out.writes)
	_, longestRead := sumCalls(k.in.reads)
	require(bytes.Equal(memory, text) && burst == 4*leastBurst && longestRead > burst && longestRead <= mostBurst, "records were written by %d and read by %d bytes", burst, longestRead)
	k.passTick()
	write.Buf, k.out.room = text[:2*leastBurst], 0
	k.post(write)
	link := workload.ViewLink(k.near)
	require(link.Measure("stream.burst") == burst, "a full socket has left a burst of %d bytes", link.Measure("stream.burst"))
	lawful(link, "")
	k.out.setRoom(math.MaxInt)
	succeeds(k.next(k.q).Err)
	k.rests()

	// One record may take longer than any timeout, as long as its bytes keep coming. Silence is then noticed as ever.
	write.Buf, k.out.room = text[:4<<10], 0
	k.post(write)
	for range 24 {
		k.out.setRoom(160)
		d.sleep(moment)
	}
	k.out.setRoom(math.MaxInt)
	succeeds(k.next(k.q).Err)
	k.passTick()
	k.out.losing = true
	d.takes(drillTimeout-moment/2, func() { fails(errOf(k.far.Recv(d.ctx, nil)), fabric.ErrUnreachable, "nothing heard") })

	k.reconnect()
	k.backlog(fabric.Op{Kind: fabric.Send})
	k.completed(1)
	k.near.Abort()
	k.settle()
	for _, c := range []*conduit{k.out, k.in} {
		require(len(c.writes) > 0 && c.writes[len(c.writes)-1].moved == closingAlert, "side %d has closed with no alert, after %v", c.host, c.writes)
	}

	k.reconnect()
	resume := d.hosts[1].Pause()
	k.post(fabric.Op{Kind: fabric.Send})
	k.completed(1)
	k.out.byFD[k.out.latest][1].Bytes()[10] ^= 1
	resume()
	k.settle()
	fails(k.far.Info().Err, fabric.ErrReset, "damaged on its way")
	fails(k.near.Info().Err, fabric.ErrReset, "damaged on its way")

	k.failedWrites(fabric.ErrReset)
	k.reconnect()
	k.out.room, k.out.watchError = 1, core.ENOSPC
	k.post(fabric.Op{Kind: fabric.Send})
	fails(k.near.Info().Err, syscall.ENOSPC)
}

// renewal wears a link's keys out, by half in each direction.
func (d *drill) renewal() {
	const keyLife = 32 << 10
	var steps [core.NumSteps]int
	k := d.conduitBench(fabric.Config{TLS: quickTLS()}, func(seams *core.Host) {
		seams.KeyLife, seams.Life = keyLife, seams.Life.And(func(o core.Observation) { steps[o.Step]++ })
	}).reconnect()
	buf := make([]byte, keyLife/2)
	for renewals, way := range [][2]*fabric.Conn{{k.near, k.far}, {k.far, k.near}} {
		succeeds(way[0].Send(d.ctx, buf))
		must(way[1].Recv(d.within(moment), buf))
		d.sleep(7 * moment)
		require(steps[core.Resumed] == 2*renewals, "after %d halves of a key's life, there were %d resumptions", renewals+1, steps[core.Resumed])
	}
	require(steps[core.LinkLost]+k.near.Info().Resumptions+k.far.Info().Resumptions == 0, "a renewal was taken for a fault")

	// With no listener the link goes on, and its dialer stops trying until the keys are worn again.
	succeeds(k.listener.Close())
	for range 2 {
		succeeds(k.near.Send(d.ctx, buf))
		must(k.far.Recv(d.within(moment), buf))
	}
	d.sleep(8 * moment)
	attempts := steps[core.DialFailed]
	k.exchange(k.far, k.near)
	d.sleep(drillTimeout)
	require(attempts > 0 && steps[core.DialFailed] == attempts, "%d attempts at a renewal have become %d on an idle link", attempts, steps[core.DialFailed])
	k.exchange(k.near, k.far)
	k.out.room = 1
	k.post(fabric.Op{Kind: fabric.Send})
	k.letsGo()
}

// A tlsStranger is a dialer with no Fabric, of a listener with a conduit.
type tlsStranger struct {
	*linkBench
	socket  *sim.Socket
	pipe    *pipe
	refused uint64 // by the listener, before it came
}

// startOfHello is a record that begins a ClientHello of 65,000 bytes.
var startOfHello = []byte{22, 3, 1, 0, 4, 1, 0, 0xfd, 0xe8}

// tlsStranger dials the listener, and begins a handshake.
func (k *linkBench) tlsStranger() *tlsStranger {
	s := &tlsStranger{linkBench: k, socket: k.dialRaw(k.listener.Addr().AddrPort())}
	k.settle()
	s.pipe, s.refused = &k.in.byFD[k.in.latest][1], k.b.Stats().RefusedHandshakes
	s.say(startOfHello)
	return s
}

// say reports whether the listener has refused the stranger.
func (s *tlsStranger) say(b []byte) (refused bool) {
	s.pipe.Write(b)
	succeeds(s.socket.Write(s.ctx, chime))
	s.settle()
	return s.b.Stats().RefusedHandshakes > s.refused
}

// tlsHandshakes requires the bounds of docs/security.md on a peer's part of a handshake, and on how long one that stalls keeps its
// place. While a callback is slow, neither side is kept busy, and only a dialer that has gone is dropped.
func (d *drill) tlsHandshakes() {
	const mostBytes, mostParts, longestRecord, grace = 128 << 10, 64, 16<<10 + 256, 250 * time.Millisecond
	var hello context.Context
	errRevoked, config := errors.New("revoked"), quickTLS().Clone()
	config.GetConfigForClient = func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		if info.ServerName == "slow" {
			hello = info.Context()
			d.sleep(3 * moment)
		}
		return quickTLS(), nil
	}
	k := d.conduitBench(fabric.Config{TLS: config})
	record := func(kind byte, size int) []byte { return []byte{kind, 3, 3, byte(size >> 8), byte(size)} }
	oneByte := append(record(22, 1), 0)

	for _, c := range []struct {
		header  []byte
		refused bool
	}{{record(19, 1), true}, {record(20, 1), false}, {record(23, longestRecord), false}, {record(23, longestRecord+1), true}, {record(24, 1), true}} {
		s := k.tlsStranger()
		require(s.say(c.header) == c.refused, "the header %v should be refused: %t", c.header, c.refused)
		s.socket.Close()
	}
	s, parts := k.tlsStranger(), 2
	for parts <= mostParts && !s.say(oneByte) {
		parts++
	}
	require(parts == mostParts, "a handshake was cut off at its part %d", parts)
	s.socket.Close()
	s = k.tlsStranger()
	most := bytes.Repeat(append(record(22, 4), 0, 0, 0, 0), mostBytes/9)[:mostBytes-len(startOfHello)-mostBytes%9]
	require(!s.say(append(most, oneByte[:mostBytes%9]...)) && s.say([]byte{0}), "a handshake was not cut off at just %d bytes", mostBytes)
	s.socket.Close()

	// Each of these has a rival in the backlog. Records that lead to no answer gain no time, and waiting for ours loses none.
	evicted := func(after time.Duration, meanwhile func()) {
		rival, before := d.dialRaw(k.listener.Addr().AddrPort()), k.b.Stats().RefusedHandshakes
		defer rival.Close()
		d.takesUpTo(after-moment/2, after+moment/2, func() {
			for k.b.Stats().RefusedHandshakes == before {
				meanwhile()
			}
		})
	}
	k.listener = d.listen(k.b, fabric.ListenOptions{MaxPending: 1})
	s = k.tlsStranger()
	evicted(grace, func() { s.say(oneByte); d.sleep(moment / 5) })
	s.socket.Close()
	slow := fabric.DialOptions{TLS: quickTLS().Clone(), Timeout: 3*moment + grace + moment}
	slow.TLS.ServerName = "slow"
	k.settle()
	k.listener, k.in.losing = d.listen(k.b, fabric.ListenOptions{MaxPending: 1}), true
	wait := d.beside(func() { require(d.dial(k.a, k.listener, slow) != nil, "a dial has succeeded with no answer") })
	k.settle()
	evicted(3*moment+grace, func() { d.sleep(moment / 5) })
	wait()

	// A dialer says more while the listener's callback runs, and then gives up.
	k.listener, k.in.losing, slow.Timeout = d.listen(k.b, fabric.ListenOptions{}), false, moment
	wait = d.beside(func() { fails(d.dial(k.a, k.listener, slow), fabric.ErrTimeout) })
	k.settle()
	k.out.Write(k.out.latest, [][]byte{{22}})
	k.staysIdle()
	require(hello.Err() == nil, "a dialer was dropped for being early")
	wait()
	k.settle()
	require(hello.Err() != nil, "a handshake goes on for a dialer that has gone")

	// The listener hangs up while the dialer's callback runs, whose verdict must still be told.
	judge := quickTLS().Clone()
	judge.VerifyConnection = func(tls.ConnectionState) error {
		succeeds(k.listener.Close())
		k.staysIdle()
		return errRevoked
	}
	fails(d.dial(k.a, k.listener, fabric.DialOptions{TLS: judge}), errRevoked)

	// A reject is followed by the end of the stream.
	k.listener = d.listen(k.b, fabric.ListenOptions{})
	before := k.in.halfCloses
	d.beside(func() { succeeds(must(k.listener.Next(d.ctx)).Reject(nil)) })
	fails(d.dial(k.a, k.listener, fabric.DialOptions{}), fabric.ErrRejected)
	require(k.in.halfCloses == before+1, "a listener has not ended its stream behind a reject")
}

// staysIdle requires that neither Fabric is woken again and again.
func (k *linkBench) staysIdle() {
	k.settle()
	before := k.Stats().Events
	k.settle()
	require(k.Stats().Events-before < 8, "Fabrics that wait for a callback have caused %d events", k.Stats().Events-before)
}
