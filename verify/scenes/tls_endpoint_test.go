package scenes

import (
	"crypto/tls"
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
)

// certified opens an endpoint on a new host. Its certificate has the given name, one that all
// share, and the host's address.
func (s *scene) certified(host, name string, opts fabric.EndpointOptions) (*fabric.Endpoint, *sim.Host) {
	h := s.AddHost(host, sim.HostConfig{})
	f := must(fabric.Open(fabric.Config{Host: h}))
	s.atEnd(f.Abort)
	opts.TLS = ourCA.Config(name, "cluster", h.IPv4().String())
	if opts.Admit != nil {
		opts.TLS.ServerName = "cluster"
	}
	return must(f.Endpoint(s.ctx, fmt.Sprint(h.IPv4(), ":", port), opts)), h
}

// senderOf passes a message, and returns the address that it comes from.
func (s *scene) senderOf(from, to *fabric.Endpoint) fabric.Addr {
	check(from.Send(s.ctx, to.Addr(), []byte("hello")))
	_, addr, err := to.Recv(s.ctx, make([]byte, 8))
	check(err)
	return addr
}

func TestAdmitTiesAnAddressToACertificate(t *testing.T) {
	errBanned := errors.New("banned")
	admit := func(a fabric.Applicant) error {
		switch subjectOf(a.TLS) {
		case "banned":
			return errBanned
		case "odd":
			panic("unforeseen")
		}
		return a.TLS.PeerCertificates[0].VerifyHostname(a.Addr.AddrPort().Addr().String())
	}
	stage(t, 2, func(s *scene) {
		hub, _ := s.certified("hub", "hub", fabric.EndpointOptions{Admit: admit, Lanes: 2})
		honest, _ := s.certified("honest", "honest", fabric.EndpointOptions{})
		for _, lane := range hub.Lanes() {
			if from := s.senderOf(honest, lane); from != honest.Addr() || subjectOf(must(lane.Peer(from)).Info().TLS) != "honest" {
				s.Fatalf("the message came from %v", from)
			}
		}
		liar, _ := s.certified("liar", "liar", fabric.EndpointOptions{Advertise: honest.Addr().String()})
		banned, _ := s.certified("banned", "banned", fabric.EndpointOptions{})
		odd, _ := s.certified("odd", "odd", fabric.EndpointOptions{})
		for _, refused := range []*fabric.Endpoint{liar, banned, odd} {
			for _, lane := range hub.Lanes() {
				wantWords(s, refused.Send(s.ctx, lane.Addr(), nil), fabric.ErrAuth, "the peer's EndpointOptions.Admit")
			}
		}
		wantErr(s, "a send to a peer that is refused", hub.Send(s.ctx, banned.Addr(), nil), errBanned)
		s.senderOf(hub, honest)
	})
}

func TestAdmitWorksWithoutTLSAndMayWait(t *testing.T) {
	stage(t, 2, func(s *scene) {
		slow, quick, hub := s.node("slow", fabric.Config{}), s.node("quick", fabric.Config{Plain: true}), s.node("hub", fabric.Config{})
		open := func(n *node, admit func(fabric.Applicant) error) *fabric.Endpoint {
			return must(n.Endpoint(s.ctx, fmt.Sprint(n.IPv4(), ":1"), fabric.EndpointOptions{Admit: admit}))
		}
		ep := open(hub, func(a fabric.Applicant) error {
			hub.Stats() // takes the lock of every loop
			if a.TLS != nil || a.Source.AddrPort().Addr() == slow.IPv4() {
				s.sleep(peerTimeout / 2)
				return errors.New("no")
			}
			return nil
		})
		waiting := s.Go("slow", func() { wantErr(s, "the slow one's send", open(slow, nil).Send(s.ctx, ep.Addr(), nil), fabric.ErrAuth) })
		s.sleep(moment)
		s.within(moment, "another peer's message", func() { s.senderOf(open(quick, nil), ep) })
		check(waiting.Wait(s.ctx))
	})
}

// An endpoint that advertises its other address is dialled there, to check that.
func TestAClaimIsCheckedOverTLSWithTheSameIdentity(t *testing.T) {
	for listensAs, guest := range map[string]bool{"peer": false, "other": true} {
		t.Run(listensAs, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				hub, _ := s.certified("hub", "hub", fabric.EndpointOptions{})
				n := s.node("peer", fabric.Config{})
				config, dialsAs := ourCA.Config(listensAs, n.IPv6().String()), ourCA.Issue("peer", n.IPv6().String())
				config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &dialsAs, nil }
				ep := must(n.Endpoint(s.ctx, ":1", fabric.EndpointOptions{TLS: config, Advertise: n.IPv6().String()}))
				if from := s.senderOf(ep, hub); from.Guest() != guest || from.AddrPort() != ep.Addr().AddrPort() {
					s.Fatalf("the message came from %v", from)
				}
			})
		})
	}
}

