package scenes

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
)

var ourCA, otherCA = tlstest.NewAuthority("ours"), tlstest.NewAuthority("other")

// tlsOf returns the configuration of a host, after some changes.
func tlsOf(name string, changes ...func(*tls.Config)) fabric.Config {
	config := ourCA.Config(name)
	for _, change := range changes {
		change(config)
	}
	return fabric.Config{TLS: config}
}

// showing makes a side show whichever certificate the variable has at the time.
func showing(certificate *tls.Certificate) func(*tls.Config) {
	return func(c *tls.Config) {
		c.Certificates = nil
		c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate, nil }
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
}

func subjectOf(state *tls.ConnectionState) string {
	return state.VerifiedChains[0][0].Subject.CommonName
}

func wantWords(t judge, got, kind error, words string) {
	t.Helper()
	if !errors.Is(got, kind) || !strings.Contains(got.Error(), words) {
		t.Fatalf("got %v, want %q with the words %q", got, kind, words)
	}
}

func TestCertificatesAreSeenBeforeAcceptAndAfter(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		l := must(server.Fabric.Listen(s.ctx, ":1", fabric.ListenOptions{TLS: ourCA.Config("server")}))
		var far *fabric.Conn
		accepting := s.Go("accept", func() {
			request := must(l.Next(s.ctx))
			if got := subjectOf(request.TLS()); got != "client" {
				s.Fatalf("the request is from %q", got)
			}
			far = must(request.Accept(s.ctx, fabric.AcceptOptions{}))
		})
		near := must(client.Fabric.Dial(s.ctx, "server:1", fabric.DialOptions{TLS: ourCA.Config("client")}))
		check(accepting.Wait(s.ctx))
		s.exchange(near, far)
		if ours, theirs := near.Info().TLS, far.Info().TLS; subjectOf(ours) != "server" || subjectOf(theirs) != "client" || theirs.ServerName != "server" {
			s.Fatalf("the two ends have %+v and %+v", ours, theirs)
		}
		if other, _ := s.connect(client, server); other.Info().TLS != nil {
			s.Fatal("another listener of that Fabric has TLS")
		}
	})
}

func TestARefusalByTLSNamesItsCauseAtOnce(t *testing.T) {
	errRevoked := errors.New("revoked")
	revoked := func(c *tls.Config) { c.VerifyConnection = func(tls.ConnectionState) error { return errRevoked } }
	withSecret := fabric.Config{Secret: []byte("sesame")}
	for name, c := range map[string]struct {
		client, server fabric.Config
		words          string
		cause          func(error) bool
	}{
		"unknown server": {tlsOf("client"), tlsOf("server", showing(new(otherCA.Issue("server")))), "this side does not trust", isA[x509.UnknownAuthorityError]},
		"another name":   {tlsOf("client"), tlsOf("impostor"), "this side does not trust", isA[x509.HostnameError]},
		"no roots":       {tlsOf("client", func(c *tls.Config) { c.RootCAs = x509.NewCertPool() }), tlsOf("server"), "this side does not trust", isA[*tls.CertificateVerificationError]},
		"unknown client": {tlsOf("client", showing(new(otherCA.Issue("client")))), tlsOf("server"), "the peer does not trust", nil},
		"no certificate": {tlsOf("client", showing(new(tls.Certificate))), tlsOf("server"), "wants a client certificate", nil},
		"our callback":   {tlsOf("client", revoked), tlsOf("server"), "this side has refused", func(err error) bool { return errors.Is(err, errRevoked) }},
		"its callback":   {tlsOf("client"), tlsOf("server", revoked), "the peer does not trust", nil},
		"a panic": {tlsOf("client", func(c *tls.Config) {
			c.VerifyConnection = func(tls.ConnectionState) error { panic("unforeseen") }
		}), tlsOf("server"), "has panicked: unforeseen", nil},
		"dialer without":         {fabric.Config{}, tlsOf("server"), "the listener needs TLS", nil},
		"dialer with a secret":   {withSecret, tlsOf("server"), "the listener needs TLS", nil},
		"listener without":       {tlsOf("client"), fabric.Config{}, "the peer does not speak it", nil},
		"listener with a secret": {tlsOf("client"), withSecret, "the peer does not speak it", nil},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				client, server := s.node("client", c.client), s.node("server", c.server)
				s.within(moment, "the refusal", func() {
					_, err := client.Fabric.Dial(s.ctx, fmt.Sprint("server:", port), fabric.DialOptions{WaitForListener: true})
					wantWords(s, err, fabric.ErrAuth, c.words)
					if c.cause != nil && !c.cause(err) {
						s.Fatalf("the cause of %v cannot be reached", err)
					}
				})
				s.sleep(moment)
				if stats := server.Stats(); stats.RefusedHandshakes == 0 || stats.PendingHandshakes != 0 {
					s.Fatalf("the server has %+v", stats)
				}
			})
		})
	}
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func TestALibfabricDialerIsToldOfTLS(t *testing.T) {
	stage(t, 2, func(s *scene) {
		_, err := s.node("client", fabric.Config{Plain: true}).dial(s.node("server", tlsOf("server")), nil)
		if e, _ := errors.AsType[*fabric.Error](err); !errors.Is(err, fabric.ErrRejected) || string(e.Data) != "this listener needs TLS" {
			s.Fatalf("the dial gave %v", err)
		}
	})
}

