//go:build linux

package processes

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

var (
	soakFor     = flag.Duration("soak", 0, "how long TestSoak goes on; it strikes at least once with each kind of fault")
	soakTimeout = flag.Duration("peer-timeout", 2*time.Second, "the PeerTimeout of TestSoak")
)

const (
	soakHosts = 3
	pollEvery = 100 * time.Millisecond
	logEvery  = time.Minute

	// maxDescriptors is far more than a host needs. One that kept its old links would soon pass it.
	maxDescriptors = 64

	// After the longest outage, a tenth of PeerTimeout is left for making a new link. A machine
	// that keeps a host from running for half of that has made the outage longer than is promised.
	stallShare = 20
)

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("it runs only with -soak")
	}
	for _, timeout := range []time.Duration{*soakTimeout, 3 * *soakTimeout, 9 * *soakTimeout} {
		conclusive := true
		t.Run(timeout.String(), func(t *testing.T) {
			s := newSoak(t, timeout)
			defer func() { conclusive = !s.stalled }()
			s.run()
		})
		if conclusive {
			return
		}
	}
	t.Error("the machine has stalled in every attempt")
}

// A soak directs the hosts, and inflicts the faults.
type soak struct {
	t       *testing.T
	timeout time.Duration
	random  *rand.Rand
	hosts   []*soakProcess
	began   time.Time

	fault   string        // the latest, in words
	lag     time.Duration // the longest that a host was kept from running since that began
	stalled bool          // the lag has cost a connection
	struck  strikes
}

// A soakProcess is a [soakHost] as the test sees it.
type soakProcess struct {
	*netns.Host
	orders  *json.Encoder
	reports *json.Decoder
	latest  report
}

func newSoak(t *testing.T, timeout time.Duration) *soak {
	s := &soak{t: t, timeout: timeout, random: rand.New(rand.NewPCG(*firstSeed, 0)), fault: "no fault"}
	var ips []netip.Addr
	for _, host := range netns.Bridge(t, soakHosts) {
		s.hosts, ips = append(s.hosts, launchSoakHost(t, host)), append(ips, host.IP)
	}
	s.prepareFaults()
	s.tell(order{Step: stepListen, IPs: ips, PeerTimeout: timeout})
	s.tell(order{Step: stepStart})
	s.awaitTraffic()
	return s
}

func launchSoakHost(t *testing.T, on *netns.Host) *soakProcess {
	self := cmdtest.Self().WithEnv(soakVariable + "=" + on.IP.String())
	cmd := on.Command(self).Cmd(t.Context())
	cmd.Stderr = os.Stderr
	p := &soakProcess{Host: on, orders: json.NewEncoder(must(cmd.StdinPipe())), reports: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	return p
}

func (s *soak) run() {
	s.began = time.Now()
	logged := s.began
	for cycle := 0; cycle == 0 || time.Since(s.began) < *soakFor; cycle++ {
		s.inflictEach(cycle)
		if time.Since(logged) > logEvery {
			logged = time.Now()
			s.t.Log(s.tally())
		}
	}
	s.fault = "the last fault"
	s.tell(order{Step: stepFinish})
	s.await("end", func(f flowReport) bool { return f.Ended })
	s.tell(order{Step: stepReport})
	s.checkAccounts()
	s.t.Log(s.tally())
	s.tell(order{Step: stepClose})
}

// tell gives every host an order, and ends the test if one of them reports a failure.
func (s *soak) tell(o order) {
	for _, h := range s.hosts {
		check(h.orders.Encode(o))
	}
	var failures []string
	onlyBroken := true
	for _, h := range s.hosts {
		h.latest = report{}
		if err := h.reports.Decode(&h.latest); err != nil {
			s.t.Fatalf("the process of %v has ended after %s: %v", h.IP, s.fault, err)
		}
		s.lag = max(s.lag, h.latest.Lag)
		for _, f := range h.latest.Failures {
			failures, onlyBroken = append(failures, fmt.Sprintf("%v: %s", h.IP, f.Text)), onlyBroken && f.Broken
		}
		if n := h.latest.Descriptors; n > maxDescriptors {
			s.t.Fatalf("%v has %d descriptors open after %s", h.IP, n, s.fault)
		}
	}
	if len(failures) == 0 {
		return
	}
	story := fmt.Sprintf("after %s, with a lag of %v:\n%s\n%s", s.fault, s.lag, strings.Join(failures, "\n"), s.logs())
	// A stall excuses the end of a connection and nothing else, and the whole soak is then repeated.
	s.stalled = onlyBroken && s.lag > s.timeout/stallShare
	if s.stalled {
		s.t.Skip("the machine has stalled ", story)
	}
	s.t.Fatal(story)
}

// logs returns what the hosts' Fabrics have lately logged.
func (s *soak) logs() string {
	var all strings.Builder
	for _, h := range s.hosts {
		check(h.orders.Encode(order{Step: stepExplain}))
		var r report
		check(h.reports.Decode(&r))
		fmt.Fprintf(&all, "--- %v\n%s", h.IP, r.Log)
	}
	return all.String()
}

// awaitTraffic waits until every flow has carried something that was begun after this call.
// Each connection then has a working link, so the next fault does not overlap the last.
func (s *soak) awaitTraffic() {
	now := monotonic()
	s.await("move", func(f flowReport) bool { return f.Latest > now })
}

func (s *soak) await(what string, done func(flowReport) bool) {
	deadline := time.Now().Add(cmdtest.HangTimeout + s.timeout)
	for {
		time.Sleep(pollEvery)
		s.tell(order{Step: stepReport})
		var behind []string
		for _, h := range s.hosts {
			for name, f := range h.latest.Flows {
				if !done(f) {
					behind = append(behind, fmt.Sprintf("%v: %s", h.IP, name))
				}
			}
		}
		if len(behind) == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("after %s, these flows do not %s:\n%s\n%s", s.fault, what, strings.Join(behind, "\n"), s.logs())
		}
	}
}

// checkAccounts compares what each host has done to its peers' memory with what they have seen.
func (s *soak) checkAccounts() {
	for _, h := range s.hosts {
		for _, peer := range s.hosts {
			if issued, applied := h.latest.Issued[peer.IP], peer.latest.Applied[h.IP]; issued != applied {
				s.t.Errorf("%v has issued %+v, and %v has applied %+v", h.IP, issued, peer.IP, applied)
			}
		}
		if n := h.latest.Stats.BufferedBytes; n != 0 {
			s.t.Errorf("%v still holds %d bytes of messages that nobody has sent", h.IP, n)
		}
		if h.latest.Cancels == 0 {
			s.t.Errorf("no deadline has ended an operation of %v", h.IP)
		}
	}
}

func (s *soak) tally() string {
	var operations, cancels, bytes, resumptions, heap uint64
	var cpu time.Duration
	for _, h := range s.hosts {
		r := h.latest
		operations, cancels, bytes = operations+r.Stats.Operations, cancels+r.Cancels, bytes+r.Stats.BytesReceived
		resumptions, heap, cpu = resumptions+r.Stats.Resumptions, max(heap, r.Heap), cpu+r.CPU
	}
	took := time.Since(s.began)
	return fmt.Sprintf("%v: %d operations, %d of them cancelled, and %d MiB; %v; %d resumptions, counting both ends; heaps of up to %d MiB; %.1f%% of a core",
		took.Round(time.Second), operations, cancels, bytes>>20, s.struck, resumptions, heap>>20, 100*cpu.Seconds()/took.Seconds())
}
