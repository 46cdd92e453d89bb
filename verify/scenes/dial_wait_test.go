package scenes

import (
	"cmp"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	// longOutage is several PeerTimeouts, and ends long before TCP's next SYN at 63 s.
	longOutage = 35 * time.Second
	// recovery bounds how long a waiting dial takes to notice that its service is up.
	recovery = 2*time.Second + headStart
)

var waiting = fabric.DialOptions{WaitForListener: true}

func TestWaitingDialOutlastsEveryOutage(t *testing.T) {
	inEachOutage(t, dialWays, func(s *scene, w way, o outage) {
		k, v := s.seeker(w), s.service("server", w, fabric.Config{})
		k.pointAt(v.Host)
		s.later(longOutage, o.begin(k, v))
		conn := must(k.dial(s.ctx, waiting))
		late := cmp.Or(o.recovery, recovery)
		if w.scheme == byCM {
			late = peerTimeout // a request that is lost looks like one that is unanswered
		}
		wantBetween(s, "the dial", s.Now(), longOutage, longOutage+late)
		v.wantOnly(conn)
		if retries, most := k.Stats().DialRetries, uint64(5*longOutage/time.Second); retries > most || k.lookups > int(most) {
			s.Fatalf("%d retries and %d look-ups, want at most %d", retries, k.lookups, most)
		}
	})
}

func TestWaitingDialOutlastsAMissingRoute(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EADDRNOTAVAIL} {
		stage(t, 2, func(s *scene) {
			k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{})
			k.pointAt(v.Host)
			s.later(longOutage, k.host.FailCall("connect", 1, errno).Repeat().Disarm)
			v.wantOnly(must(k.dial(s.ctx, waiting)))
		})
	}
}

func TestWaitingDialFollowsItsName(t *testing.T) {
	for name, c := range map[string]struct {
		before func(k *seeker, old *service)
		within time.Duration
	}{
		"missing":        {func(*seeker, *service) {}, time.Second},
		"hanging":        {func(k *seeker, _ *service) { k.delay = time.Hour }, 32 * time.Second},
		"refusing":       {func(k *seeker, old *service) { k.pointAt(old.Host); old.stop() }, time.Second},
		"at a dead host": {func(k *seeker, old *service) { k.pointAt(old.Host); old.die((*sim.Host).PowerOff) }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inEachWay(t, func(s *scene, w way) {
				k, v := s.seeker(w), s.service("server", w, fabric.Config{})
				c.before(k, s.service("old", w, fabric.Config{}))
				s.later(longOutage, func() {
					k.pointAt(v.Host)
					k.delay = 0
				})
				conn := must(k.dial(s.ctx, waiting))
				wantBetween(s, "the dial", s.Now(), longOutage, longOutage+c.within)
				v.wantOnly(conn)
			})
		})
	}
}

func TestWaitingDialBearsASlowResolver(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{})
		k.pointAt(v.Host)
		k.delay = 5 * time.Second
		s.within(peerTimeout, "the dial", func() { must(k.dial(s.ctx, waiting)) })
	})
}

func TestHangingResolverDoesNotHoldUpAKnownAddress(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{})
		k.pointAt(v.Host)
		s.later(time.Second, func() { k.delay = time.Hour })
		s.later(longOutage, v.stop())
		s.within(longOutage+time.Second, "the dial", func() { must(k.dial(s.ctx, waiting)) })
	})
}

func TestWaitingDialEndsOnAnAnswer(t *testing.T) {
	inEachWay(t, func(s *scene, w way) {
		k := s.seeker(w)
		picky, keyed := s.service("picky", w, fabric.Config{}), s.service("keyed", w, fabric.Config{Secret: []byte("sesame")})
		picky.rejects = true
		spare := s.service("spare", w, fabric.Config{})
		for want, v := range []*service{picky, keyed} {
			k.pointAt(v.Host, spare.Host)
			if v == keyed {
				spare.stop() // or the dial would go on to it
			}
			s.within([]time.Duration{headStart, recovery}[want], "the dial", func() {
				_, err := k.dial(s.ctx, waiting)
				wantErr(s, "the dial", err, []error{fabric.ErrRejected, fabric.ErrAuth}[want])
			})
		}
	})
	stage(t, 2, func(s *scene) {
		k, v := s.seeker(way{}), s.service("web", way{}, fabric.Config{})
		k.pointAt(v.Host)
		v.impostor(func(conn *sim.Socket) { check(conn.Write(s.ctx, []byte{4})) })
		_, err := k.dial(s.ctx, waiting)
		wantErr(s, "a dial to another version of libfabric's protocol", err, fabric.ErrVersion)
	})
}

func TestWaitingDialEndsOnARefusalAfterManyResetsElsewhere(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, proxy := s.seeker(way{}), s.service("proxy", way{}, fabric.Config{})
		keyed := s.service("keyed", way{}, fabric.Config{Secret: []byte("sesame")})
		k.pointAt(proxy.Host, keyed.Host)
		proxy.impostor(func(conn *sim.Socket) {
			s.readHandshakeMessage(conn)
			conn.Close()
		})
		s.later(longOutage, keyed.stop())
		s.within(longOutage+recovery, "the dial", func() {
			_, err := k.dial(s.ctx, waiting)
			wantErr(s, "the dial", err, fabric.ErrAuth)
		})
	})
}

