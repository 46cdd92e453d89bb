package scenes

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestHealthChecksAreNotRefusals(t *testing.T) {
	stage(t, 4, func(s *scene) {
		var log bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
		server, prober := s.node("server", fabric.Config{Logger: logger}), s.AddHost("prober", sim.HostConfig{})
		streams := must(server.ListenStream(s.ctx, ":0", fabric.ListenOptions{}))
		endpoint := must(server.Endpoint(s.ctx, ":0", fabric.EndpointOptions{}))
		for _, addr := range []fabric.Addr{server.listener.Addr(), streams.Addr().(fabric.Addr), endpoint.Addr()} {
			for _, leave := range []func(*sim.Socket){(*sim.Socket).Close, (*sim.Socket).Abort} {
				for _, stay := range []time.Duration{0, time.Second} {
					probe := must(prober.Dial(s.ctx, netip.AddrPortFrom(server.IPv4(), addr.AddrPort().Port())))
					s.sleep(stay)
					leave(probe)
				}
			}
		}
		s.sleep(time.Second)
		stats := server.Stats()
		check(server.Close()) // which flushes the log
		if stats.RefusedHandshakes+stats.AcceptErrors > 0 || stats.PendingHandshakes > 0 || log.Len() > 0 {
			s.Fatalf("%+v\n%s", stats, &log)
		}
	})
}

func TestListenerDialsItsOwnAddress(t *testing.T) {
	onNICs(t, 2, func(s *scene, w way) {
		n := s.nodeWith("host", fabric.Config{}, w.nic, w.scheme)
		accepted := s.Go("accept", func() { n.accept(nil) })
		conn := must(n.Fabric.Dial(s.ctx, n.scheme+n.listener.Addr().String(), fabric.DialOptions{UDP: n.udp}))
		check(accepted.Wait(s.ctx))
		if ip := conn.RemoteAddr().AddrPort().Addr(); ip.IsUnspecified() || ip.IsLoopback() == (w.scheme == byCM) {
			s.Fatalf("%v has led to %v", n.listener.Addr(), ip)
		}
	})
}

func TestDatagramsAnswerFromTheDialledAddress(t *testing.T) {
	stage(t, 4, func(s *scene) {
		n := s.node("host", fabric.Config{})
		server := must(n.Endpoint(s.ctx, ":7000", fabric.EndpointOptions{Datagram: true}))
		client := must(n.Endpoint(s.ctx, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true}))
		for _, host := range []any{"127.0.0.2", n.IPv4(), "127.0.0.3", "127.0.0.1"} {
			dialled := must(n.Resolve(s.ctx, fmt.Sprint(host, ":7000")))
			check(client.Send(s.ctx, dialled, nil))
			_, asker, err := server.Recv(s.ctx, nil)
			check(err)
			check(server.Send(s.ctx, asker, nil))
			if _, from, err := client.Recv(s.ctx, nil); err != nil || from != dialled {
				s.Fatalf("%v has answered from %v: %v", dialled, from, err)
			}
		}
	})
}

func TestAWildcardListenerWorksWithoutIPv6(t *testing.T) {
	play(t, 0, func(s *scene) {
		server := s.nodeOn(s.AddHost("server", sim.HostConfig{NoIPv6: true}), fabric.Config{}, "")
		if addr := server.listener.Addr().AddrPort().Addr(); !addr.Is4() {
			s.Fatalf("it listens on %v", addr)
		}
		s.serves(s.node("client", fabric.Config{}), server)
	})
}
