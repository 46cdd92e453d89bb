package drills

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// A dialStory is a dial to a name with up to three addresses, a to c, whose servers follow scripts.
type dialStory struct {
	// servers has a part for each address, and in that a script for each connection. The last script repeats.
	// The words are those of serverSays, serverDoes and treat, and numbers are pauses in milliseconds.
	servers string
	timeout int // in milliseconds
	// log is a regular expression. "b2" is the start of the second attempt, at b, and "b2!" its failure. "@250" is
	// a time in milliseconds, rounded down to 50. A log that does not begin with a time has none.
	log   string
	kind  error
	words string
}

// serverSays has the words of a script that make a server send something.
var serverSays = map[string][]byte{
	"accept": speech(cmAccept), "pending": speech(cmPending), "linked": speech(cmLinked), "challenge": speech(cmChallenge, withField(secretField, 1)),
	"session": speech(cmAccept, withField(sessionField, 1)), "restarted": speech(cmAccept, withField(incarnationField, 2)), "old": speech(cmAccept, withVersions(1, 1)),
	"reject": refusal(forProgram), "full": refusal(forLimit), "crossed": refusal(forCrossing), "busy": refusal(forBusy),
	"kind": refusal(forKind), "lane": refusal(forLane), "forgotten": refusal(forSession),
	"http": []byte("HTTP/1.1 503"), "version4": {4}, "fragment": {22, 3, 3, 0, 1, 2}, // of TLS's hello
}

// serverDoes has the words of a script that make a server do something else.
var serverDoes = map[string]func(mockPeer){
	"hangup": mockPeer.Close, "reset": mockPeer.Abort,
	"hear": func(m mockPeer) { _, _ = m.next(m.d.within(moment)) }, // the dialer may say nothing
}

// treat gives the path to a server the fault that a word names, if it names one.
func (d *drill) treat(server *sim.Host, word string) (heal func()) {
	errno := map[string]syscall.Errno{
		"ENETUNREACH": syscall.ENETUNREACH, "EADDRNOTAVAIL": syscall.EADDRNOTAVAIL, "ETIMEDOUT": syscall.ETIMEDOUT, "EIO": syscall.EIO,
	}[word]
	switch {
	case errno != 0:
		return d.hosts[0].FailCall("connect", 1, errno).Disarm
	case word == "EAFNOSUPPORT":
		return d.hosts[0].FailCall("socket", 1, syscall.EAFNOSUPPORT).Disarm
	case word == "refuses":
		return server.RejectConnects()
	case word == "dead":
		return server.DropConnects()
	case word == "distant":
		return d.Delay(server, d.hosts[0], 2*moment)
	case word == "late": // its first connection takes 300 ms
		heal := d.Delay(d.hosts[0], server, 3*moment)
		d.beside(func() { d.sleep(moment); heal() })
	}
	return func() {}
}

// serveScripts has a script begin once its connection has brought a request, unless it is "eager".
func (d *drill) serveScripts(ctx context.Context, server *sim.Host, scripts []string) {
	listener := must(server.Listen(port))
	d.beside(func() {
		defer listener.Close()
		for n := 0; ; n++ {
			socket, err := listener.Accept(ctx)
			if err != nil {
				return
			}
			d.beside(func() {
				defer socket.Close()
				m, words := mockPeer{socket, d}, strings.Fields(scripts[min(n, len(scripts)-1)])
				if !slices.Contains(words, "eager") {
					_, _ = m.next(ctx) // the dialer may hang up first
				}
				for _, word := range words {
					if pause, err := strconv.Atoi(word); err == nil {
						_ = d.Sleep(ctx, time.Duration(pause)*time.Millisecond) // the story may be over
					} else if do := serverDoes[word]; do != nil {
						do(m)
					} else if serverSays[word] != nil {
						_ = m.Write(ctx, serverSays[word]) // the dialer may hang up first
					}
				}
				_ = m.skip(ctx) // until either side ends
			})
		}
	})
}

