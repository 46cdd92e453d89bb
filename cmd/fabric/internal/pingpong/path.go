package pingpong

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/fabric/fabric"
)

// A path is where messages go, and come from.
type path struct {
	peer       fabric.Addr
	send, recv fabric.Op // with only their addressing
	shutdown   func(context.Context) error
}

func connected(conn *fabric.Conn, err error) (path, error) {
	if err != nil {
		return path{}, err
	}
	op := fabric.Op{Conn: conn}
	return path{peer: conn.RemoteAddr(), send: op, recv: op, shutdown: conn.Shutdown}, nil
}

// setup makes a path, by way of the control connection.
type setup struct {
	fabric  *fabric.Fabric
	control *control
	scheme  string
	domain  []netip.Addr // the addresses to choose from; nil for any
}

// findDomain returns the addresses of the named interface.
func findDomain(name string) ([]netip.Addr, error) {
	if name == "" {
		return nil, nil
	}
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return nil, fmt.Errorf("-d %s: this machine has no such interface", name)
	}
	addrs, err := iface.Addrs()
	if err != nil {
		return nil, fmt.Errorf("-d %s: %w", name, err)
	}
	var ips []netip.Addr
	for _, addr := range addrs {
		// A link-local address means nothing to the peer without a zone of its own.
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			ips = append(ips, prefix.Addr())
		}
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("-d %s: the interface has no address", name)
	}
	return ips, nil
}

// findDevice returns the addresses of the named RDMA device, or of all.
func findDevice(f *fabric.Fabric, name string) ([]netip.Addr, error) {
	ports, err := f.Discover(fabric.Hints{Transport: "verbs", Type: fabric.Connected})
	if err != nil {
		return nil, err
	}
	var ips []netip.Addr
	why := fmt.Errorf("-d %s: this machine has no such RDMA device; 'fabric info' lists them", name)
	for _, port := range ports {
		switch {
		case name != "" && port.Device != "" && port.Device != name:
		case port.Unavailable != nil:
			why = port.Unavailable
		default:
			why = fmt.Errorf("%s has no IP address, which rdma_cm needs", port.Device)
			ips = append(ips, slices.DeleteFunc(port.Addrs, netip.Addr.IsLinkLocalUnicast)...)
		}
	}
	if len(ips) == 0 {
		return nil, why
	}
	return ips, nil
}

// localAddr returns what to bind. The control connection's own address is the best,
// since the peer is known to reach it.
func (s setup) localAddr() string {
	ip := s.control.conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	if s.domain != nil && !slices.Contains(s.domain, ip) {
		ip = s.domain[max(0, slices.IndexFunc(s.domain, func(other netip.Addr) bool { return other.Is4() == ip.Is4() }))]
	}
	return s.scheme + netip.AddrPortFrom(ip, 0).String()
}

func (s setup) open(ctx context.Context, kind Endpoint) (path, error) {
	ctx, cancel := context.WithTimeout(ctx, s.control.timeout)
	defer cancel()
	switch {
	case kind != Msg:
		return s.connectionless(ctx, kind)
	case s.control.client:
		return s.dial(ctx)
	default:
		return s.accept(ctx)
	}
}

func (s setup) dial(ctx context.Context) (path, error) {
	addr, err := s.control.readName()
	if err != nil {
		return path{}, err
	}
	return connected(s.fabric.Dial(ctx, s.scheme+addr.String(), fabric.DialOptions{}))
}

func (s setup) accept(ctx context.Context) (path, error) {
	l, err := s.fabric.Listen(ctx, s.localAddr(), fabric.ListenOptions{})
	if err != nil {
		return path{}, err
	}
	defer l.Close()
	if err := s.control.sendName(l.Addr()); err != nil {
		return path{}, err
	}
	req, err := l.Next(ctx)
	if err != nil {
		return path{}, fmt.Errorf("the client did not connect (%s): %w", sameFlags, err)
	}
	return connected(req.Accept(ctx, fabric.AcceptOptions{}))
}

// connectionless leaves connecting to the first send, because C answers nobody
// until its own timed loop has begun.
func (s setup) connectionless(ctx context.Context, kind Endpoint) (path, error) {
	ep, err := s.fabric.Endpoint(ctx, s.localAddr(), fabric.EndpointOptions{Datagram: kind == Dgram})
	if err != nil {
		return path{}, err
	}
	// Neither name depends on the other, so both sides can write first.
	if err := s.control.sendName(ep.Addr()); err != nil {
		return path{}, err
	}
	peer, err := s.control.readName()
	// A peer with several addresses need not send from the one that it named.
	return path{peer: peer, send: fabric.Op{Endpoint: ep, Addr: peer}, recv: fabric.Op{Endpoint: ep}, shutdown: ep.Shutdown}, err
}
