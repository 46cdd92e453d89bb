package scenes

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func (s *scene) speakHTTP(conn *sim.Socket) {
	check(conn.Write(s.ctx, []byte("HTTP/1.1 503 Service Unavailable\r\n\r\n")))
}

func TestBrokenAddressesCostAHeadStartEach(t *testing.T) {
	for _, broken := range []int{1, 3, 20} {
		t.Run(fmt.Sprint(broken), func(t *testing.T) {
			inEachOutage(t, dialWays, func(s *scene, w way, o outage) {
				k := s.seeker(w)
				var hosts []*sim.Host
				for i := range broken {
					v := s.service(fmt.Sprint("broken", i), w, fabric.Config{})
					s.atEnd(o.begin(k, v))
					hosts = append(hosts, v.Host)
				}
				well := s.service("well", w, fabric.Config{})
				k.pointAt(append(hosts, well.Host)...)
				var conn *fabric.Conn
				s.within(time.Duration(broken)*(headStart+moment/2)+moment, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{})) })
				well.wantOnly(conn)
			})
		})
	}
}

func TestAddressThatFailsCostsNoTime(t *testing.T) {
	failCall := func(call sim.Call, errno syscall.Errno) func(*seeker, *service) {
		return func(k *seeker, _ *service) { k.host.FailCall(call, 1, errno) }
	}
	for name, spoil := range map[string]func(*seeker, *service){
		"another service": func(k *seeker, v *service) { v.impostor(k.scene.speakHTTP) },
		"an echo": func(k *seeker, v *service) {
			v.impostor(func(conn *sim.Socket) {
				buf := make([]byte, 64)
				for n, err := conn.Read(k.scene.ctx, buf); err == nil; n, err = conn.Read(k.scene.ctx, buf) {
					_ = conn.Write(k.scene.ctx, buf[:n]) // the dialer may have left
				}
			})
		},
		"no route":       failCall("connect", syscall.ENETUNREACH),
		"no such family": failCall("socket", syscall.EAFNOSUPPORT),
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				k, broken, well := s.seeker(way{}), s.service("broken", way{}, fabric.Config{}), s.service("well", way{}, fabric.Config{})
				k.pointAt(broken.Host, well.Host)
				spoil(k, broken)
				var conn *fabric.Conn
				s.within(moment, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{})) })
				well.wantOnly(conn)
			})
		})
	}
}

func TestProgramThatNeverDecidesDoesNotHideAnother(t *testing.T) {
	inEachWay(t, func(s *scene, w way) {
		k, stuck, well := s.seeker(w), s.service("stuck", w, fabric.Config{}), s.service("well", w, fabric.Config{})
		k.pointAt(stuck.Host, well.Host)
		stuck.thinks = 2 * time.Second
		var conn *fabric.Conn
		s.within(headStart+2*moment, "the dial", func() { conn = must(k.dial(s.ctx, fabric.DialOptions{})) })
		well.wantOnly(conn)
		if len(stuck.accepted) > 0 {
			s.Fatal("the late accept has left its program with a connection")
		}
	})
}

func TestAddressThatPassesOnlyUDPDoesNotHideAnother(t *testing.T) {
	stage(t, 2, func(s *scene) {
		w := way{scheme: byUDP}
		k, half, well := s.seeker(w), s.service("half", w, fabric.Config{}), s.service("well", w, fabric.Config{})
		k.pointAt(half.Host, well.Host)
		half.DropConnects()
		s.within(headStart+2*moment, "the dial", func() { must(k.dial(s.ctx, fabric.DialOptions{})) })
	})
}

func TestSlowFirstAddressStillWins(t *testing.T) {
	inEachWay(t, func(s *scene, w way) {
		k, slow, dead := s.seeker(w), s.service("slow", w, fabric.Config{}), s.service("dead", w, fabric.Config{})
		k.pointAt(slow.Host, dead.Host)
		dead.die((*sim.Host).PowerOff)
		s.later(3*time.Second, slow.Pause())
		slow.wantOnly(must(k.dial(s.ctx, fabric.DialOptions{})))
	})
}

func TestServerWithTwoAddressesSeesOneRequest(t *testing.T) {
	for name, slowDown := range map[string]func(*seeker, *service){
		"slow program": func(_ *seeker, v *service) { v.thinks = 3 * time.Second },
		"paused":       func(k *seeker, v *service) { k.scene.later(3*time.Second, v.Pause()) },
		"far away":     func(k *seeker, v *service) { k.scene.Delay(k.host, v.Host, 400*time.Millisecond) },
	} {
		for _, w := range []way{{}, {scheme: byUDP}} {
			t.Run(name+"/"+w.scheme, func(t *testing.T) {
				stage(t, 4, func(s *scene) {
					k, v := s.seeker(w), s.service("server", w, fabric.Config{})
					k.addrs = []netip.Addr{v.IPv4(), v.IPv6()}
					slowDown(k, v)
					v.wantOnly(must(k.dial(s.ctx, fabric.DialOptions{WaitForListener: s.seed < 2})))
					if k.Stats().DialRetries == 0 {
						s.Fatal("no attempts have overlapped")
					}
				})
			})
		}
	}
}

// A libfabric listener has no challenge, so there the request itself must wait its turn.
func TestDistantPlainServerSeesOneRequest(t *testing.T) {
	stage(t, 4, func(s *scene) {
		k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{Plain: true})
		k.addrs = []netip.Addr{v.IPv4(), v.IPv6()}
		s.Delay(k.host, v.Host, 400*time.Millisecond)
		v.wantOnly(must(k.dial(s.ctx, fabric.DialOptions{})))
	})
}

func TestFamiliesTakeTurns(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{})
		for i := range 4 {
			dead := s.AddHost(fmt.Sprint("dead", i), sim.HostConfig{})
			dead.DropConnects()
			k.addrs = append(k.addrs, dead.IPv4())
		}
		k.addrs = append(k.addrs, v.IPv6())
		s.within(headStart+moment, "the dial", func() { must(k.dial(s.ctx, fabric.DialOptions{})) })
	})
}

func TestLocalAddrChoosesTheFamily(t *testing.T) {
	inEachWay(t, func(s *scene, w way) {
		k, v := s.seeker(w), s.service("server", w, fabric.Config{})
		k.addrs = []netip.Addr{v.IPv4(), v.IPv6()}
		for i, from := range []netip.Addr{k.host.IPv6(), k.host.IPv4()} {
			must(k.dial(s.ctx, fabric.DialOptions{LocalAddr: from.String()}))
			s.sleep(moment)
			if got := v.accepted[i].RemoteAddr().AddrPort().Addr(); got != from {
				s.Fatalf("the server sees %v, want %v", got, from)
			}
		}
	})
}

func TestLocalAddrThatCannotWork(t *testing.T) {
	inEachWay(t, func(s *scene, w way) {
		k, v := s.seeker(w), s.service("server", w, fabric.Config{})
		k.pointAt(v.Host)
		for _, c := range []struct{ from, want string }{
			{v.IPv4().String(), "not an address of this host"},
			{k.host.IPv6().String(), "IP family"},
			{addrOf(k.host).String(), "with no port"},
			{"eth0", "want an IP address"},
			{"224.0.0.1", "want an IP address"},
		} {
			_, err := k.dial(s.ctx, fabric.DialOptions{LocalAddr: c.from})
			wantErr(s, c.from, err, fabric.ErrInvalid)
			if !strings.Contains(err.Error(), c.want) {
				s.Fatalf("%v does not say %q", err, c.want)
			}
		}
	})
}
