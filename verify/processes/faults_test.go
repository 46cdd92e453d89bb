//go:build linux

package processes

import (
	"regexp"
	"strings"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
)

// A fault strikes the far host of a round. Start, and the heal that it returns, fail
// the test unless the kernel confirms that it has happened.
type fault struct {
	name    string
	start   func(r *round) (heal func())
	feelsAs []error // to the near host; with none, the connection must outlive it
	onLink  bool    // it leaves the far host's other peers alone
}

// passes reports whether f ends by itself, soon enough for a connection to go on.
func (f fault) passes() bool { return f.feelsAs == nil }

var faults = []fault{
	{"kill", kill, []error{fabric.ErrReset}, false},
	{"stop", stop, []error{fabric.ErrUnreachable}, false},
	{"refusal", refusal, []error{fabric.ErrReset}, true},
	{"partition", partition, []error{fabric.ErrUnreachable}, true},
	// The far host hears nothing, and may be the first to give up.
	{"one-way", oneWay, []error{fabric.ErrUnreachable, fabric.ErrReset}, true},

	{"reset", reset, nil, true},
	{"short-stop", stop, nil, false},
	{"short-partition", partition, nil, true},
	{"short-one-way", oneWay, nil, true},
}

func kill(r *round) (heal func()) {
	p := r.current[r.far]
	if !p.end(syscall.SIGKILL) {
		r.t.Errorf("the process has not died of SIGKILL: %v", p.cmd.ProcessState)
	}
	r.Kill(r.far)
	close(p.buried)
	r.run.Crashed(r.far)
	return func() { r.run.Boot(r.far) }
}

func stop(r *round) (heal func()) {
	p := r.current[r.far]
	if err := p.stop(); err != nil {
		r.t.Errorf("the process has not stopped: %v", err)
	}
	return func() {
		r.awake[r.far] = r.Now()
		check(p.cmd.Process.Signal(syscall.SIGCONT))
	}
}

// reset destroys the near host's sockets to the far one.
func reset(r *round) (heal func()) {
	args := strings.Fields(killSockets + r.hosts[r.far].IP.String())
	result := r.hosts[r.near].Command(cmdtest.Command{Args: args}).Run(r.ctx)
	if result.Err != nil || !killedSocket.MatchString(result.Stdout) {
		r.t.Errorf("no socket was killed; that needs a kernel with CONFIG_INET_DIAG_DESTROY: %v", result)
	}
	return func() {}
}

// killSockets lacks only the address of their peer.
const killSockets = "ss --kill --tcp --numeric --no-header state established dst "

// killedSocket matches a line that this prints, and gives the bytes that were not yet acknowledged.
var killedSocket = regexp.MustCompile(`(?m)^\d+ +(\d+) `)

// refusal answers every segment with a reset, so also each attempt to resume.
func refusal(r *round) (heal func()) {
	return r.filter(r.near, r.far, "meta l4proto tcp counter reject with tcp reset")
}

func oneWay(r *round) (heal func()) { return r.filter(r.near, r.far, "counter drop") }

func partition(r *round) (heal func()) {
	back, there := r.filter(r.far, r.near, "drop"), oneWay(r) // the far host may have nothing to say
	return func() {
		there()
		back()
	}
}

var idleCounter = regexp.MustCompile(`counter packets 0 `)

// filter applies a rule to the packets from one host to another. If it has a counter,
// that must count.
func (r *round) filter(from, to int, rule string) (heal func()) {
	r.nft(r.hosts[to], "add table ip fault; add chain ip fault in { type filter hook input priority 0; }; "+
		"add rule ip fault in ip saddr "+r.hosts[from].IP.String()+" "+rule)
	return func() {
		if listing := r.nft(r.hosts[to], "list table ip fault"); idleCounter.MatchString(listing) {
			r.unfelt("no packet has met the rule:\n" + listing)
		}
		r.nft(r.hosts[to], "delete table ip fault")
	}
}

func (r *round) nft(on *netns.Host, script string) string {
	result := on.Command(cmdtest.Command{Args: []string{"nft", script}}).Run(r.ctx)
	if result.Err != nil {
		r.t.Error(result)
	}
	return result.Stdout
}