// libfabric closes a connection whose first bytes it does not know.
func TestAListenerThatAnswersNoTLSIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		hangsUp bool
		kind    error
		words   string
	}{"closes": {true, fabric.ErrReset, "a C peer has no TLS"}, "is silent": {false, fabric.ErrTimeout, "did not finish the TLS handshake"}} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				l := must(s.AddHost("server", sim.HostConfig{}).Listen(port))
				ctx, stop := s.WithCancel(s.ctx)
				serving := s.Go("server", func() {
					for c.hangsUp {
						socket, err := l.Accept(ctx)
						if err != nil {
							return
						}
						must(socket.Read(ctx, make([]byte, 32)))
						socket.Close()
					}
				})
				_, err := s.node("client", tlsOf("client")).Fabric.Dial(s.ctx, fmt.Sprint("server:", port), fabric.DialOptions{})
				wantWords(s, err, c.kind, c.words)
				stop()
				check(serving.Wait(s.ctx))
				l.Close()
			})
		})
	}
}

func TestWhatTLSCannotCoverIsRefused(t *testing.T) {
	play(t, 0, func(s *scene) {
		n := s.nodeWith("host", tlsOf("host"), sim.NICConfig{Kind: sim.RoCE}, "")
		f := n.Fabric
		for words, err := range map[string]error{
			"datagrams cannot be encrypted": errOf(f.Endpoint(s.ctx, ":1", fabric.EndpointOptions{Datagram: true})),
			"over UDP cannot be encrypted":  errOf(f.Dial(s.ctx, "host:1", fabric.DialOptions{UDP: true})),
			"leave UDP off":                 errOf(f.Listen(s.ctx, ":1", fabric.ListenOptions{UDP: true})),
			"rdma:// cannot be encrypted":   errOf(f.Dial(s.ctx, "rdma://host:1", fabric.DialOptions{})),
			"dapl:// cannot be encrypted":   errOf(f.Dial(s.ctx, "dapl://host:1", fabric.DialOptions{})),
			"use a Fabric without":          errOf(f.Listen(s.ctx, "dapl://:1", fabric.ListenOptions{})),
			"leave the scheme out":          errOf(f.Endpoint(s.ctx, "rdma://host:1", fabric.EndpointOptions{})),
		} {
			wantWords(s, err, errors.ErrUnsupported, words)
		}
		for _, info := range must(f.Discover(fabric.Hints{})) {
			if covered := info.Transport == "tcp"; covered != (info.Unavailable == nil) {
				s.Fatalf("Discover has %+v", info)
			}
		}
		open := func(cfg fabric.Config) error {
			cfg.Host = n.Host
			return errOf(fabric.Open(cfg))
		}
		for words, err := range map[string]error{
			"needs Certificates":    errOf(f.Listen(s.ctx, ":1", fabric.ListenOptions{TLS: new(tls.Config)})),
			"at most TLS 1.2":       errOf(f.Dial(s.ctx, "host:1", fabric.DialOptions{TLS: &tls.Config{MaxVersion: tls.VersionTLS12}})),
			"Config.Plain":          open(fabric.Config{Plain: true, TLS: new(tls.Config)}),
			"needs a Config.Secret": open(fabric.Config{AcceptSecrets: [][]byte{{1}}}),
			"[1] is empty":          open(fabric.Config{Secret: []byte{1}, AcceptSecrets: [][]byte{{2}, {}}}),
		} {
			wantWords(s, err, fabric.ErrInvalid, words)
		}
	})
}

