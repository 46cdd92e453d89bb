package scenes

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// relay makes v a proxy for target that passes on so many messages of a handshake. It
// returns the proxy's connections, which are silent from then on.
func (v *service) relay(target *service, messages int) *[2]*sim.Socket {
	s, ends := v.scene, new([2]*sim.Socket)
	v.impostor(func(conn *sim.Socket) {
		ends[0], ends[1] = conn, must(v.Host.Dial(s.ctx, netip.MustParseAddrPort(addrOf(target.Host).String())))
		s.atEnd(ends[1].Close)
		for i := range messages {
			check(ends[1-i%2].Write(s.ctx, s.readHandshakeMessage(ends[i%2])))
		}
	})
	return ends
}

func (s *scene) readHandshakeMessage(conn *sim.Socket) []byte {
	read := func(size int) []byte {
		buf := make([]byte, size)
		for have := 0; have < size; {
			have += must(conn.Read(s.ctx, buf[have:]))
		}
		return buf
	}
	header := read(32)
	data, extension := binary.BigEndian.Uint16(header[2:]), binary.BigEndian.Uint16(header[16:])
	return append(header, read(int(data+extension))...)
}

// The path loses any message up to the accept. By then the request has been before the
// program, which still sees only one.
func TestPathThatFallsSilentDoesNotHideAnotherToTheSameServer(t *testing.T) {
	for secret, beforeAccept := range map[string]int{"": 1, "sesame": 5} {
		for messages := 1; messages <= beforeAccept; messages++ {
			for _, thinks := range []time.Duration{0, time.Second} {
				t.Run(fmt.Sprint(secret, "/", messages, "/", thinks), func(t *testing.T) {
					stage(t, 2, func(s *scene) {
						var cfg fabric.Config
						if secret != "" {
							cfg.Secret = []byte(secret)
						}
						k, proxy, v := s.seekerWith(way{}, cfg.Secret), s.service("proxy", way{}, fabric.Config{}), s.service("server", way{}, cfg)
						k.pointAt(proxy.Host, v.Host)
						proxy.relay(v, messages)
						v.thinks = thinks
						var conn *fabric.Conn
						s.within(thinks+headStart+2*moment, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{Data: []byte("hi")})) })
						v.wantOnly(conn)
					})
				})
			}
		}
	}
}

func TestRejectionTakesThePathThatWorks(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, proxy, v := s.seeker(way{}), s.service("proxy", way{}, fabric.Config{}), s.service("server", way{}, fabric.Config{})
		k.pointAt(proxy.Host, v.Host)
		proxy.relay(v, 1)
		v.thinks, v.rejects = time.Second, true
		s.within(time.Second+2*moment, "the dial", func() {
			_, err := k.dial(s.ctx, fabric.DialOptions{})
			wantErr(s, "the dial", err, fabric.ErrRejected)
		})
	})
}

func TestSecondPathOutlivesTheOneThatTheProgramSaw(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, proxy, v := s.seeker(way{}), s.service("proxy", way{}, fabric.Config{}), s.service("server", way{}, fabric.Config{})
		k.pointAt(proxy.Host, v.Host)
		ends := proxy.relay(v, 1)
		v.thinks = time.Second
		s.later(2*headStart, func() { ends[1].Abort() })
		s.within(2*time.Second+2*moment, "the dial", func() { must(k.dial(s.ctx, fabric.DialOptions{})) })
	})
}

func TestServerThatCannotServeDoesNotHideAnother(t *testing.T) {
	for name, cfg := range map[string]fabric.Config{"a secret": {Secret: []byte("sesame")}, "full": {MaxConns: 1}} {
		t.Run(name, func(t *testing.T) {
			inEachWay(t, func(s *scene, w way) {
				k, other, well := s.seeker(w), s.service("other", w, cfg), s.service("well", w, fabric.Config{})
				if cfg.MaxConns == 1 {
					k.pointAt(other.Host)
					must(k.dial(s.ctx, fabric.DialOptions{}))
					s.sleep(moment)
				}
				k.pointAt(other.Host, well.Host)
				var conn *fabric.Conn
				s.within(headStart, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{})) })
				well.wantOnly(conn)
			})
		})
	}
}

func TestSilentAddressDoesNotHideARefusal(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, keyed, dead := s.seeker(way{}), s.service("keyed", way{}, fabric.Config{Secret: []byte("sesame")}), s.AddHost("dead", sim.HostConfig{})
		dead.DropConnects()
		k.pointAt(keyed.Host, dead)
		s.within(recovery, "the dial", func() {
			_, err := k.dial(s.ctx, waiting)
			wantErr(s, "the dial", err, fabric.ErrAuth)
		})
	})
}

func TestDeadlineDoesNotHideARefusal(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, keyed, dead := s.seeker(way{}), s.service("keyed", way{}, fabric.Config{Secret: []byte("sesame")}), s.AddHost("dead", sim.HostConfig{})
		dead.DropConnects()
		k.pointAt(keyed.Host, dead)
		_, err := k.dial(s.ctx, fabric.DialOptions{WaitForListener: true, Timeout: time.Second}) // ends before the silent address is given up
		wantErr(s, "the dial", err, fabric.ErrAuth)
	})
}

func TestAddressThatPassesOnlyUDPDoesNotHideAnotherOfTheSameServer(t *testing.T) {
	stage(t, 2, func(s *scene) {
		w := way{scheme: byUDP}
		k, v := s.seeker(w), s.service("server", w, fabric.Config{})
		k.addrs = []netip.Addr{v.IPv4(), v.IPv6()}
		s.later(headStart/2, v.DropConnects()) // the first address's SYN is lost, and repeated after 1 s
		var conn *fabric.Conn
		s.within(headStart+2*moment, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{})) })
		v.wantOnly(conn)
	})
}
