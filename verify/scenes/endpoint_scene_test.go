package scenes

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// stageProtocols runs a test with the protocol between Go peers, and again with libfabric's.
func stageProtocols(t *testing.T, seeds uint64, story func(*scene, fabric.Config)) {
	t.Helper()
	for name, cfg := range map[string]fabric.Config{"go": {}, "plain": {Plain: true}} {
		t.Run(name, func(t *testing.T) { stage(t, seeds, func(s *scene) { story(s, cfg) }) })
	}
}

// stageBreaks is stageProtocols for a story in which a reset ends the session.
func stageBreaks(t *testing.T, seeds uint64, story func(*scene, fabric.Config)) {
	t.Helper()
	stageProtocols(t, seeds, func(s *scene, cfg fabric.Config) {
		cfg.NoResume = true
		story(s, cfg)
	})
}

// A station is a host with a connectionless endpoint on the wildcard address.
type station struct {
	*fabric.Endpoint
	scene   *scene
	host    *sim.Host
	fabric  *fabric.Fabric
	queue   *fabric.Queue // for operations
	events  *fabric.Queue
	config  fabric.Config
	options fabric.EndpointOptions
	scheme  string
}

// idleStation returns one whose program has not started.
func (s *scene) idleStation(name string, cfg fabric.Config, opts fabric.EndpointOptions) *station {
	st := &station{scene: s, host: s.AddHost(name, sim.HostConfig{NIC: s.stationNIC}), config: cfg, options: opts}
	st.config.Host = st.host
	s.atEnd(func() {
		if st.fabric != nil {
			s.SetFaults(nil) // a Close does not wait to write its goodbye, which confirms the peer's last sends
			check(st.fabric.Close())
		}
	})
	return st
}

func (s *scene) station(name string, cfg fabric.Config) *station {
	return s.idleStation(name, cfg, fabric.EndpointOptions{}).start()
}

func (st *station) start() *station {
	st.fabric = must(fabric.Open(st.config))
	st.queue, st.events = must(st.fabric.NewQueue(fabric.QueueOptions{})), must(st.fabric.NewQueue(fabric.QueueOptions{}))
	st.options.Queue = st.events
	st.Endpoint = must(st.fabric.Endpoint(st.scene.ctx, fmt.Sprint(st.scheme, ":", port), st.options))
	return st
}

// reboot starts the program again, and tells no peer that the old one has gone.
func (st *station) reboot() {
	st.host.PowerOff()()
	st.start()
}

// address is where st is, or will be.
func (st *station) address() fabric.Addr { return fabric.AddrFrom(addrOf(st.host)) }

func (st *station) post(ops ...fabric.Op) { must(st.queue.Post(ops...)) }

func (s *scene) collect(q *fabric.Queue, n int) []fabric.Completion {
	done := make([]fabric.Completion, n)
	must(q.Wait(s.ctx, done, n))
	return done
}

// wantQuiet requires that nothing more comes to the queues.
func (s *scene) wantQuiet(queues ...*fabric.Queue) {
	s.Helper()
	s.sleep(2 * peerTimeout)
	for _, q := range queues {
		var done [1]fabric.Completion
		if must(q.Wait(s.ctx, done[:], 0)) > 0 {
			s.Fatalf("unexpected %+v", done[0])
		}
	}
}

// hear requires that the next message is text, from the given station.
func (st *station) hear(from *station, text string) *fabric.Conn {
	st.scene.Helper()
	buf := make([]byte, 64)
	done := must(st.Do(st.scene.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
	if string(buf[:done.N]) != text || done.Addr != from.address() {
		st.scene.Fatalf("received %q from %v, want %q from %v", buf[:done.N], done.Addr, text, from.address())
	}
	return done.Conn
}

// tell passes a message, and returns the receiver's connection to st.
func (st *station) tell(to *station, text string) *fabric.Conn {
	st.scene.Helper()
	check(st.Send(st.scene.ctx, to.address(), []byte(text)))
	return to.hear(st, text)
}

// retell is tell after a session has ended, which may have left sends unconfirmed.
func (st *station) retell(to *station, text string) *fabric.Conn {
	st.scene.Helper()
	err := st.Send(st.scene.ctx, to.address(), []byte(text))
	if errors.Is(err, fabric.ErrLost) {
		return st.tell(to, text)
	}
	check(err)
	return to.hear(st, text)
}

// hearNothing requires that no message is left, or on its way.
func (st *station) hearNothing() {
	st.scene.Helper()
	st.scene.sleep(peerTimeout)
	_, err := st.Do(st.scene.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait})
	wantErr(st.scene, "a receive after the last message", err, fabric.ErrNoMessage)
}

func ordinal(n int) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }
