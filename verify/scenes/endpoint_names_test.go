package scenes

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// forward has a host pass each connection to its port on to an address, until the world ends.
func (s *scene) forward(host *sim.Host, to netip.AddrPort) {
	listener := must(host.Listen(port))
	s.atEnd(func() { host.Crash() })
	pump := func(src, dst *sim.Socket) {
		defer dst.Close()
		for buf := make([]byte, 1024); ; {
			if n, err := src.Read(s.ctx, buf); errors.Join(err, dst.Write(s.ctx, buf[:n])) != nil {
				return
			}
		}
	}
	host.Go("accept", func() {
		for {
			front := must(listener.Accept(s.ctx))
			back, err := host.Dial(s.ctx, to)
			if err != nil {
				front.Close()
				continue
			}
			host.Go("forward", func() { pump(front, back) })
			host.Go("answer", func() { pump(back, front) })
		}
	})
}

// behindProxy returns a station that advertises a proxy of its own, and has not started.
func (s *scene) behindProxy(name string, cfg fabric.Config, lanes int) *station {
	proxy := s.AddHost(name+"-proxy", sim.HostConfig{})
	st := s.idleStation(name, cfg, fabric.EndpointOptions{Advertise: addrOf(proxy).String(), Lanes: lanes})
	s.forward(proxy, addrOf(st.host))
	return st
}

// claiming returns a station that advertises an address at which it does not listen.
func (s *scene) claiming(name string, cfg fabric.Config, addr string) *station {
	return s.idleStation(name, cfg, fabric.EndpointOptions{Advertise: addr}).start()
}

// pass sends a message to an address, requires that it comes to the given lane, and returns its source there.
func (s *scene) pass(from *fabric.Endpoint, addr fabric.Addr, to *fabric.Endpoint) fabric.Addr {
	s.Helper()
	text, buf := fmt.Sprint("at ", s.Now()), make([]byte, 64)
	check(from.Send(s.ctx, addr, []byte(text)))
	ctx, cancel := s.WithTimeout(s.ctx, peerTimeout)
	defer cancel()
	n, source, err := to.Recv(ctx, buf)
	if err != nil || string(buf[:n]) != text {
		s.Fatalf("a message to %v has become %q (%v)", addr, buf[:n], err)
	}
	return source
}

// orders returns every order of the steps.
func orders(steps ...string) [][]string {
	if len(steps) == 0 {
		return [][]string{nil}
	}
	var all [][]string
	for i, first := range steps {
		for _, rest := range orders(slices.Concat(steps[:i], steps[i+1:])...) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

// A claimant is an endpoint that advertises the contested address.
type claimant struct {
	*station
	source fabric.Addr // as the hub's receive has reported it
	up     bool
}

// An owner and two twins advertise one address. They come, speak and go in every order, and after each
// step the hub sends to the address and to every source that it has seen.
func TestEndpointNamesHoldInEveryOrder(t *testing.T) {
	for seed, order := range orders("owner starts", "owner speaks", "twin speaks", "twin goes", "second twin speaks") {
		for _, proxied := range []bool{false, true} {
			t.Run(fmt.Sprint(order, " proxied ", proxied), func(t *testing.T) {
				play(t, uint64(seed), func(s *scene) { contest(s, order, proxied) })
			})
		}
	}
}

func contest(s *scene, order []string, proxied bool) {
	var cfg fabric.Config
	if s.seed%3 == 0 {
		cfg.Secret = []byte("shared")
	}
	lanes := 1 + int(s.seed/2%2)
	last := func(st *station) *fabric.Endpoint { return st.Lanes()[lanes-1] }
	owner := &claimant{station: s.idleStation("owner", cfg, fabric.EndpointOptions{Lanes: lanes})}
	name := owner.address().String()
	if proxied {
		owner.station = s.behindProxy("proxied", cfg, lanes)
		name = owner.options.Advertise
	}
	twinOptions := fabric.EndpointOptions{Advertise: name, Lanes: lanes}
	twin := &claimant{station: s.idleStation("twin", cfg, twinOptions).start(), up: true}
	second := &claimant{station: s.idleStation("second", cfg, twinOptions).start(), up: true}
	hub := s.idleStation("hub", cfg, fabric.EndpointOptions{Lanes: lanes}).start()
	resolved := must(hub.fabric.Resolve(s.ctx, name)).WithLane(uint16(lanes - 1))

	speak := func(c *claimant) {
		if c.up {
			c.source = s.pass(last(c.station), last(hub).Addr(), last(hub))
		}
	}
	reach := func(addr fabric.Addr, c *claimant) {
		if c.up {
			s.pass(last(hub), addr, last(c.station))
		} else {
			wantErr(s, fmt.Sprint("a send to ", addr), last(hub).Send(s.ctx, addr, nil), fabric.ErrNotExecuted)
		}
	}
	for i, step := range order {
		switch step {
		case "owner starts":
			owner.start()
			owner.up = true
		case "owner speaks":
			speak(owner)
			if owner.up && owner.source != resolved {
				s.Fatalf("the owner of %v is known as %v", resolved, owner.source)
			}
		case "twin speaks":
			speak(twin)
		case "twin goes":
			check(twin.Close())
			twin.up = false
			s.sleep(moment)
		default:
			speak(second)
		}
		if s.seed%5 <= uint64(i) { // so that the hub has not always dialled first
			reach(resolved, owner)
		}
		for _, c := range []*claimant{twin, second} {
			if c.source != (fabric.Addr{}) {
				reach(c.source, c)
			}
		}
	}
	for _, c := range []*claimant{owner, twin, second} {
		if c.up {
			_, err := last(c.station).Do(s.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait})
			wantErr(s, fmt.Sprint("a last receive at ", c.host), err, fabric.ErrNoMessage)
		}
	}
	if conn, ok := last(hub).Lookup(resolved); !ok || conn.Info().State != fabric.StateOpen {
		s.Fatal("the owner has lost its connection")
	}
}

func TestReplyToADepartedOwnerDoesNotReachItsTwin(t *testing.T) {
	for name, death := range deaths {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				hub, owner := s.station("hub", fabric.Config{}), s.station("owner", fabric.Config{})
				owner.tell(hub, "request")
				death.kill(owner.host)
				owner.fabric = nil
				twin := s.claiming("twin", fabric.Config{}, owner.address().String())
				if source := s.pass(twin.Endpoint, hub.Addr(), hub.Endpoint); !source.Guest() {
					s.Fatalf("the twin is known as %v", source)
				}
				_, err := hub.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Addr: owner.address()})
				if err == nil {
					s.Fatal("the reply was delivered")
				}
				twin.hearNothing()
			})
		})
	}
}