// tellDials requires each story's log and outcome. The name loses an address that "leaves" after a moment, and then gains one that "joins".
func (d *drill) tellDials(cfg fabric.Config, opts fabric.DialOptions, stories ...dialStory) {
	cfg.PeerTimeout = 3 * drillTimeout
	w, servers := d.witness(0, cfg), make([]*sim.Host, 3)
	for i := range servers {
		servers[i] = d.AddHost(fmt.Sprint("server", len(d.fabrics), i), sim.HostConfig{})
	}
	for _, story := range stories {
		ctx, cancel := d.WithCancel(d.ctx)
		parts, heals, began := strings.Split(story.servers, "|"), []func(){cancel}, d.Now()
		for i, part := range parts {
			d.serveScripts(ctx, servers[i], strings.Split(part, ","))
			for word := range strings.FieldsSeq(part) {
				heals = append(heals, d.treat(servers[i], word))
			}
		}
		lookedUp, pause := began, time.Duration(0)
		w.entries, w.resolve = nil, func() (addrs []netip.Addr) {
			if gap := d.Now() - lookedUp; gap < pause/2 || gap > pause*3/2+time.Millisecond {
				d.beside(func() {
					require(false, "%q: a name is looked up after %v, and not about %v", story.servers, gap, pause)
				})
			}
			lookedUp, pause = d.Now(), min(max(2*pause, moment/2), 4*moment)
			for i, part := range parts {
				if late := d.Now() > began+moment; late && !strings.Contains(part, "leaves") || !late && !strings.Contains(part, "joins") {
					addrs = append(addrs, servers[i].IPv4())
				}
			}
			return addrs
		}
		opts.Timeout = time.Duration(story.timeout) * time.Millisecond
		conn, err := w.Dial(d.ctx, fmt.Sprint("service:", port), opts)
		if err == nil && strings.Contains(story.servers, "session") {
			_, err = conn.Recv(d.ctx, nil)
		}
		log := w.dialLog(servers, began, story.log[0] == '@')
		require(regexp.MustCompile("^"+story.log+"$").MatchString(log), "%q has the log %q and the outcome %v", story.servers, log, err)
		fails(err, story.kind, story.words)
		if conn != nil {
			conn.Abort()
		}
		for _, heal := range heals {
			heal()
		}
		d.sleep(moment / 10)
		w.rests()
	}
}