func TestVerbsFollowsTLSOnlyIfBothSidesAsk(t *testing.T) {
	for _, asks := range [][2]bool{{false, false}, {true, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprint(asks), func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				var nodes [2]*node
				for i, name := range []string{"client", "server"} {
					cfg := tlsOf(name)
					cfg.RDMA.Unencrypted = asks[i]
					nodes[i] = s.nodeWith(name, cfg, sim.NICConfig{Kind: sim.RoCE}, "")
				}
				near, far := s.connect(nodes[0], nodes[1])
				s.exchange(near.Conn, far.Conn)
				for i, e := range []*end{near, far} {
					info := e.Info()
					if info.TLS == nil || (info.Transport == "verbs") != (asks[0] && asks[1]) {
						s.Fatalf("end %d has %+v", i, info)
					}
					if !asks[i] {
						wantWords(s, info.Fallback, errors.ErrUnsupported, "RDMAConfig.Unencrypted")
					}
				}
			})
		})
	}
}

// longHello is a record that begins a ClientHello of 60,000 bytes.
var longHello = []byte{22, 3, 1, 0, 4, 1, 0, 0xea, 0x60}

func TestStalledTLSHandshakesHoldUpNoHonestClient(t *testing.T) {
	const maxPending, grace = 8, 250 * time.Millisecond
	for name, behave := range map[string]func(*scene, context.Context, *sim.Socket){
		"silent": func(*scene, context.Context, *sim.Socket) {},
		"half a record": func(_ *scene, ctx context.Context, socket *sim.Socket) {
			_ = socket.Write(ctx, []byte{22, 3, 1, 9, 0, 1})
		},
		"a byte at a time": func(s *scene, ctx context.Context, socket *sim.Socket) {
			err := socket.Write(ctx, longHello)
			for err == nil && s.Sleep(ctx, 20*time.Millisecond) == nil {
				err = socket.Write(ctx, []byte{22, 3, 1, 0, 1, 0})
			}
		},
		"not a hello": func(_ *scene, ctx context.Context, socket *sim.Socket) {
			_ = socket.Write(ctx, []byte{22, 3, 1, 0, 4, 99, 0, 0, 0})
		},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				client, server, crowd := s.node("client", tlsOf("client")), s.node("server", tlsOf("server")), s.AddHost("crowd", sim.HostConfig{})
				server.relisten(fabric.ListenOptions{MaxPending: maxPending})
				var stalled []*sim.Task
				for range maxPending {
					socket := must(crowd.Dial(s.ctx, addrOf(server.Host)))
					s.atEnd(socket.Close)
					stalled = append(stalled, s.Go("stalled", func() { behave(s, s.ctx, socket) }))
				}
				s.sleep(moment)
				s.within(grace+2*moment, "an honest client's turn", func() {
					near, far := s.connect(client, server)
					s.exchange(near.Conn, far.Conn)
				})
				s.sleep(peerTimeout)
				if stats := server.Stats(); stats.PendingHandshakes != 0 || stats.RefusedHandshakes != maxPending {
					s.Fatalf("after PeerTimeout the server has %+v", stats)
				}
				for _, task := range stalled {
					check(task.Wait(s.ctx))
				}
			})
		})
	}
}

func TestSlowCallbacksHoldUpNobodyElse(t *testing.T) {
	const slow = 40
	stage(t, 2, func(s *scene) {
		var server *node
		var contexts []context.Context
		certificate := ourCA.Issue("server", "slow")
		server = s.node("server", tlsOf("server", func(c *tls.Config) {
			c.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				server.Stats() // takes the lock of every loop
				if hello.ServerName == "slow" {
					contexts = append(contexts, hello.Context())
					s.sleep(peerTimeout / 2)
				}
				return &certificate, nil
			}
		}))
		client := s.node("client", tlsOf("client"))
		near, far := s.connect(client, server)
		var dials []*sim.Task
		for range slow {
			dials = append(dials, s.Go("slow", func() {
				opts := fabric.DialOptions{TLS: tlsOf("client", func(c *tls.Config) { c.ServerName = "slow" }).TLS, Timeout: time.Second}
				wantWords(s, errOf(client.Fabric.Dial(s.ctx, addrOf(server.Host).String(), opts)), fabric.ErrTimeout, "TLS handshake")
			}))
		}
		s.sleep(5 * moment)
		s.within(moment, "an exchange", func() { s.exchange(near.Conn, far.Conn) })
		s.serves(client, server)
		s.sleep(time.Second)
		for i, dial := range dials {
			check(dial.Wait(s.ctx))
			wantErr(s, "the context of a callback whose client has left", contexts[i].Err(), context.Canceled)
		}
	})
}

