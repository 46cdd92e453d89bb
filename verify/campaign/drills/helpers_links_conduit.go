package drills

import (
	"bytes"
	"math"
	"net/netip"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

// A conduit is a host's kernel, with TCP sockets whose buffers a drill controls to the byte, whatever the scenario's are. The
// bytes wait in a pipe. The simulated socket carries only two bytes, the chime. One is read with the pipe's first byte and one with
// its last, so the socket is readable until the pipe is empty.
type conduit struct {
	core.Sys
	host    int
	byPort  map[uint16]*[2]pipe // of the dialer; a pair has the input of each host
	byFD    map[core.FD]*[2]pipe
	latest  core.FD
	watches map[core.FD]func() core.Errno
	stalled core.FD // the socket that has last found no room

	room       int        // what its sockets still take
	passing    int        // a write of up to this size needs no room
	losing     bool       // what is written never arrives
	writeError core.Errno // fails each write, and reads then find a clean end
	watchError core.Errno // fails each watch for room
	onWrite    func()

	watched       []byte // bytes that move straight to or from here count as placed
	turn          func() int
	writes, reads []socketCall
	options       int // calls that set keep-alives, of which the first fails
	halfCloses    int
}

// A pipe holds the bytes that one side has written and the other has yet to read.
type pipe struct {
	bytes.Buffer
	chimed bool // the first byte of the chime has been read
}

var chime = []byte{0, 0}

// A socketCall is a read or a write. Of the bytes that were asked for, some have moved, and some of those needed no copy: they were placed.
type socketCall struct{ turn, buffers, asked, moved, placed int }

// conduits returns one for each host, and the configurations that use them.
func (d *drill) conduits(cfg fabric.Config) (c [2]*conduit, configs [2]fabric.Config) {
	byPort := map[uint16]*[2]pipe{}
	for host := range c {
		k := &conduit{host: host, byPort: byPort, byFD: map[core.FD]*[2]pipe{}, watches: map[core.FD]func() core.Errno{}, room: math.MaxInt, turn: func() int { return 0 }}
		cfg.Loops, cfg.Host = 1, tappedHost{d.hosts[host], func(seams *core.Host) {
			k.Sys, seams.Sys = seams.Sys, k
		}}
		c[host], configs[host] = k, cfg
	}
	return c, configs
}

// join gives a socket the pipes of its connection, which the dialer's port names.
func (c *conduit) join(fd core.FD, dialer netip.AddrPort) {
	if c.byPort[dialer.Port()] == nil || c.host == 0 {
		c.byPort[dialer.Port()] = new([2]pipe)
	}
	c.byFD[fd], c.latest = c.byPort[dialer.Port()], fd
	if c.stalled == fd {
		c.stalled = core.NoFD
	}
}

func (c *conduit) Connect(fd core.FD, addr netip.AddrPort) core.Errno {
	errno := c.Sys.Connect(fd, addr)
	local, _ := c.LocalAddr(fd) // it fails only if the connect has
	c.join(fd, local)
	return errno
}

func (c *conduit) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	accepted, from, errno := c.Sys.Accept(fd)
	if errno == 0 {
		c.join(accepted, from)
	}
	return accepted, from, errno
}

func (c *conduit) SetOption(fd core.FD, option core.Option, value int) core.Errno {
	if option == core.KeepAlive {
		c.options++
		if c.options == 1 {
			return core.ENOMEM
		}
	}
	return c.Sys.SetOption(fd, option, value)
}

func (c *conduit) CloseWrite(fd core.FD) core.Errno {
	c.halfCloses++
	return c.Sys.CloseWrite(fd)
}

// begin returns the note of a call that has moved nothing yet.
func (c *conduit) begin(bufs [][]byte) socketCall {
	require(len(bufs) <= core.MaxVectors, "a call has %d buffers", len(bufs))
	return socketCall{turn: c.turn(), buffers: len(bufs), asked: new(core.NewVec(nil, bufs)).Len()}
}

func (c *conduit) Write(fd core.FD, bufs [][]byte) (int, core.Errno) {
	if c.onWrite != nil {
		c.onWrite()
	}
	call, p, room := c.begin(bufs), &c.byFD[fd][1-c.host], c.room
	if call.asked <= c.passing {
		room = call.asked
	}
	switch {
	case c.writeError != 0:
		return 0, c.writeError
	case room == 0:
		c.stalled = fd
		c.setRoom(0)
		return 0, core.EAGAIN
	}
	before := p.Len()
	for _, b := range bufs {
		b = b[:min(len(b), room-call.moved)]
		if !c.losing && len(b) > 0 && !usermem.Copy(make([]byte, 1), b) {
			break
		}
		if !c.losing {
			p.Write(b)
		}
		if core.Within(b, c.watched) {
			call.placed += len(b)
		}
		call.moved += len(b)
	}
	if call.moved == 0 {
		return 0, core.EFAULT
	}
	if before == 0 && !c.losing {
		if _, errno := c.Sys.Write(fd, [][]byte{chime}); errno != 0 {
			p.Reset()
			return 0, errno
		}
	}
	c.writes = append(c.writes, call)
	if call.asked > c.passing {
		c.room -= call.moved
	}
	return call.moved, 0
}

func (c *conduit) Read(fd core.FD, bufs [][]byte) (int, core.Errno) {
	call, p := c.begin(bufs), &c.byFD[fd][c.host]
	defer func() { c.reads = append(c.reads, call) }()
	if c.writeError != 0 {
		return 0, 0
	}
	if !p.chimed {
		if n, errno := c.Sys.Read(fd, [][]byte{{0}}); n == 0 {
			return 0, errno
		}
		p.chimed = true
	}
	for i, b := range bufs {
		n := min(len(b), p.Len())
		if !usermem.Copy(b, p.Bytes()[:n]) {
			break
		}
		if i < len(bufs)-1 || core.Within(b, c.watched) {
			call.placed += n
		}
		call.moved += len(p.Next(n))
	}
	if call.moved == 0 {
		return 0, core.EFAULT
	}
	if p.Len() == 0 {
		p.chimed = false
		c.Sys.Read(fd, [][]byte{{0}})
	}
	return call.moved, 0
}

// setRoom lets the sockets take so many bytes more, and tells the poller.
func (c *conduit) setRoom(room int) {
	c.room = room
	if watch := c.watches[c.stalled]; watch != nil {
		watch()
	}
}

// A conduitPoller reports no room while its conduit has none.
type conduitPoller struct {
	core.Poller
	kernel *conduit
}

func (c *conduit) NewPoller() (core.Poller, core.Errno) {
	poller, errno := c.Sys.NewPoller()
	return conduitPoller{poller, c}, errno
}

func (p conduitPoller) Add(fd core.FD, events core.Events, token uint64) core.Errno {
	if errno := p.Poller.Add(fd, events, token); errno != 0 {
		return errno
	}
	return p.Modify(fd, events, token)
}

func (p conduitPoller) Modify(fd core.FD, events core.Events, token uint64) core.Errno {
	c := p.kernel
	if c.watchError != 0 && events&core.Writable != 0 {
		return c.watchError
	}
	c.watches[fd] = func() core.Errno {
		if c.room == 0 && fd == c.stalled {
			return p.Poller.Modify(fd, events&^core.Writable, token)
		}
		return p.Poller.Modify(fd, events, token)
	}
	return c.watches[fd]()
}

func (p conduitPoller) Remove(fd core.FD) core.Errno {
	delete(p.kernel.watches, fd)
	return p.Poller.Remove(fd)
}