func TestPeersBehindProxiesKeepTheirAddresses(t *testing.T) {
	stage(t, 8, func(s *scene) {
		a, b := s.behindProxy("a", fabric.Config{}, 2).start(), s.behindProxy("b", fabric.Config{}, 2).start()
		all := slices.Concat(a.Lanes(), b.Lanes())
		for _, st := range []*station{a, b} { // every lane dials every lane at once, itself too
			for _, lane := range st.Lanes() {
				for _, other := range all {
					st.post(fabric.Op{Kind: fabric.Send, Endpoint: lane, Addr: other.Addr()})
				}
			}
		}
		s.sleep(peerTimeout / 10)
		for _, lane := range all {
			for _, other := range all {
				done := must(lane.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait, Addr: other.Addr()}))
				if conn, _ := lane.Lookup(other.Addr()); done.Addr != other.Addr() || conn != done.Conn {
					s.Fatalf("%v knows %v as %v", lane.Addr(), other.Addr(), done.Addr)
				}
			}
		}
		s.wantQuiet(a.events, b.events)
		check(a.Close())
		check(b.Close())
	})
}

func TestGuestKeepsItsNameInEveryForm(t *testing.T) {
	stage(t, 2, func(s *scene) {
		hub := s.station("hub", fabric.Config{})
		guest := s.idleStation("guest", fabric.Config{}, fabric.EndpointOptions{Advertise: "172.17.0.2", Lanes: 2}).start()
		lane := guest.Lanes()[1]
		source := s.pass(lane, hub.Addr(), hub.Endpoint)
		var fromText, fromBytes fabric.Addr
		check(fromText.UnmarshalText(must(source.MarshalText())))
		check(fromBytes.UnmarshalBinary(must(source.MarshalBinary())))
		for _, form := range []fabric.Addr{fromText, fromBytes, must(hub.fabric.Resolve(s.ctx, source.String()))} {
			s.pass(hub.Endpoint, form, lane)
		}
		stored := must(source.MarshalBinary())
		for n := range stored {
			wantErr(s, "a part of a stored address", fromBytes.UnmarshalBinary(stored[:n]), fabric.ErrInvalid)
		}
		wantErr(s, "a short mark", fromText.UnmarshalText([]byte("172.17.0.2:7471@01")), fabric.ErrInvalid)
		lane.Remove(hub.Addr())
		again, otherLane := s.pass(lane, hub.Addr(), hub.Endpoint), s.pass(guest.Endpoint, hub.Addr(), hub.Endpoint)
		if again != source || otherLane != source.WithLane(0) || source.Sockaddr() != nil {
			s.Fatalf("%v has come back as %v, and its lane 0 is %v", source, again, otherLane)
		}
	})
}

// libfabric's protocol has no proof, and its peers are known by their IP and the port that they state.
func TestLibfabricDialerDoesNotEvictALiveOwner(t *testing.T) {
	stage(t, 2, func(s *scene) {
		hub, owner := s.station("hub", fabric.Config{}), s.station("owner", fabric.Config{})
		conn := owner.tell(hub, "hello")
		f := must(fabric.Open(fabric.Config{Host: owner.host, Plain: true}))
		defer f.Abort()
		twin := must(f.Endpoint(s.ctx, ":0", fabric.EndpointOptions{Advertise: owner.address().String()}))
		wantErr(s, "the twin's send", twin.Send(s.ctx, hub.address(), nil), fabric.ErrNotExecuted)
		if owner.tell(hub, "still here") != conn {
			s.Fatal("the owner has a new Conn")
		}
	})
}

// A queue pair gets no reset from a host that has rebooted, and the newcomer must not have to wait until the NIC gives up.
func TestRestartedOwnerGetsItsAddressBackOnVerbs(t *testing.T) {
	for _, scheme := range []string{"", "rdma://"} {
		t.Run("scheme "+scheme, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				s.stationNIC = roce
				hub, peer := s.idleStation("hub", fabric.Config{}, fabric.EndpointOptions{}), s.idleStation("peer", fabric.Config{}, fabric.EndpointOptions{})
				hub.scheme, peer.scheme = scheme, scheme
				hub.start()
				peer.start()
				if s.seed&2 != 0 {
					hub.tell(peer, "dialled")
				}
				old := peer.tell(hub, "before")
				s.sleep(peerTimeout / 2) // until all is confirmed
				peer.reboot()
				s.within(moment, "the newcomer's message", func() {
					if conn := peer.tell(hub, "after"); conn == old || conn.Info().Transport != "verbs" {
						s.Fatalf("its connection is %+v", conn.Info())
					}
				})
			})
		})
	}
}