func TestResumptionNeedsTheSameIdentity(t *testing.T) {
	for name, c := range map[string]struct {
		client, server []string // the names in the next certificates
		resumes        bool
	}{
		"renewed":        {[]string{"client"}, []string{"server"}, true},
		"another client": {[]string{"other"}, []string{"server"}, false},
		"another server": {[]string{"client"}, []string{"other", "server"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				ofClient, ofServer := ourCA.Issue("client"), ourCA.Issue("server")
				client, server := s.node("client", tlsOf("", showing(&ofClient))), s.node("server", tlsOf("", showing(&ofServer)))
				near, far := s.connect(client, server)
				s.exchange(near.Conn, far.Conn)
				ofClient, ofServer = ourCA.Issue(c.client...), ourCA.Issue(c.server...)
				s.Reset(client.Host, server.Host)
				if !c.resumes {
					s.sleep(moment)
					wantErr(s, "the dialer's end", near.Info().Err, fabric.ErrReset)
					if n := client.Stats().Resumptions + server.Stats().Resumptions; n != 0 {
						s.Fatalf("there were %d resumptions", n)
					}
					far.Abort()
					near.Abort()
					return
				}
				s.exchange(near.Conn, far.Conn)
				if info := far.Info(); info.Resumptions != 1 || !info.TLS.PeerCertificates[0].Equal(ofClient.Leaf) {
					s.Fatalf("the acceptor has %+v", info)
				}
			})
		})
	}
}

// Anybody can put a name into a certificate that nobody checks.
func TestAnUncheckedCertificateResumesOnlyWithItsKey(t *testing.T) {
	stage(t, 2, func(s *scene) {
		ofClient := otherCA.Issue("client")
		client := s.node("client", tlsOf("", showing(&ofClient)))
		server := s.node("server", tlsOf("server", func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert }))
		near, far := s.connect(client, server)
		s.Reset(client.Host, server.Host)
		s.exchange(near.Conn, far.Conn)
		ofClient = otherCA.Issue("client")
		s.Reset(client.Host, server.Host)
		s.sleep(moment)
		wantErr(s, "the dialer's end", near.Info().Err, fabric.ErrReset)
		far.Abort()
		near.Abort()
	})
}

func TestASecretIsRotatedOneHostAtATime(t *testing.T) {
	const before, after = "sesame", "barley"
	with := func(secret string, accepted ...string) fabric.Config {
		cfg := fabric.Config{Secret: []byte(secret)}
		for _, other := range accepted {
			cfg.AcceptSecrets = append(cfg.AcceptSecrets, []byte(other))
		}
		return cfg
	}
	stage(t, 2, func(s *scene) {
		var steps []*node
		for i, cfg := range []fabric.Config{with(before), with(before, "rye", after), with(after, before), with(after)} {
			steps = append(steps, s.node(fmt.Sprint("step", i), cfg))
		}
		for i, next := range steps[1:] {
			for _, way := range [][2]*node{{steps[i], next}, {next, steps[i]}} {
				near, far := s.connect(way[0], way[1])
				s.Reset(way[0].Host, way[1].Host) // both must have derived the session's token from the same secret
				s.exchange(near.Conn, far.Conn)
			}
		}
		wantErr(s, "the retired secret", errOf(steps[0].dial(steps[3], nil)), fabric.ErrAuth)
		wantErr(s, "another secret", errOf(s.node("stranger", with("oats")).dial(steps[1], nil)), fabric.ErrAuth)
	})
}

// The keys differ in each run, and so do the numbers in a signature.
func TestARunWithTLSReplays(t *testing.T) {
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384()} {
		certificate := ourCA.IssueFor(must(ecdsa.GenerateKey(curve, rand.Reader)), "server")
		hashes := map[uint64]bool{}
		for range 6 {
			var world *sim.World
			play(t, 1, func(s *scene) {
				world = s.World
				client, server := s.node("client", tlsOf("", showing(&certificate))), s.node("server", tlsOf("", func(c *tls.Config) { c.Certificates[0] = certificate }))
				near, far := s.connect(client, server)
				s.Reset(client.Host, server.Host)
				s.exchange(near.Conn, far.Conn)
			})
			hashes[world.Stats().Hash] = true
		}
		if len(hashes) != 1 {
			t.Errorf("with %s, one seed gave %d different runs", curve.Params().Name, len(hashes))
		}
	}
}
