//go:build linux

package conformance

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

// playOn runs a part of t on a host. The part's first word says whether it is Plain.
func playOn(t *testing.T, h *netns.Host, test string, cfg fabric.Config, part ...string) *cmdtest.Process {
	return cmdtest.Start(t, h.Command(rerun(test, append([]string{strconv.FormatBool(cfg.Plain)}, part...)...)))
}

// namespacePart returns what playOn was given.
func namespacePart() (cfg fabric.Config, part []string) {
	if part = childPart(); len(part) == 0 {
		return cfg, nil
	}
	return fabric.Config{Plain: part[0] == "true"}, part[1:]
}

func wantPassed(t *testing.T, children ...*cmdtest.Process) {
	t.Helper()
	for _, child := range children {
		if result := child.Wait(); result.Err != nil {
			t.Fatal(result)
		}
	}
}

// An endpoint on the wildcard publishes an address that another host can use, even on a host
// whose name stands for loopback. Where it cannot tell which, it fails with an error that
// names the setting.
func TestEndpointAdvertisesAcrossNamespaces(t *testing.T) {
	if cfg, part := namespacePart(); part != nil {
		playAdvertising(t, cfg, part[0], part[1:])
		return
	}
	test := t.Name()
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		hosts := netns.Bridge(t, 2)
		reaches := func(want string, advertise ...string) {
			server := playOn(t, hosts[0], test, cfg, append([]string{"server"}, advertise...)...)
			addr := cmdtest.Await(t, server, `at (`+want+`:\d+)\n`)[1]
			wantPassed(t, playOn(t, hosts[1], test, cfg, "client", addr), server)
		}
		reaches(hosts[0].IP.String())

		const second = "192.0.2.200"
		hosts[0].Run("ip address add %s/24 dev eth0", second)
		cmdtest.Await(t, playOn(t, hosts[0], test, cfg, "server"), `invalid argument.*set EndpointOptions.Advertise`)
		reaches(second, second)
	})
}

func playAdvertising(t *testing.T, cfg fabric.Config, role string, args []string) {
	if role == "client" {
		s := stationAt(t, cfg, ":0", fabric.EndpointOptions{})
		server := must(s.fabric.Resolve(s.ctx, args[0]))
		s.do(fabric.Op{Kind: fabric.Send, Addr: server, Buf: []byte(s.Addr().String())})
		s.hear(server, "dialled back")
		return
	}
	if name := must(os.Hostname()); !must(net.LookupIP(name))[0].IsLoopback() {
		t.Fatalf("%s does not stand for loopback", name)
	}
	var opts fabric.EndpointOptions
	if len(args) > 0 {
		opts.Advertise = args[0]
	}
	s, buf := stationAt(t, cfg, ":0", opts), make([]byte, 64)
	fmt.Println("at", s.Addr())
	done := s.do(fabric.Op{Kind: fabric.Recv, Buf: buf})
	if done.Addr.String() != string(buf[:done.N]) {
		t.Fatalf("%s is known as %v", buf[:done.N], done.Addr)
	}
	// A new connection shows that each side is dialled, and known, by its published address.
	s.Remove(done.Addr)
	s.do(fabric.Op{Kind: fabric.Send, Addr: done.Addr, Buf: []byte("dialled back")})
	_, _ = s.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Addr: done.Addr}) // it ends when the client has gone
}

// The peer cannot be dialled back. The server replies and reaches the client's memory over the
// inbound connection, and once that is gone its operations fail promptly.
func TestEndpointBehindAFirewall(t *testing.T) {
	if cfg, part := namespacePart(); len(part) == 1 {
		playFirewalledServer(t, cfg)
		return
	} else if part != nil {
		playFirewalledClient(t, cfg, part[1])
		return
	}
	test := t.Name()
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		hosts := netns.Bridge(t, 2)
		hosts[1].Run("nft add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; } ; " +
			"add rule inet wall in tcp flags & (syn|ack) == syn drop")
		server := playOn(t, hosts[0], test, cfg, "server")
		client := playOn(t, hosts[1], test, cfg, "client", cmdtest.Await(t, server, `at (\S+)\n`)[1])
		wantPassed(t, server, client)
	})
}

func playFirewalledServer(t *testing.T, cfg fabric.Config) {
	s := stationAt(t, cfg, ":0", fabric.EndpointOptions{})
	fmt.Println("at", s.Addr())
	var client fabric.Addr
	for round := range 2 {
		var key fabric.Key
		request, got := make([]byte, fabric.KeySize), make([]byte, 64)
		conn := s.do(fabric.Op{Kind: fabric.Recv, Buf: request}).Conn
		check(t, key.UnmarshalBinary(request))
		check(t, conn.Write(s.ctx, key, 0, pattern(round, 64)))
		check(t, conn.Read(s.ctx, key, 0, got))
		if !bytes.Equal(got, pattern(round, 64)) {
			t.Fatal("the read differs from the write")
		}
		check(t, conn.Send(s.ctx, []byte("reply")))

		// The client cuts the link. A write is refused at once, with no dial to wait for.
		client = s.collect(s.events, 1)[0].Addr
		_, err := s.queue.Post(fabric.Op{Kind: fabric.Write, Conn: conn, Key: key})
		wantErr(t, err, fabric.ErrNotExecuted)
	}
	// A send by address asks for a dial. Without the firewall that would be refused.
	wantErr(t, s.Send(soon(t), client, nil), fabric.ErrTimeout, fabric.ErrNotExecuted)
}

func playFirewalledClient(t *testing.T, cfg fabric.Config, addr string) {
	for round := range 2 {
		s, memory := stationAt(t, cfg, ":0", fabric.EndpointOptions{}), make([]byte, 64)
		server, region := must(s.fabric.Resolve(s.ctx, addr)), must(s.fabric.Register(memory, fabric.RegionOptions{Access: allAccess}))
		check(t, s.Send(s.ctx, server, must(region.Key().MarshalBinary())))
		s.hear(server, "reply")
		check(t, region.Close())
		if !bytes.Equal(memory, pattern(round, 64)) {
			t.Fatal("the server's write is not there")
		}
		s.Remove(server)
	}
}