// dialLog also requires a pause between a failure and the next attempt at its address, unless that attempt has replaced a silent one.
func (w *witness) dialLog(servers []*sim.Host, began time.Duration, timed bool) string {
	var words []string
	last, failed := time.Duration(-1), map[string]time.Duration{}
	for _, e := range w.entries {
		server := string(rune('a' + slices.IndexFunc(servers, func(h *sim.Host) bool { return h.IPv4() == e.Peer.Addr() })))
		word := map[core.Step]string{
			core.Dialing: fmt.Sprint(server, e.N), core.DialFailed: fmt.Sprint(server, e.N, "!"), core.Connected: server + ":connected", core.Resumed: "resumed",
		}[e.Step]
		switch {
		case e.Name == "withdraw":
			word = e.Name
		case e.Step == core.DialFailed && e.Err.Code != core.Timeout:
			failed[server] = e.at
		case e.Step == core.Dialing:
			require(failed[server] == 0 || e.at-failed[server] >= 5*time.Millisecond, "%s has followed %q with no pause", word, words)
		case word == "":
			continue
		}
		if at := (e.at - began + time.Millisecond).Truncate(moment / 2); timed && at != last {
			last, words = at, append(words, fmt.Sprint("@", at.Milliseconds()))
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// dialTurns requires that a dial tries its addresses at the pace that docs/limits.md gives, and ends with the most telling cause.
func (d *drill) dialTurns() {
	const undecided, hungUp = "did not accept or reject", "closed the connection"
	d.tellDials(fabric.Config{}, fabric.DialOptions{}, []dialStory{
		{"mute | dead | accept", 0, "@0 a1 @250 b2 @500 c3 c:connected", nil, ""},
		{"600 accept | dead", 0, "@0 a1 @250 b2 @600 a:connected", nil, ""},
		{"distant mute | accept", 0, "@0 a1 @650 b2 b:connected", nil, ""},
		{"dead | accept", 200, "@0 a1 @100 b2 b:connected", nil, ""},
		{"late accept | mute", 0, "@0 a1 @250 b2 @500 a:connected", nil, ""},
		{"late eager accept | 200 accept", 0, "@0 a1 @250 b2 @300 a1! @450 b:connected", nil, ""},
		{"refuses | http | accept", 0, "@0 a1 a1! b2 b2! c3 c:connected", nil, ""},
		{"kind | lane | accept", 0, "a1 a1! b2 b2! c3 c:connected", nil, ""},
		{"reject | accept", 0, "a1 a1!", fabric.ErrRejected, ""},
		{"busy, crossed, accept", 0, "a1 a1! a2 a2! a3 a:connected", nil, ""},
		{"hangup", 0, "(a. a.! ){5}a6 a6!", fabric.ErrReset, hungUp},
		{"100 reset", 105, "a1 a1!", fabric.ErrReset, ""},
		{"http | full | old", 0, "a1 a1! b2 b2! c3 c3!", fabric.ErrLimit, ""},
		{"full | 2500 accept", 0, "@0 a1 a1! b2 @2500 b:connected", nil, ""},
		{"refuses | http", 0, "a1 a1! b2 b2!", fabric.ErrVersion, ""},
		{"ENETUNREACH | refuses", 0, "a1 a1! b2 b2!", fabric.ErrRefused, ""},
		{"EAFNOSUPPORT | dead", 300, "a1 a1! b2 b2!", fabric.ErrTimeout, "no answer from the host"},
		{"dead | refuses | mute", 900, "a1 b2 b2! c3 c3!", fabric.ErrTimeout, undecided},
		{"hangup, mute", 200, "a1 a1! a2 a2!", fabric.ErrTimeout, hungUp},
		{"hangup, mute", 300, "a1 a1! a2 a2!", fabric.ErrTimeout, undecided},
		{"hangup, pending", 200, "a1 a1! a2 a2! withdraw", fabric.ErrTimeout, undecided},
	}...)

	// The oldest of 16 attempts makes way for the next.
	w := d.witness(0, fabric.Config{})
	w.resolve = func() (addrs []netip.Addr) {
		for i := range byte(17) {
			addrs = append(addrs, netip.AddrFrom4([4]byte{127, 0, 0, 1 + i}))
		}
		return addrs
	}
	defer d.hosts[0].DropConnects()()
	fails(errOf(w.Dial(d.ctx, "service:1", fabric.DialOptions{})), fabric.ErrTimeout)
	require(len(w.entries) == 19 && w.entries[16].Step == core.DialFailed && w.entries[16].N == 1, "a dial to 17 addresses has logged %v", w.entries)
}

// dialWaits requires that a dial with WaitForListener outlasts all that may pass, ends on an answer, and follows its name.
func (d *drill) dialWaits() {
	d.tellDials(fabric.Config{}, fabric.DialOptions{WaitForListener: true}, []dialStory{
		{"dead", 3500, "@0 a1 @1000 a2 @2000 a2! a3 @3000 a1! a3! a4 @3500 a4!", fabric.ErrTimeout, "no answer from the host"},
		{"mute", 7600, "@0 a1 @2000 a2 @4500 a2! a3 @7500 a3! a4 @7600 a4!", fabric.ErrTimeout, "did not accept"},
		{"pending, accept", 0, "@0 a1 @3000 a1! a2 a:connected", nil, ""},
		{"mute, full", 0, "@0 a1 @2000 a2 a2!", fabric.ErrLimit, ""},
		{"mute, http, linked, reset, accept", 0, "a1 a2 a2! a3 a3! a4 a4! a5 a:connected", nil, ""},
		{"http, linked, reset, version4", 0, "a1 a1! a2 a2! a3 a3! a4 a4!", fabric.ErrVersion, ""},
		{"ENETUNREACH accept", 0, "a1 a1! a2 a:connected", nil, ""}, {"EADDRNOTAVAIL accept", 0, "a1 a1! a2 a:connected", nil, ""},
		{"ETIMEDOUT accept", 0, "a1 a1! a2 a:connected", nil, ""}, {"EAFNOSUPPORT accept", 0, "a1 a1! a2 a:connected", nil, ""},
		{"EIO accept", 0, "a1 a1!", fabric.ErrSystem, ""},
		{"crossed, accept | version4", 0, "a1 a1! b2 .*a:connected", nil, ""},
		{"full | refuses", 0, "@0 a1 a1! b2 b2!", fabric.ErrLimit, ""},
		{"full | dead", 0, "@0 a1 a1! b2 @2000 b2!", fabric.ErrLimit, ""}, {"full | dead", 500, "@0 a1 a1! b2 @500 a2!", fabric.ErrLimit, ""},
		{"leaves refuses | joins mute", 1500, `@0 .*@\d{3} [^@]*@1500 b\d+!`, fabric.ErrTimeout, "did not accept"},
		{"leaves mute, accept", 0, "@0 a1 @2000 a2 a:connected", nil, ""},
		{"leaves 1800 accept | joins mute", 0, "@0 a1 .*@1800 a:connected", nil, ""},
		{"leaves pending 2800 accept | joins mute", 0, "@0 a1 .*@2800 a:connected", nil, ""},
		{"leaves 2800 accept | joins mute", 2900, "@0 a1 [^a]*", fabric.ErrTimeout, ""},
	}...)
}

// redials requires that a dialer keeps trying to resume for just as long as its session may be there, and pauses while its links keep breaking.
// A round of the secret or of TLS renews an attempt's head start, and a part of one does not.
func (d *drill) redials() {
	const broken = "session hear reset, "
	d.tellDials(fabric.Config{}, fabric.DialOptions{}, []dialStory{
		{broken + "busy, crossed, hangup, full, forgotten", 0, "a1 a:connected (a. a.! ){4}a5 a5!", fabric.ErrReset, ""},
		{broken + "mute, mute, mute, mute, reject", 0, "@0 a1 a:connected a1 @50 a2 @100 a3 @150 a4 @200 a1! a5 a5!", fabric.ErrReset, ""},
		{broken + "accept hear reset, restarted", 0, "a1 a:connected a1 resumed a1 a1!", fabric.ErrReset, ""},
		{broken + "old", 0, "a1 a:connected a1 a1!", fabric.ErrReset, ""}, {broken + "linked", 0, "a1 a:connected a1 a1!", fabric.ErrReset, ""},
	}...)
	d.tellDials(fabric.Config{Secret: []byte("sesame")}, fabric.DialOptions{Data: []byte("hi")},
		dialStory{"200 challenge | refuses", 1000, "@0 a1 @450 b2 b2! @1000 a2!", fabric.ErrTimeout, "did not accept"})
	d.tellDials(fabric.Config{TLS: drillTLS()}, fabric.DialOptions{},
		dialStory{"eager 200 fragment | refuses", 1000, "@0 a1 @250 b2 b2! @1000 a2!", fabric.ErrTimeout, "TLS"})

	const timeout = 10 * drillTimeout
	a, b := d.witness(0, fabric.Config{PeerTimeout: timeout}), d.witness(1, fabric.Config{PeerTimeout: timeout})
	near, far := d.connect(a.Fabric, "", d.listen(b.Fabric, fabric.ListenOptions{}), fabric.AcceptOptions{})
	for i, ms := range []int{0, 0, 10, 30, 70, 150, 310, 500, 500, 0, 0} { // from one link to the dial for the next, in milliseconds
		if i == 9 {
			d.sleep(timeout/10 + moment)
		}
		pause := time.Duration(ms) * time.Millisecond
		d.takesUpTo(max(pause-moment/4, 0), pause+moment/2, func() {
			d.Reset(d.hosts[0], d.hosts[1])
			succeeds(near.Send(d.ctx, nil))
			must(far.Recv(d.ctx, nil))
		})
		d.exchange(far, near)
	}
}
