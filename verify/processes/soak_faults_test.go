//go:build linux

package processes

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	resetsPerCycle  = 6
	sessionsPerPair = 3 // a connection, a stream, and that of the two endpoints

	// The links are slow, so that a reset often meets bytes that are on their way. They carry this
	// much in a PeerTimeout, so that their queues leave a handshake its time after the longest outage.
	linkBytes = 30e6
)

// strikes counts what the kernel has confirmed of the faults.
type strikes struct {
	resets, sockets, busySockets int
	outages, longest, packets    int
}

func (s strikes) String() string {
	return fmt.Sprintf("%d resets killed %d sockets, %d of them with unacknowledged bytes; %d outages, %d of them of 0.8 PeerTimeout, dropped %d packets",
		s.resets, s.sockets, s.busySockets, s.outages, s.longest, s.packets)
}

func (s *soak) prepareFaults() {
	for _, h := range s.hosts {
		h.Run("tc qdisc add dev eth0 root tbf rate %.0fbit burst 70kb limit 1mb", 8*linkBytes/s.timeout.Seconds())
	}
	// The kernel takes each element out of the set on time, however busy the machine is.
	s.hosts[0].Switch.Run(`nft add table bridge fault ;
		add set bridge fault blocked { type ipv4_addr . ipv4_addr ; flags timeout ; } ;
		add counter bridge fault dropped ;
		add chain bridge fault across { type filter hook forward priority 0 ; } ;
		add rule bridge fault across ip saddr . ip daddr @blocked counter name dropped drop`)
}

// inflictEach strikes with each kind of fault, in a random order. One outage is the longest that
// a connection must survive, and that is the one-way outage in every second cycle.
func (s *soak) inflictEach(cycle int) {
	longest := s.timeout * 8 / 10
	lengths := [2]time.Duration{longest, s.timeout/5 + time.Duration(s.random.Int64N(int64(longest-s.timeout/5)))}
	faults := []func(a, b *soakProcess){
		func(a, b *soakProcess) { s.outage(a, b, lengths[cycle%2], true) },
		func(a, b *soakProcess) { s.outage(a, b, lengths[1-cycle%2], false) },
	}
	for range resetsPerCycle {
		faults = append(faults, s.reset)
	}
	for _, i := range s.random.Perm(len(faults)) {
		pair := s.random.Perm(len(s.hosts))
		s.lag = 0
		faults[i](s.hosts[pair[0]], s.hosts[pair[1]])
	}
	s.struck.longest++
}

// reset destroys a's sockets to b. It may strike again at once, from either side, to meet the
// handshakes and replays that follow.
func (s *soak) reset(a, b *soakProcess) {
	blows := 1 + s.random.IntN(3)
	s.fault = fmt.Sprintf("%d resets between %v and %v at %s", blows, a.IP, b.IP, timeOfDay())
	before := map[*soakProcess]uint64{a: a.latest.Stats.Resumptions, b: b.latest.Stats.Resumptions}
	for blow := range blows {
		listing := a.Run("%s%v", killSockets, b.IP)
		killed := killedSocket.FindAllStringSubmatch(listing, -1)
		if blow == 0 && len(killed) < sessionsPerPair {
			s.tell(order{Step: stepReport})
			s.t.Fatalf("ss has killed too few sockets; it needs a kernel with CONFIG_INET_DIAG_DESTROY:\n%s", listing)
		}
		s.struck.resets++
		for _, socket := range killed {
			s.struck.sockets++
			if socket[1] != "0" {
				s.struck.busySockets++
			}
		}
		if s.random.IntN(2) == 0 {
			a, b = b, a
		}
	}
	s.awaitTraffic()
	s.tell(order{Step: stepReport})
	for h, was := range before {
		if n := h.latest.Stats.Resumptions - was; n < sessionsPerPair {
			s.t.Fatalf("%v has counted %d resumptions after %s; want at least %d", h.IP, n, s.fault, sessionsPerPair)
		}
	}
}

var droppedPackets = regexp.MustCompile(`packets (\d+)`)

// outage drops all packets from a to b for a while, and those that go back if bothWays is set.
func (s *soak) outage(a, b *soakProcess, length time.Duration, bothWays bool) {
	element := func(from, to *soakProcess) string {
		return fmt.Sprintf("%v . %v timeout %dms", from.IP, to.IP, length.Milliseconds())
	}
	elements := []string{element(a, b)}
	if bothWays {
		elements = append(elements, element(b, a))
	}
	blocked := strings.Join(elements, " , ")
	s.fault = fmt.Sprintf("the outage %s at %s", blocked, timeOfDay())
	a.Switch.Run("nft add element bridge fault blocked { %s }", blocked)
	time.Sleep(length)
	s.awaitTraffic()

	total := must(strconv.Atoi(droppedPackets.FindStringSubmatch(a.Switch.Run("nft list counter bridge fault dropped"))[1]))
	if total == s.struck.packets {
		s.t.Fatalf("no packet has met %s", s.fault)
	}
	s.struck.outages++
	s.struck.packets = total
}

func timeOfDay() string { return time.Now().Format("15:04:05.000") }
