package service

import (
	"errors"
	"slices"
	"strings"

	"github.com/fabric/fabric"
)

// The schemes that force a transport.
const (
	TCPScheme  = "tcp://"
	RDMAScheme = "rdma://"
)

// Scheme returns TCPScheme or RDMAScheme if addr starts with it, in upper or lower case, and
// otherwise "".
func Scheme(addr string) string {
	for _, scheme := range []string{TCPScheme, RDMAScheme} {
		if strings.HasPrefix(strings.ToLower(addr), scheme) {
			return scheme
		}
	}
	return ""
}

// Devices returns the ports of this machine's RDMA devices, active or not.
func Devices(f *fabric.Fabric) []fabric.Info {
	found, _ := f.Discover(fabric.Hints{Transport: "verbs", Type: fabric.Connected}) // "fabric info" reports the error
	return slices.DeleteFunc(found, func(in fabric.Info) bool { return in.Device == "" })
}

// WithBuffer runs work with n bytes that conn's RDMA device, if it has one, moves
// without a copy. No peer can reach them unasked.
func WithBuffer(f *fabric.Fabric, conn *fabric.Conn, n int, work func([]byte) error) error {
	buf := make([]byte, n)
	if n > 0 && conn.Info().Device != "" {
		region, err := f.Register(buf, fabric.RegionOptions{})
		if err != nil {
			return err
		}
		defer region.Close()
	}
	return work(buf)
}

// Fallback says in words why a connection is on TCP. It is empty unless the
// user had reason to expect another transport.
func (r Remote) Fallback(info fabric.ConnInfo) string {
	if info.Fallback == nil || Wanted(info) == "verbs" && !r.WantsVerbs && len(Devices(r.Fabric)) == 0 {
		return ""
	}
	return "fell back to TCP: " + strings.TrimPrefix(info.Fallback.Error(), "fabric: ")
}

// Wanted names the transport that a connection's Fallback is about.
func Wanted(info fabric.ConnInfo) string {
	if why, ok := errors.AsType[*fabric.Error](info.Fallback); ok && strings.HasPrefix(why.Op, "shm") {
		return "shm"
	}
	return "verbs"
}

// Settle returns r with its later connections held to the transport of an earlier
// one. Each would otherwise choose again, and wait for a probe that is known to fail.
func (r Remote) Settle(info fabric.ConnInfo) Remote {
	r.transport = info.Transport
	if info.Fallback != nil && Scheme(r.Addr) == "" {
		r.scheme = TCPScheme
		if _, rest, ok := strings.Cut(r.Addr, "://"); ok { // as libfabric prints it
			r.Addr = rest
		}
	}
	return r
}
