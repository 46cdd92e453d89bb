//go:build linux && !fabric_portable

package conformance

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

func only(transports ...string) fabric.Config { return fabric.Config{Transports: transports} }

func available(t *testing.T, cfg fabric.Config) string {
	var names []string
	for _, info := range must(open(t, cfg).Discover(fabric.Hints{})) {
		if info.Unavailable == nil && info.Transport != "verbs" {
			names = append(names, info.Transport)
		}
	}
	return strings.Join(slices.Compact(names), " ")
}

func TestTransportsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"": "tcp udp shm", " \r": "tcp udp shm", "tcp,verbs": "tcp udp", "shm": "shm", "udp": "udp",
		"\ufeff\"TCP, Shm,\"\r": "tcp udp shm", "verbs shm": "shm",
	} {
		t.Setenv(transportsVariable, text)
		wantEqual(t, "what "+text+" allows", available(t, fabric.Config{}), want)
	}
	t.Setenv(transportsVariable, "tcp,sm")
	wantNamed(t, errOf(fabric.Open(fabric.Config{})), fabric.ErrInvalid, `FABRIC_TRANSPORTS names the transport "sm"`)
	wantEqual(t, "what the field allows in its place", available(t, only("shm")), "shm")
	wantNamed(t, errOf(fabric.Open(only("tcp", "rdma"))), fabric.ErrInvalid, `Config.Transports names the transport "rdma"`)
}

func TestAnAddressCannotAskForATransportThatIsLeftOut(t *testing.T) {
	ctx, f := testContext(t), open(t, only("shm"))
	wantNamed(t, errOf(f.Listen(ctx, "tcp://127.0.0.1:0", fabric.ListenOptions{})), errors.ErrUnsupported, "leaves out tcp")
	wantNamed(t, errOf(f.Listen(ctx, "rdma://127.0.0.1:0", fabric.ListenOptions{})), errors.ErrUnsupported, "leaves out verbs")
	wantNamed(t, errOf(f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true})), errors.ErrUnsupported, "leaves out udp")
}

func TestWithoutTCPAConnectionTakesAnotherTransportOrFails(t *testing.T) {
	use(t, inMemory)
	client, server := connect(t, only("shm"))
	wantWorking(t, client.Conn, server.Conn)
	for name, c := range map[string]struct {
		dialer, listener fabric.Config
		kind             error
		why              string
	}{
		"the dialer's":   {only("shm"), only("tcp"), errors.ErrUnsupported, "Config.Transports leaves out tcp, and no other transport can be had: the peer does not offer shared memory"},
		"the listener's": {only("tcp"), only("shm"), errors.ErrUnsupported, "the peer's transports leave out tcp"},
		"to libfabric":   {only("shm"), fabric.Config{Plain: true}, errors.ErrUnsupported, "leaves out tcp"},
		"from libfabric": {fabric.Config{Plain: true}, only("shm"), fabric.ErrRejected, "rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, l := testContext(t), listen(t, open(t, c.listener), fabric.ListenOptions{})
			go func() {
				if request, err := l.Next(ctx); err == nil {
					_, _ = request.Accept(ctx, fabric.AcceptOptions{}) // the dialer's error is the one that tells why
				}
			}()
			wantNamed(t, errOf(open(t, c.dialer).Dial(ctx, l.Addr().String(), fabric.DialOptions{})), c.kind, c.why)
		})
	}
}
