package sim_test

// Each script here runs on the model and, on Linux, on the real kernel over loopback.
// Where they differ, the model is wrong.

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

func TestParityModel(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(10) {
				w := sim.New(sim.Config{Seed: seed})
				h := w.AddHost("host", sim.HostConfig{})
				run(t, w, func(context.Context) {
					r := newModelRig(t, h)
					defer r.finish()
					script(r)
				})
			}
		})
	}
}

var scripts = map[string]func(*rig){
	"unconnected": func(r *rig) {
		fd := r.socket(local4, core.TCP)
		r.expect(fd, out, out|hup)
		r.read(fd, "", core.ENOTCONN)
		r.write(fd, "x", core.EPIPE)
		r.want("shutdown", r.CloseWrite(fd), core.ENOTCONN)
		_, _, errno := r.Accept(fd)
		r.want("accept", errno, core.EINVAL)
	},
	"refused": func(r *rig) {
		_, addr := r.bound(local4, core.TCP)
		fd := r.connect(addr)
		r.expect(fd, out, in|out|eof|hup)
		r.want("first SO_ERROR", r.SocketError(fd), core.ECONNREFUSED)
		r.want("second SO_ERROR", r.SocketError(fd), 0)
		_, errno := r.PeerAddr(fd)
		r.want("getpeername", errno, core.ENOTCONN)
		r.read(fd, "", 0)
		r.write(fd, "x", core.EPIPE)
	},
	"peer closed": func(r *rig) {
		client, server := r.pair()
		r.read(client, "", core.EAGAIN)
		r.close(server)
		r.expect(client, in, in|out|eof)
		r.read(client, "", 0)
		r.write(client, "first", 0)
		r.expect(client, hup, in|out|eof|hup)
		r.read(client, "", 0)
		r.write(client, "second", core.EPIPE)
	},
	"half close": func(r *rig) {
		client, server := r.pair()
		r.write(client, "last", 0)
		r.want("shutdown", r.CloseWrite(client), 0)
		r.write(client, "more", core.EPIPE)
		r.expect(server, eof, in|out|eof)
		r.read(server, "last", 0)
		r.read(server, "", 0)
		r.write(server, "reply", 0)
		r.want("shutdown", r.CloseWrite(server), 0)
		r.expect(client, hup, in|out|eof|hup)
		r.want("SO_ERROR", r.SocketError(client), 0)
		r.read(client, "reply", 0)
		r.read(client, "", 0)
	},
	"data, then RST": func(r *rig) {
		client, server := r.pair()
		r.write(server, "data", 0)
		r.reset(client, server)
		r.read(client, "data", 0)
		r.read(client, "", core.ECONNRESET)
		r.read(client, "", 0)
		r.want("shutdown", r.CloseWrite(client), core.ENOTCONN)
	},
	"data, then RST, writing first": func(r *rig) {
		client, server := r.pair()
		r.write(server, "data", 0)
		r.reset(client, server)
		r.write(client, "x", core.ECONNRESET)
		r.write(client, "x", core.EPIPE)
		r.read(client, "data", 0)
		r.read(client, "", 0)
	},
	"close delivers what is queued": func(r *rig) {
		client, server := r.pair()
		written := r.fill(client)
		r.close(client)
		if n, errno := r.drain(server); n != written || errno != 0 {
			r.Fatalf("read %d bytes of %d, then %s", n, written, errno.Name())
		}
	},
	"close with unread input loses what is queued": func(r *rig) {
		client, server := r.pair()
		written := r.fill(server)
		r.write(client, "unread", 0)
		r.wait(server, in, rigPatience)
		r.close(server)
		r.wait(client, hup, rigPatience)
		if n, errno := r.drain(client); n == 0 || n >= written || errno != core.ECONNRESET {
			r.Fatalf("read %d bytes of %d, then %s", n, written, errno.Name())
		}
	},
	"RST before accept": func(r *rig) {
		listener, addr := r.listen()
		client := r.connect(addr)
		r.expect(client, out, out)
		r.expect(listener, in, in)
		r.linger(client)
		r.close(client)
		r.settle(10 * time.Millisecond)
		server, _ := r.accept(listener)
		r.expect(server, hup, in|out|eof|hup)
		r.read(server, "", core.ECONNRESET)
	},
	"reset on close": func(r *rig) {
		client, server := r.pair()
		r.want("SO_LINGER", r.SetOption(client, core.ResetOnClose, 1), 0)
		r.close(client)
		r.expect(server, hup, in|out|eof|hup)
		r.read(server, "", core.ECONNRESET)
	},
	"closing a listener resets its queue": func(r *rig) {
		listener, addr := r.listen()
		client := r.connect(addr)
		r.expect(listener, in, in)
		r.close(listener)
		r.expect(client, hup, in|out|eof|hup)
		r.read(client, "", core.ECONNRESET)
	},
	"EMFILE": func(r *rig) {
		listener, addr := r.listen()
		r.connect(addr)
		r.expect(listener, in, in)
		restore := r.exhaust()
		_, _, accepting := r.Accept(listener)
		_, opening := r.Socket(core.IPv4, core.TCP)
		restore()
		r.want("accept", accepting, core.EMFILE)
		r.want("socket", opening, core.EMFILE)
		r.accept(listener)
	},
	"backlog 1": func(r *rig) {
		listener, addr := r.listen()
		for range 2 {
			r.expect(r.connect(addr), out, out)
		}
		r.settle(10 * time.Millisecond)
		third := r.connect(addr)
		if r.wait(third, in|out, 50*time.Millisecond) {
			r.Fatal("a third connect ended")
		}
		r.want("SO_ERROR", r.SocketError(third), 0)
		r.write(third, "x", core.EAGAIN)
		r.accept(listener)
		r.expect(third, out, out) // once its SYN is sent again
	},
	"lowest free descriptor": func(r *rig) {
		first, second := r.socket(local4, core.TCP), r.socket(local4, core.TCP)
		r.want("epoll_add", r.poller.Add(first, out, 1), 0)
		r.close(first)
		r.close(second)
		if again := r.socket(local4, core.TCP); again != first {
			r.Fatalf("got descriptor %d, want %d", again, first)
		}
		if events := r.poll(); events != 0 {
			r.Fatalf("a watch outlived its socket: %04b", events)
		}
	},
	"watches": func(r *rig) {
		client, _ := r.pair()
		r.want("modify before add", r.poller.Modify(client, in, 1), core.ENOENT)
		r.want("add", r.poller.Add(client, in, 1), 0)
		r.want("second add", r.poller.Add(client, in, 1), core.EEXIST)
		before := r.poll()
		r.want("modify", r.poller.Modify(client, out, 1), 0)
		if first, second := r.poll(), r.poll(); before != 0 || first != out || second != out {
			r.Fatalf("polls gave %04b, %04b and %04b", before, first, second)
		}
		r.want("remove", r.poller.Remove(client), 0)
		r.want("second remove", r.poller.Remove(client), core.ENOENT)
	},
	"bind": func(r *rig) {
		listener, addr := r.listen()
		r.want("second bind", r.Bind(listener, local4), core.EINVAL)
		fd := r.socket(local4, core.TCP)
		r.want("reuse", r.SetOption(fd, core.ReuseAddr, 1), 0)
		r.want("same address", r.Bind(fd, addr), core.EADDRINUSE)
		r.want("wildcard", r.Bind(fd, netip.AddrPortFrom(any4.Addr(), addr.Port())), core.EADDRINUSE)
		r.want("late port", r.SetOption(fd, core.LatePort, 1), 0)
		r.want("bind", r.Bind(fd, local4), 0)
		if got, _ := r.LocalAddr(fd); got != local4 {
			r.Fatalf("with a late port the address is %v", got)
		}
		r.want("no probes", r.SetOption(fd, core.KeepAliveCount, 0), core.EINVAL)
	},
	"dual stack": func(r *rig) {
		listener := r.socket(any6, core.TCP)
		r.want("both families", r.SetOption(listener, core.V6Only, 0), 0)
		r.want("bind", r.Bind(listener, any6), 0)
		r.want("listen", r.Listen(listener, 2), 0)
		addr, _ := r.LocalAddr(listener)
		for to, seen := range map[netip.AddrPort]string{local4: "::ffff:127.0.0.1", local6: "::1"} {
			client := r.connect(netip.AddrPortFrom(to.Addr(), addr.Port()))
			source, _ := r.LocalAddr(client)
			if _, peer := r.accept(listener); peer != netip.AddrPortFrom(netip.MustParseAddr(seen), source.Port()) {
				r.Fatalf("a peer at %v is seen as %v", source, peer)
			}
		}
	},
	"connect to self": func(r *rig) {
		fd, addr := r.bound(local4, core.TCP)
		r.want("connect", r.Connect(fd, addr), core.EINPROGRESS)
		r.expect(fd, out, out)
		r.write(fd, "echo", 0)
		r.expect(fd, in, in|out)
		r.read(fd, "echo", 0)
	},
	"datagrams": func(r *rig) {
		receiver, to := r.bound(local4, core.UDP)
		sender, from := r.bound(local4, core.UDP)
		r.expect(receiver, out, out)
		packets := []core.Packet{{Buf: make([]byte, 10)}}
		_, errno := r.ReadPackets(receiver, packets)
		r.want("recvmmsg", errno, core.EAGAIN)
		r.send(sender, to, 65508, core.EMSGSIZE)
		for _, size := range []int{0, 10, 2000} {
			r.send(sender, to, size, 0)
			r.expect(receiver, in, in|out)
			if n, _ := r.ReadPackets(receiver, packets); n != 1 || packets[0].Len != size || packets[0].Addr != from {
				r.Fatalf("%d bytes from %v came as %d from %v", size, from, packets[0].Len, packets[0].Addr)
			}
		}
	},
	"a datagram's local address": func(r *rig) {
		for _, wildcard := range []netip.AddrPort{any4, any6} {
			server, bound := r.bound(wildcard, core.UDP)
			r.want("IP_PKTINFO", r.SetOption(server, core.PacketInfo4, 1), 0)
			client, _ := r.bound(local4, core.UDP)
			second := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), bound.Port())
			r.send(client, second, 1, 0)
			r.expect(server, in, in|out)
			packets := []core.Packet{{Buf: make([]byte, 1)}}
			if n, _ := r.ReadPackets(server, packets); n != 1 || packets[0].Local != second.Addr() {
				r.Fatalf("a datagram for %v came to %v", second, packets[0].Local)
			}
			_, errno := r.WritePackets(server, packets)
			r.want("sendmmsg", errno, 0)
			r.expect(client, in, in|out)
			if n, _ := r.ReadPackets(client, packets); n != 1 || packets[0].Addr != second || packets[0].Local.IsValid() {
				r.Fatalf("the answer from %v came as %+v", second, packets[0])
			}
		}
	},
	"a full buffer drops datagrams": func(r *rig) {
		const sent = 30
		receiver, to := r.bound(local4, core.UDP)
		r.want("SO_RCVBUF", r.SetOption(receiver, core.ReceiveBuffer, 4096), 0)
		sender := r.socket(local4, core.UDP)
		for range sent {
			r.wait(sender, out, rigPatience)
			r.send(sender, to, 1000, 0)
		}
		r.settle(10 * time.Millisecond)
		if n, _ := r.ReadPackets(receiver, make([]core.Packet, sent)); n == 0 || n == sent {
			r.Fatalf("%d of %d datagrams were kept", n, sent)
		}
	},
}
