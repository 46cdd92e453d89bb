package scenes

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// headStart is how long a dial gives one address before it also tries the next.
const headStart = 250 * time.Millisecond

// A seeker is a client whose resolver the test controls. Every name has the same addresses.
type seeker struct {
	*fabric.Fabric
	scene   *scene
	host    *sim.Host
	scheme  string
	udp     bool
	addrs   []netip.Addr
	delay   time.Duration // of a look-up that starts now
	lookups int
}

type seekerRuntime struct {
	core.Runtime
	seeker *seeker
}

func (s *scene) seeker(w way) *seeker { return s.seekerWith(w, nil) }

func (s *scene) seekerWith(w way, secret []byte) *seeker {
	k := &seeker{scene: s, host: s.AddHost("seeker", sim.HostConfig{NIC: w.nic}), scheme: w.scheme}
	if w.scheme == byUDP {
		k.scheme, k.udp = "", true
	}
	k.Fabric = must(fabric.Open(fabric.Config{Host: k, Secret: secret}))
	s.atEnd(func() { check(k.Close()) })
	return k
}

// Seams implements fabric.Host.
func (k *seeker) Seams() core.Host {
	seams := k.host.Seams()
	seams.Runtime = seekerRuntime{seams.Runtime, k}
	return seams
}

func (r seekerRuntime) Lookup(ctx context.Context, name string, deadline core.Time) ([]netip.Addr, error) {
	k := r.seeker
	k.lookups++
	delay, left := k.delay, deadline.Sub(r.Now())
	switch err := k.scene.Sleep(ctx, min(delay, left)); {
	case err != nil:
		return nil, err
	case delay > left:
		return nil, &net.DNSError{Err: "i/o timeout", Name: name, IsTimeout: true}
	case len(k.addrs) == 0:
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return k.addrs, nil
}

func (k *seeker) pointAt(hosts ...*sim.Host) {
	k.addrs = nil
	for _, h := range hosts {
		k.addrs = append(k.addrs, h.IPv4())
	}
}

func (k *seeker) dial(ctx context.Context, opts fabric.DialOptions) (*fabric.Conn, error) {
	opts.UDP = k.udp
	return k.Dial(ctx, fmt.Sprint(k.scheme, "service:", port), opts)
}

// A service is a node whose program answers every request, and counts them.
type service struct {
	*node
	thinks   time.Duration // before each answer
	rejects  bool
	requests int
	accepted []*fabric.Conn
	endpoint *fabric.Endpoint // if set, it has the port in place of the listener
}

func (s *scene) service(name string, w way, cfg fabric.Config) *service {
	v := &service{node: s.nodeWith(name, cfg, w.nic, w.scheme)}
	v.serve()
	return v
}

func (v *service) serve() {
	s, listener := v.scene, v.listener
	v.Host.Go("serve", func() {
		for {
			request, err := listener.Next(s.ctx)
			if err != nil {
				return
			}
			v.requests++
			v.Host.Go("answer", func() { v.answer(request) })
		}
	})
}

func (v *service) answer(request *fabric.Request) {
	v.scene.sleep(v.thinks)
	if v.rejects {
		_ = request.Reject(nil) // the dialer may have left
		return
	}
	conn, err := request.Accept(v.scene.ctx, fabric.AcceptOptions{})
	if err == nil {
		v.accepted = append(v.accepted, conn)
	}
}

func (v *service) openEndpoint() {
	v.endpoint = must(v.Endpoint(v.scene.ctx, v.scheme+addrOf(v.Host).String(), fabric.EndpointOptions{}))
}

// stop leaves v's port free, until start.
func (v *service) stop() (start func()) {
	if v.endpoint != nil {
		check(v.endpoint.Close())
		return v.openEndpoint
	}
	check(v.listener.Close())
	return func() {
		v.listen(fabric.ListenOptions{UDP: v.udp})
		v.serve()
	}
}

// wantOnly requires that v's program has seen one request, which has become conn.
func (v *service) wantOnly(conn *fabric.Conn) {
	s := v.scene
	s.Helper()
	s.sleep(peerTimeout / 2)
	if v.requests != 1 || len(v.accepted) != 1 {
		s.Fatalf("%v has seen %d requests and has %d connections, want one", v.Host, v.requests, len(v.accepted))
	}
	s.exchange(conn, v.accepted[0])
}

// impostor puts something else on v's port, until heal. What it leaves open stays open.
func (v *service) impostor(treat func(*sim.Socket)) (heal func()) {
	s, start := v.scene, v.stop()
	listener := must(v.Host.Listen(port))
	ctx, cancel := s.WithCancel(s.ctx)
	accepting := s.Go("impostor", func() {
		for {
			conn, err := listener.Accept(ctx)
			if err != nil {
				return
			}
			s.atEnd(conn.Close)
			treat(conn)
		}
	})
	leave := func() {
		cancel()
		check(accepting.Wait(s.ctx))
		listener.Close()
	}
	s.atEnd(leave)
	return func() {
		leave()
		start()
	}
}

// An outage is a way for a service to be out of k's reach.
type outage struct {
	begin    func(k *seeker, v *service) (heal func())
	tcpOnly  bool
	recovery time.Duration // if a waiting dial takes longer than usual to notice its end
}

func impostor(treat func(*sim.Socket)) outage {
	return outage{tcpOnly: true, begin: func(_ *seeker, v *service) func() { return v.impostor(treat) }}
}

var outages = map[string]outage{
	"not listening": {begin: func(_ *seeker, v *service) func() { return v.stop() }},
	"frozen":        {begin: func(_ *seeker, v *service) func() { return v.Pause() }},
	"black hole":    {begin: func(k *seeker, v *service) func() { return v.scene.Partition(k.host, v.Host) }},
	"drops SYNs":    {begin: func(_ *seeker, v *service) func() { return v.DropConnects() }, tcpOnly: true},
	"hangs up":      impostor((*sim.Socket).Close),
	"resets":        impostor((*sim.Socket).Abort),
	"answers 503":   {begin: func(k *seeker, v *service) func() { return v.impostor(k.scene.speakHTTP) }, tcpOnly: true},
	"stays silent":  {begin: impostor(func(*sim.Socket) {}).begin, tcpOnly: true, recovery: peerTimeout},
}

var (
	dialWays     = map[string]way{"TCP": {}, "UDP": {scheme: byUDP}, "rdma_cm": {roce, byCM}, "iWARP": {iWARP, byCM}}
	endpointWays = map[string]way{"TCP": {}, "rdma_cm": {roce, byCM}, "iWARP": {iWARP, byCM}}
)

func inEachWay(t *testing.T, story func(*scene, way)) {
	t.Helper()
	for name, w := range dialWays {
		t.Run(name, func(t *testing.T) { stage(t, 2, func(s *scene) { story(s, w) }) })
	}
}

func inEachOutage(t *testing.T, ways map[string]way, story func(*scene, way, outage)) {
	t.Helper()
	for outageName, o := range outages {
		for wayName, w := range ways {
			if !o.tcpOnly || w.scheme == "" {
				t.Run(outageName+"/"+wayName, func(t *testing.T) { stage(t, 2, func(s *scene) { story(s, w, o) }) })
			}
		}
	}
}

// later runs change beside the story.
func (s *scene) later(d time.Duration, change func()) {
	s.Go("later", func() {
		s.sleep(d)
		change()
	})
}
