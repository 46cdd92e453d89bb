package fuzz

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	daplPort   = servicePort + 1000
	daplHeader = 148
	daplData   = 68
)

var dapl = dialect{
	name: "dapl", scheme: "dapl://", nic: sim.InfiniBand,
	config: fabric.Config{RDMA: fabric.RDMAConfig{MaxPlainMessage: 64}},
}

// recordDAPL returns what each side says on the socket of a connection, or of a dial that is rejected.
func recordDAPL(f *testing.F, reject bool) (fromDialer, fromListener []byte) {
	runTrial(f, "recording", recordingSeed, dapl, func(r *trial) {
		r.reject = reject
		through := startRelay(r.ctx, r.World, r.server, daplPort)
		qualifier := netip.AddrPortFrom(through.addr.Addr(), through.addr.Port()-1000)
		conn, err := r.dialer.Dial(r.ctx, dapl.scheme+qualifier.String(), fabric.DialOptions{Data: dialData})
		if !reject {
			check(err)
			check(echo(r.ctx, conn))
			check(conn.Close())
		}
		through.close(r.ctx)
		fromDialer, fromListener = through.fromDialer, through.fromListener
	})
	return fromDialer, fromListener
}

func FuzzDAPL(f *testing.F) {
	inputs := [][]byte{nil, []byte("GET / HTTP/1.1\r\n\r\n"), {0, 7, 0, 1}, {0, 9, 0, 5}}
	for _, reject := range []bool{false, true} {
		fromDialer, fromListener := recordDAPL(f, reject)
		inputs = append(inputs, fromDialer, fromListener)
	}
	for i, input := range inputs {
		f.Add(true, uint8(i), input)
		f.Add(false, uint8(i), input)
	}
	f.Add(false, uint8(thenStay), []byte{})
	f.Fuzz(func(t *testing.T, toListener bool, how uint8, input []byte) {
		runTrial(t, "bytes on DAPL's socket", fuzzingSeed, dapl, func(r *trial) {
			var heard [][]byte
			if toListener {
				r.reject = how >= 192
				speak(r.ctx, r.World, must(r.client.Dial(r.ctx, netip.AddrPortFrom(r.server.IPv4(), daplPort))), manner(how), input)
				heard = r.requests
			} else {
				heard = append(heard, dialMockDAPL(r, manner(how), input))
			}
			ensure(len(heard) <= 1, "one connection made %d requests", len(heard))
			for _, data := range heard {
				ensure(len(data) <= daplData && bytes.Contains(input, data), "the private data is %q", data)
			}
		})
	})
}

// dialMockDAPL dials a listener that answers with input, and returns the private data.
func dialMockDAPL(r *trial, how manner, input []byte) []byte {
	mock := r.AddHost("mock", sim.HostConfig{})
	door := must(mock.Listen(daplPort))
	r.Go("mock", func() {
		s := must(door.Accept(r.ctx))
		door.Close()
		speak(r.ctx, r.World, s, how, input)
	})
	start := r.Now()
	conn, err := r.dialer.Dial(r.ctx, fmt.Sprint(dapl.scheme, mock.IPv4(), ":", servicePort), fabric.DialOptions{Data: dialData})
	ensure(r.Now()-start <= peerTimeout+lull, "the dial took %v", r.Now()-start)
	r.sleep(lull)
	if failure, failed := errors.AsType[*fabric.Error](err); failed {
		ensure(isOneOf(err, fabric.ErrRejected, fabric.ErrRefused, fabric.ErrReset, fabric.ErrTimeout, fabric.ErrUnreachable,
			fabric.ErrVersion, fabric.ErrProtocol), "the dial gave %v", err)
		return failure.Data
	}
	check(conn.Close())
	return conn.Info().Data
}

func TestDAPLHandshakeCutAtEveryByte(t *testing.T) {
	for _, sender := range []string{"client", "server"} {
		n := 0
		for struck := true; struck; n++ {
			runTrial(t, fmt.Sprintf("a reset after %d of the %s's bytes", n, sender), 1, dapl, func(r *trial) {
				from, to := r.client, r.server
				if sender == "server" {
					from, to = to, from
				}
				o := shake(r, func() *sim.Trap { return r.ResetAfter(from, to, n) })
				ensure(o.clean() || o.struck && o.healed(), "%v", o)
				struck = o.struck
			})
		}
		if n < daplHeader {
			t.Errorf("the %s sent only %d bytes", sender, n)
		}
	}
}
