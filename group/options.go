package group

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// MaxSize is the most ranks that a group can have.
const MaxSize = 1 << 15

// Options configures [Join] and [Meet]. The zero value takes everything from the environment.
type Options struct {
	// Rank and Size place this process in the job. If Size is 0, both come from FABRIC_RANK and
	// FABRIC_SIZE, or else from the launcher's variables.
	Rank, Size int

	// Meet is the host:port at which rank 0 listens until all have come. A scheme, such as
	// tcp://, holds for every connection of the group. The default is FABRIC_MEET. Without that,
	// the ranks meet through the launcher's PMI, or else at MASTER_ADDR and MASTER_PORT.
	Meet string

	// Advertise is the address by which the others reach this rank: a host, an interface such as
	// "eth1", or a prefix such as "10.0.0.0/8". The default is FABRIC_ADVERTISE, or else as for
	// [fabric.EndpointOptions].
	Advertise string

	// BusyPoll makes a collective call poll the network for as long as it waits, as MPI's do. Set it
	// if each rank has a core of its own. By default a call sleeps after [fabric.Config.Spin].
	BusyPoll bool
}

// A placement is what a process knows of its job before it has met anyone.
type placement struct {
	rank, size int // with pmiPort, the launcher tells them later
	advertise  string
	oneHost    bool // all ranks are known to be on this machine

	// The ranks meet in one of three ways.
	scheme, host, port string // at rank 0
	pmiFD              int    // on the launcher's socket, if this is above 0
	pmiPort, pmiID     string // at the launcher's address
}

// A launcher is known by the variables that it sets.
type launcher struct{ marker, rank, size string }

// launchers has inner ones before those that they may run under, as torchrun does under srun.
var launchers = []launcher{
	{"FABRIC_RANK", "FABRIC_RANK", "FABRIC_SIZE"},
	{"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_RANK", "PMI_SIZE"},
	{"PMI_ID", "", ""},
	{"RANK", "RANK", "WORLD_SIZE"},
	{"SLURM_PROCID", "SLURM_PROCID", "SLURM_NTASKS"},
	{"JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", "FABRIC_SIZE"},
}

// An environment looks up variables. One that is empty counts as not set.
type environment func(name string) string

func (env environment) text(name string) string { return strings.TrimSpace(env(name)) }

func (env environment) number(name string) (int, error) {
	text := env.text(name)
	if text == "" {
		return 0, invalid("%s is not set", name)
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, invalid("%s is %q, which is not a whole number", name, text)
	}
	return n, nil
}

func (env environment) launcher() (launcher, error) {
	for _, l := range launchers {
		// Scripts set RANK or WORLD_SIZE for their own ends, so only both together count.
		if env.text(l.marker) != "" && (l.marker != "RANK" || env.text(l.size) != "") {
			return l, nil
		}
	}
	return launcher{}, invalid("no launcher has given this process a rank; start it with mpiexec, srun or torchrun, or set FABRIC_RANK, FABRIC_SIZE and FABRIC_MEET")
}

// place combines the options with the environment.
func (o Options) place(env environment) (placement, error) {
	p := placement{rank: o.Rank, size: o.Size, advertise: cmp.Or(strings.TrimSpace(o.Advertise), env.text("FABRIC_ADVERTISE"))}
	if _, _, err := net.SplitHostPort(p.advertise); err == nil {
		return p, invalid("the address to advertise, %q, has a port; each rank picks its own", p.advertise)
	}
	from := launcher{rank: "Options.Rank", size: "Options.Size"}
	meet := cmp.Or(strings.TrimSpace(o.Meet), env.text("FABRIC_MEET"))
	if o.Size == 0 {
		var err error
		if o.Rank != 0 {
			return p, invalid("Options.Rank is set, and Options.Size is not")
		}
		if from, err = env.launcher(); err != nil {
			return p, err
		}
		if from.marker == "PMI_ID" {
			p.pmiPort, p.pmiID = env.text("PMI_PORT"), env.text("PMI_ID")
			if meet != "" {
				err = p.meetAt(meet)
			}
			return p, err
		}
		if p.rank, err = env.number(from.rank); err != nil {
			return p, err
		}
		if p.size, err = env.number(from.size); err != nil {
			return p, err
		}
	}
	if err := p.checkRank(from); err != nil {
		return p, err
	}
	err := p.chooseMeeting(meet, from, env)
	return p, err
}

func (p *placement) checkRank(from launcher) error {
	switch {
	case p.size < 1 || p.size > MaxSize:
		return invalid("%s is %d, outside 1 to %d", from.size, p.size, MaxSize)
	case p.rank < 0 || p.rank >= p.size:
		return invalid("%s is %d, outside 0 to %d, since %s is %d", from.rank, p.rank, p.size-1, from.size, p.size)
	}
	return nil
}

func (p *placement) chooseMeeting(addr string, from launcher, env environment) (err error) {
	switch {
	case addr != "":
		return p.meetAt(addr)
	case from.marker == "PMI_RANK" && env.text("PMI_FD") != "":
		p.oneHost = env.text("MPI_LOCALNRANKS") == strconv.Itoa(p.size) ||
			env.text("MPI_LOCALNRANKS") == "" && env.text("SLURM_STEP_NUM_NODES") == "1"
		if p.pmiFD, err = env.number("PMI_FD"); err == nil && p.pmiFD <= 0 {
			err = invalid("PMI_FD is %d, which cannot be the launcher's socket", p.pmiFD)
		}
		return err
	case env.text("MASTER_ADDR") != "":
		port, err := env.number("MASTER_PORT")
		if err != nil {
			return err
		}
		if strings.EqualFold(env.text("TORCHELASTIC_USE_AGENT_STORE"), "true") {
			port++ // torchrun itself listens on MASTER_PORT
		}
		return p.meetAt(net.JoinHostPort(strings.Trim(env.text("MASTER_ADDR"), "[]"), strconv.Itoa(port)))
	case p.size == 1:
		p.oneHost = true
		return nil
	}
	return invalid("the %d ranks have nowhere to meet; set FABRIC_MEET to rank 0's host and a free port, as in node0:7470", p.size)
}

func (p *placement) meetAt(addr string) error {
	hostPort := addr
	if scheme, rest, ok := strings.Cut(addr, "://"); ok {
		p.scheme, hostPort = strings.ToLower(scheme)+"://", strings.TrimSuffix(rest, "/")
	}
	host, port, err := net.SplitHostPort(hostPort)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 || host == "" {
		return invalid("the meeting address is %q; want rank 0's host and a port, as in node0:7470", addr)
	}
	ip, _ := netip.ParseAddr(host) // a name leaves it zero
	p.host, p.port, p.oneHost = host, port, ip.IsLoopback() || strings.EqualFold(host, "localhost")
	return nil
}

// meeting returns the address that the ranks dial.
func (p *placement) meeting() string { return p.scheme + net.JoinHostPort(p.host, p.port) }

// local returns the address on which to listen at a port. A job on one machine stays on
// loopback. Any other takes every address, because on rank 0's own machine its name often
// stands for loopback, and because the address that the others know may be a forwarded one.
func (p *placement) local(port string) string {
	host := ""
	if p.oneHost && p.advertise == "" {
		host = cmp.Or(p.host, "127.0.0.1")
	}
	return p.scheme + net.JoinHostPort(host, port)
}
