package mesh

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
)

const (
	// A link is slow if it is so many times worse than the best quarter of its kind. The median would
	// hide one bad host among three.
	slowFactor = 3

	// leastToCompare is how many links of a kind it takes to call one slow.
	leastToCompare = 3
)

// A Status is the finding for a link.
type Status string

// The findings. The last two make the check fail.
const (
	OK       Status = "ok"
	Slow     Status = "slow"
	Broken   Status = "broken"
	Untested Status = "untested" // rank 0 could reach neither end
)

// A Member is a rank in a report.
type Member struct {
	Rank int    `json:"rank"`
	Host string `json:"host,omitempty"`
	Addr string `json:"addr"`
}

// ip returns the host part of m's address.
func (m Member) ip() string {
	ip, _, _ := net.SplitHostPort(m.Addr[strings.LastIndex(m.Addr, "/")+1:]) // a roster's addresses are well formed
	return ip
}

// A Link is what is known of a pair of ranks. A is the lower, and Out is from A to B.
type Link struct {
	A      int    `json:"a"`
	B      int    `json:"b"`
	Status Status `json:"status"`
	Figures
	Error string `json:"error,omitempty"`

	slowness string // what it is compared with
}

func (l *Link) fail(from, to int, why string) {
	if l.Error != "" {
		l.Error += "; "
	}
	l.Status, l.Figures = Broken, Figures{}
	l.Error += fmt.Sprintf("from %d to %d: %s", from, to, why)
}

func (l *Link) improve(f Figures) {
	if l.Transport == f.Transport {
		f.Latency, f.Out, f.Back = min(f.Latency, l.Latency), max(f.Out, l.Out), max(f.Back, l.Back)
		f.Resumptions += l.Resumptions
	}
	l.Status, l.Figures = OK, f
}

func (l *Link) works() bool { return l.Status == OK || l.Status == Slow }

// A Report has a link for each pair of ranks, in the order of A and then B.
type Report struct {
	Ranks []Member
	Links []Link
}

func newReport(addrs []string) *Report {
	r := new(Report)
	for a, addr := range addrs {
		r.Ranks = append(r.Ranks, Member{Rank: a, Addr: addr})
		for b := a + 1; b < len(addrs); b++ {
			r.Links = append(r.Links, Link{A: a, B: b, Status: Untested})
		}
	}
	return r
}

func (r *Report) link(x, y int) *Link {
	a, b := min(x, y), max(x, y)
	return &r.Links[a*(2*len(r.Ranks)-a-1)/2+b-a-1]
}

// passes reports whether every link works, however slowly.
func (r *Report) passes() bool {
	return !slices.ContainsFunc(r.Links, func(l Link) bool { return !l.works() })
}

// A kind is the links that can be expected to be alike.
type kind struct {
	name  string
	links []*Link
}

// kinds sorts the links that work by their transport, and by whether they leave their host.
func (r *Report) kinds() []kind {
	var kinds []kind
	for i := range r.Links {
		l := &r.Links[i]
		if !l.works() {
			continue
		}
		name := l.Transport + " between hosts"
		if r.Ranks[l.A].ip() == r.Ranks[l.B].ip() {
			name = l.Transport + " within a host"
		}
		at := slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })
		if at < 0 {
			at, kinds = len(kinds), append(kinds, kind{name: name})
		}
		kinds[at].links = append(kinds[at].links, l)
	}
	slices.SortFunc(kinds, func(a, b kind) int { return cmp.Compare(a.name, b.name) })
	return kinds
}

// figures returns the latencies of k's links, and the bandwidths of their worse directions, best first.
func (k kind) figures() (latencies, bandwidths []float64) {
	for _, l := range k.links {
		latencies, bandwidths = append(latencies, l.Latency), append(bandwidths, min(l.Out, l.Back))
	}
	slices.Sort(latencies)
	slices.Sort(bandwidths)
	slices.Reverse(bandwidths)
	return latencies, bandwidths
}

// markSlow decides anew which links are slow, and returns those.
func (r *Report) markSlow() (slow []*Link) {
	for _, k := range r.kinds() {
		latencies, bandwidths := k.figures()
		latency, bandwidth := latencies[len(k.links)/4], bandwidths[len(k.links)/4]
		for _, l := range k.links {
			l.Status = OK
			if len(k.links) >= leastToCompare && (l.Latency > slowFactor*latency || slowFactor*min(l.Out, l.Back) < bandwidth) {
				l.Status, l.slowness = Slow, fmt.Sprintf("others have %.1f µs and %.0f MB/s", latency, bandwidth)
				slow = append(slow, l)
			}
		}
	}
	return slow
}
