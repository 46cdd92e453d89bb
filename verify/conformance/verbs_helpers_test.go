//go:build linux

package conformance

import (
	"context"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/vmtest"
)

// A rig is the virtual machine that a test runs in.
type rig struct {
	driver    vmtest.Driver
	near, far vmtest.End
}

// probed is the path on which a handshake over TCP or UDP leads to verbs.
func (r rig) probed(udp bool) path {
	return path{host: r.near.Addr.String(), udp: udp, transport: "verbs"}
}

// called is the path through rdma_cm.
func (r rig) called() path {
	return path{scheme: "rdma://", host: r.near.Addr.String(), transport: "verbs"}
}

// at returns the rdma:// address of a port.
func at(end vmtest.End, port uint16) string {
	return "rdma://" + netip.AddrPortFrom(end.Addr, port).String()
}

// use makes the helpers take p for the rest of a test.
func use(t testing.TB, p path) {
	was := over
	over = p
	t.Cleanup(func() { over = was })
}

// connect makes a connection through rdma_cm, which both drivers have.
func (r rig) connect(t *testing.T, cfg fabric.Config) (client, server side) {
	t.Helper()
	use(t, r.called())
	return connect(t, cfg)
}

// across returns a connection of Soft-RoCE whose queue pairs are at the two ends of the
// cable. Its TCP connection stays off the cable.
func (r rig) across(t *testing.T, cfg fabric.Config, transport string) (client, server side) {
	t.Helper()
	p, far := r.probed(false), cfg
	p.transport, far.RDMA.Device = transport, r.far.NIC
	use(t, p)
	return join(t, newSide(t, far), newSide(t, cfg))
}

// cut loses whatever the far end sends, until heal or the end of the test.
func (r rig) cut(t *testing.T) (heal func()) {
	vmtest.Exec(t, "tc", "qdisc", "add", "dev", r.far.Netdev, "root", "netem", "loss", "100%")
	heal = sync.OnceFunc(func() { vmtest.Exec(t, "tc", "qdisc", "del", "dev", r.far.Netdev, "root") })
	t.Cleanup(heal)
	return heal
}

// Contexts and protection domains are left out, since librdmacm keeps its own.
var kernelObjects = regexp.MustCompile(`\b(cq|qp|cm_id|mr) \d+`)

func countKernelObjects(t *testing.T) string {
	counts := kernelObjects.FindAllString(string(must(exec.Command("rdma", "resource", "show").Output())), -1)
	wantEqual(t, "kinds of object on two devices", len(counts), 2*4)
	return strings.Join(counts, ", ")
}

// tidy runs a subtest, which must leave nothing behind in the kernel or the process.
func tidy(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		before := countKernelObjects(t)
		t.Cleanup(func() {
			eventually(t, "the kernel is back to "+before, func() bool { return t.Failed() || countKernelObjects(t) == before })
		})
		newAudit(t)
		test(t)
	})
}

// register makes buf a region, so that the NIC can move it.
func (s side) register(t testing.TB, buf []byte) []byte {
	t.Helper()
	check(t, errOf(s.fabric.Register(buf, fabric.RegionOptions{})))
	return buf
}

// registrars holds the Fabrics in which prepare has made regions.
var registrars sync.Map

// prepare makes buf a region, if the path asks for that.
func (s side) prepare(buf []byte) {
	if over.registered && s.fabric != nil && len(buf) > 0 {
		_, _ = s.fabric.Register(buf, fabric.RegionOptions{}) // the operation will tell of a Fabric that has closed
		registrars.Store(s.fabric, nil)
	}
}

func (s side) Do(ctx context.Context, op fabric.Op) (fabric.Completion, error) {
	s.prepare(op.Buf)
	return s.Conn.Do(ctx, op)
}

func (s side) Read(ctx context.Context, key fabric.Key, offset uint64, buf []byte) error {
	s.prepare(buf)
	return s.Conn.Read(ctx, key, offset, buf)
}

func (s side) Write(ctx context.Context, key fabric.Key, offset uint64, buf []byte) error {
	s.prepare(buf)
	return s.Conn.Write(ctx, key, offset, buf)
}

// lease returns a region's worth of local memory, after a write from it to key that
// the NIC has made. Later ones need nothing of the peer's processor.
func (s side) lease(t testing.TB, key fabric.Key, size int) []byte {
	t.Helper()
	buf, before := s.register(t, make([]byte, size)), s.fabric.Stats().DirectBytes
	check(t, s.Write(testContext(t), key, 0, buf[:1]))
	wantEqual(t, "bytes that the NIC moved", s.fabric.Stats().DirectBytes-before, 1)
	return buf
}
