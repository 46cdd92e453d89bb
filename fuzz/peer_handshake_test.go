package fuzz

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// The seeds are recorded in a world with other nonces, so none can prove the secret.
const (
	recordingSeed = 1
	fuzzingSeed   = 2
)

// addHandshakes seeds f with what one side says in each kind of handshake, offered to
// each dialect.
func addHandshakes(f *testing.F, side func(*relay) []byte) {
	inputs := [][]byte{nil, []byte("GET / HTTP/1.1\r\nHost: server\r\nAccept: */*\r\n\r\n"), bytes.Repeat([]byte{0xFF}, 300)}
	for _, d := range dialects {
		for _, reject := range []bool{false, true} {
			runTrial(f, "recording", recordingSeed, d, func(r *trial) {
				r.reject = reject
				through := startRelay(r.ctx, r.World, r.server, servicePort)
				conn, err := r.dialer.Dial(r.ctx, through.addr.String(), fabric.DialOptions{Data: dialData})
				if !reject {
					check(err)
					check(echo(r.ctx, conn))
					check(conn.Close())
				}
				through.close(r.ctx)
				inputs = append(inputs, side(through))
			})
		}
	}
	for i, input := range inputs {
		for which := range dialects {
			f.Add(uint8(which), uint8(i+which), input)
		}
	}
}

func FuzzListener(f *testing.F) {
	addHandshakes(f, func(r *relay) []byte { return r.fromDialer })
	f.Fuzz(func(t *testing.T, which, how uint8, input []byte) {
		runTrial(t, "bytes to a listener", fuzzingSeed, dialects[int(which)%len(dialects)], func(r *trial) {
			r.reject = how >= 192
			stranger := must(r.client.Dial(r.ctx, netip.AddrPortFrom(r.server.IPv4(), servicePort)))
			speak(r.ctx, r.World, stranger, manner(how), input)
			ensure(len(r.requests) <= 1, "one connection made %d requests", len(r.requests))
			for _, data := range r.requests {
				ensure(len(data) <= fabric.MaxPrivateData && bytes.Contains(input, data), "a request came with %q", data)
			}
			ensure(r.config.Secret == nil || len(r.requests) == 0, "a stranger's request passed for one with the secret")
		})
	})
}

func FuzzDialer(f *testing.F) {
	addHandshakes(f, func(r *relay) []byte { return r.fromListener })
	f.Fuzz(func(t *testing.T, which, how uint8, input []byte) {
		runTrial(t, "bytes to a dialer", fuzzingSeed, dialects[int(which)%len(dialects)], func(r *trial) {
			mock := r.AddHost("mock", sim.HostConfig{})
			door := must(mock.Listen(servicePort))
			r.Go("mock", func() {
				s := must(door.Accept(r.ctx))
				door.Close()
				speak(r.ctx, r.World, s, manner(how), input)
			})
			conn, err := r.dialer.Dial(r.ctx, netip.AddrPortFrom(mock.IPv4(), servicePort).String(), fabric.DialOptions{Data: dialData})
			ensure(r.Now() <= peerTimeout+lull, "the dial took %v", r.Now())
			var data []byte
			if failure := new(fabric.Error); errors.As(err, &failure) {
				data = failure.Data
				ensure(isOneOf(err, fabric.ErrRejected, fabric.ErrRefused, fabric.ErrReset, fabric.ErrTimeout,
					fabric.ErrVersion, fabric.ErrAuth, fabric.ErrProtocol), "the dial gave %v", err)
			} else {
				ensure(r.config.Secret == nil, "a stranger passed for a listener with the secret")
				data = conn.Info().Data
				r.sleep(lull)
				check(conn.Close())
			}
			ensure(len(data) <= fabric.MaxPrivateData && bytes.Contains(input, data), "the answer came with %q", data)
			r.sleep(lull)
		})
	})
}