func TestAPeerWithAnotherIdentityGetsAnotherConn(t *testing.T) {
	for next, same := range map[string]bool{"peer": true, "other": false} {
		t.Run(next, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				hub, hubHost := s.certified("hub", "hub", fabric.EndpointOptions{})
				var certificate tls.Certificate
				cfg := tlsOf("", showing(&certificate))
				cfg.NoResume = true
				n := s.node("peer", cfg)
				certificate = ourCA.Issue("peer", n.IPv4().String())
				ep := must(n.Endpoint(s.ctx, fmt.Sprint(n.IPv4(), ":1"), fabric.EndpointOptions{}))
				first := must(hub.Peer(s.senderOf(ep, hub)))
				s.sleep(peerTimeout / 2) // for the message to be confirmed
				certificate = ourCA.Issue(next, n.IPv4().String())
				s.Reset(n.Host, hubHost)
				s.sleep(moment)
				second := must(hub.Peer(s.senderOf(ep, hub)))
				if (first == second) != same || subjectOf(second.Info().TLS) != next || subjectOf(first.Info().TLS) != "peer" {
					s.Fatalf("the first Conn has %+v, and the second %+v", first.Info(), second.Info())
				}
				s.sleep(peerTimeout / 2)
			})
		})
	}
}

// What a dial would refuse must not get that address's messages by dialling first.
func TestADialerIsHeldToTheCertificateThatADialWouldNeed(t *testing.T) {
	otherCA := tlstest.NewAuthority("other")
	for name, c := range map[string]struct {
		clientAuth tls.ClientAuthType
		issue      func(ip string) tls.Certificate
		guest      bool
	}{
		"right, and shown":     {tls.RequireAndVerifyClientCert, func(ip string) tls.Certificate { return ourCA.Issue(ip) }, false},
		"right, and not asked": {tls.NoClientCert, func(ip string) tls.Certificate { return ourCA.Issue(ip) }, false},
		"of another name":      {tls.RequireAndVerifyClientCert, func(string) tls.Certificate { return ourCA.Issue("other") }, true},
		"untrusted, and shown": {tls.RequireAnyClientCert, func(ip string) tls.Certificate { return otherCA.Issue(ip) }, true},
		"untrusted, not asked": {tls.NoClientCert, func(ip string) tls.Certificate { return otherCA.Issue(ip) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				open := func(host string, change func(config *tls.Config, ip string)) *fabric.Endpoint {
					n := s.node(host, fabric.Config{})
					config := ourCA.Config(n.IPv4().String())
					change(config, n.IPv4().String())
					ep := must(n.Endpoint(s.ctx, fmt.Sprint(n.IPv4(), ":2000"), fabric.EndpointOptions{TLS: config}))
					s.atEnd(ep.Abort)
					return ep
				}
				hub := open("hub", func(config *tls.Config, _ string) { config.ClientAuth = c.clientAuth })
				peer := open("peer", func(config *tls.Config, ip string) {
					config.Certificates = []tls.Certificate{c.issue(ip)}
					config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
				})
				from := s.senderOf(peer, hub)
				if err := hub.Send(s.ctx, peer.Addr(), nil); from.Guest() != c.guest || errors.Is(err, fabric.ErrAuth) != c.guest {
					s.Fatalf("the message came from %v, and a send to the address gave %v", from, err)
				}
			})
		})
	}
}

func TestAListenersSuccessorResumesItsTLSConnections(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.node("client", fabric.Config{TLS: ourCA.Config("client")}), s.node("server", fabric.Config{})
		listen := func() *fabric.Listener {
			return must(server.Fabric.Listen(s.ctx, ":2000", fabric.ListenOptions{TLS: ourCA.Config("server")}))
		}
		first := listen()
		var far *fabric.Conn
		accepted := s.Go("accept", func() { far = must(must(first.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{})) })
		near := must(client.Fabric.Dial(s.ctx, "server:2000", fabric.DialOptions{}))
		check(accepted.Wait(s.ctx))
		check(first.Close())
		listen()
		s.Reset(client.Host, server.Host)
		s.exchange(near, far)
		check(near.Close())
	})
}