func TestWaitingDialTellsItsLastCause(t *testing.T) {
	for outageName, cause := range map[string]string{
		"not listening": "refused", "black hole": "no answer from the host", "stays silent": "did not accept or reject",
	} {
		t.Run(outageName, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{})
				k.pointAt(v.Host)
				outages[outageName].begin(k, v)
				for _, err := range k.giveUp() {
					if !strings.Contains(err.Error(), cause) {
						s.Fatalf("%v does not say %q", err, cause)
					}
				}
			})
		})
	}
	stage(t, 2, func(s *scene) {
		for _, err := range s.seeker(way{}).giveUp() {
			if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
				s.Fatalf("%v does not wrap the resolver's error", err)
			}
		}
	})
}

// giveUp ends a waiting dial in each way, and returns the errors.
func (k *seeker) giveUp() []error {
	s := k.scene
	_, byOption := k.dial(s.ctx, fabric.DialOptions{WaitForListener: true, Timeout: longOutage})
	wantErr(s, "a dial with a Timeout", byOption, fabric.ErrTimeout)

	ctx, cancel := s.WithTimeout(s.ctx, longOutage)
	defer cancel()
	_, byDeadline := k.dial(ctx, waiting)
	wantErr(s, "a dial with a deadline", byDeadline, fabric.ErrTimeout)

	ctx, cancel = s.WithCancel(s.ctx)
	s.later(longOutage, cancel)
	_, byCancel := k.dial(ctx, waiting)
	wantErr(s, "a cancelled dial", byCancel, fabric.ErrCanceled)
	wantBetween(s, "the three dials", s.Now(), 3*longOutage, 3*longOutage+moment)
	return []error{byOption, byDeadline, byCancel}
}

func TestCloseEndsADialThatWaitsForItsName(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k := s.seeker(way{})
		k.delay = time.Hour
		s.later(time.Second, func() { check(k.Close()) })
		s.within(time.Second+moment, "the dial", func() {
			_, err := k.dial(s.ctx, waiting)
			wantErr(s, "the dial", err, fabric.ErrClosed)
		})
	})
}

func TestWaitingEndpointOutlastsEveryOutage(t *testing.T) {
	inEachOutage(t, endpointWays, func(s *scene, w way, o outage) {
		k, v := s.seeker(w), s.service("server", w, fabric.Config{})
		near := must(k.Endpoint(s.ctx, w.scheme+":0", fabric.EndpointOptions{WaitForListener: true}))
		v.stop()
		s.sleep(moment) // rdma_cm frees the port in the background
		v.openEndpoint()
		s.later(longOutage, o.begin(k, v))
		check(near.Send(s.ctx, fabric.AddrFrom(addrOf(v.Host)), []byte("early")))
		wantBetween(s, "the send", s.Now(), longOutage, longOutage+peerTimeout)
		buf := make([]byte, 8)
		n, _, err := v.endpoint.Recv(s.ctx, buf)
		if err != nil || string(buf[:n]) != "early" {
			s.Fatalf("received %q, %v", buf[:n], err)
		}
	})
}

func (s *scene) waitingPair() (client, late *station) {
	client = s.idleStation("client", fabric.Config{}, fabric.EndpointOptions{WaitForListener: true}).start()
	return client, s.idleStation("late", fabric.Config{}, fabric.EndpointOptions{})
}

func TestEndpointOperationsWaitEachForItself(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, late := s.waitingPair()
		s.later(time.Second, func() { check(client.Send(s.ctx, late.address(), []byte("patient"))) })
		ctx, cancel := s.WithTimeout(s.ctx, 2*time.Second)
		defer cancel()
		wantErr(s, "the impatient send", client.Send(ctx, late.address(), []byte("impatient")), fabric.ErrTimeout)
		s.sleep(longOutage)
		late.start().hear(client, "patient")
		late.hearNothing()
	})
}

func TestEndpointStopsDiallingWhenNothingWaits(t *testing.T) {
	for _, kind := range []fabric.Kind{fabric.Send, fabric.Recv} {
		stage(t, 2, func(s *scene) {
			client, late := s.waitingPair()
			ctx, cancel := s.WithTimeout(s.ctx, longOutage)
			defer cancel()
			_, err := client.Do(ctx, fabric.Op{Kind: kind, Addr: late.address()})
			wantErr(s, "the operation", err, fabric.ErrTimeout)
			wantErr(s, "the operation's last cause", err, syscall.ECONNREFUSED)
			before := s.World.Stats().Calls["connect"]
			s.sleep(longOutage)
			if more := s.World.Stats().Calls["connect"] - before; more > 0 {
				s.Fatalf("%d more attempts", more)
			}
		})
	}
}

func TestShutdownBoundsTheWaitForAPeer(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, late := s.waitingPair()
		client.post(fabric.Op{Kind: fabric.Send, Endpoint: client.Endpoint, Addr: late.address()})
		s.sleep(longOutage)
		wantErr(s, "the shutdown", client.Shutdown(s.ctx), fabric.ErrTimeout)
		wantBetween(s, "the shutdown", s.Now()-longOutage, peerTimeout, peerTimeout+moment)
		err := s.collect(client.queue, 1)[0].Err
		wantErr(s, "the send", err, fabric.ErrNotExecuted)
		wantErr(s, "the send", err, syscall.ECONNREFUSED)
	})
}

func TestSlowPlainServerAcceptsAWaitingDial(t *testing.T) {
	stage(t, 2, func(s *scene) {
		k, v := s.seeker(way{}), s.service("server", way{}, fabric.Config{Plain: true})
		k.pointAt(v.Host)
		v.thinks = peerTimeout / 2
		s.within(v.thinks+moment, "the dial", func() { must(k.dial(s.ctx, waiting)) })
		s.sleep(peerTimeout)
		if len(v.accepted) != 1 {
			s.Fatalf("the server has %d connections", len(v.accepted))
		}
	})
}
