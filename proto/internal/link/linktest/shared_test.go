package linktest

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/shm"
)

// sharedBudget makes rings of 64 KiB.
const sharedBudget = 1 << 20

// The descriptors of a sharedSys.
const (
	listeningFD core.FD = iota + 3
	connectedFD
	memoryFD
)

// A sharedFile is the memory of a pair, and the token that comes with it.
type sharedFile struct{ bytes, token []byte }

// A sharedSys is the kernel of one end of a link in shared memory. The end's socket stands for the Unix one.
type sharedSys struct {
	core.SharedSys
	socket *socket
	first  core.FD // what UnixSocket returns
	file   *sharedFile
}

func (sharedSys) StrictOvercommit() bool                   { return false }
func (sharedSys) RefuseFDs(core.FD)                        {}
func (sharedSys) User() uint32                             { return 0 }
func (s sharedSys) UnixSocket() (core.FD, core.Errno)      { return s.first, 0 }
func (sharedSys) UnixBind(core.FD, string) core.Errno      { return 0 }
func (sharedSys) UnixListen(core.FD, int) core.Errno       { return 0 }
func (sharedSys) UnixConnect(core.FD, string) core.Errno   { return 0 }
func (sharedSys) UnixAccept(core.FD) (core.FD, core.Errno) { return connectedFD, 0 }
func (sharedSys) PeerUser(core.FD) (uint32, core.Errno)    { return 0, 0 }
func (sharedSys) NewMemory() (core.FD, core.Errno)         { return memoryFD, 0 }
func (sharedSys) Seal(core.FD) core.Errno                  { return 0 }
func (sharedSys) Sealed(core.FD) (bool, core.Errno)        { return true, 0 }
func (sharedSys) OrdinaryPages(core.FD) (bool, core.Errno) { return true, 0 }
func (s sharedSys) Size(core.FD) (int64, core.Errno)       { return int64(len(s.file.bytes)), 0 }
func (sharedSys) Unmap(core.Mapping)                       {}

func (s sharedSys) Resize(_ core.FD, size int) core.Errno {
	s.file.bytes = make([]byte, size)
	return 0
}

func (s sharedSys) Map(core.FD, int) (core.Mapping, core.Errno) {
	return core.Mapping{Bytes: s.file.bytes}, 0
}

func (s sharedSys) SendFD(_ core.FD, data []byte, _ core.FD) (int, core.Errno) {
	s.file.token = data
	return len(data), 0
}

func (s sharedSys) ReceiveFD(_ core.FD, data []byte) (int, core.FD, core.Errno) {
	return copy(data, s.file.token), memoryFD, 0
}

func (s sharedSys) UnixSend(_ core.FD, data []byte) (int, core.Errno) {
	n, err := s.socket.Write([][]byte{data})
	if err != nil {
		return 0, err.Errno
	}
	return n, 0
}

func (s sharedSys) UnixReceive(_ core.FD, data []byte) (int, core.Errno) {
	switch n, err := s.socket.Read([][]byte{data}); {
	case err != nil:
		return 0, err.Errno
	case n == 0:
		return 0, core.EAGAIN
	default:
		return n, 0
	}
}

func (s sharedSys) Close(fd core.FD) core.Errno {
	if fd == connectedFD {
		s.socket.Close()
	}
	return 0
}

// A sharedKernel is the core.IO beside a sharedSys.
type sharedKernel struct {
	kernel
	socket *socket
}

func (k sharedKernel) Descriptor(core.FD) core.Socket { return k.socket }

// ample is a core.Budget that never runs out.
type ample struct{ core.Budget }

func (ample) Take(int) bool { return true }
func (ample) Give(int)      {}
func (ample) Left() int     { return sharedBudget }

func inSharedMemory(p *pair) {
	file := new(sharedFile)
	for i, e := range p.ends() {
		e.env.IO, e.env.Shared = sharedKernel{socket: e.socket}, sharedSys{socket: e.socket, first: listeningFD + core.FD(i), file: file}
		e.env.MaxShared, e.env.SharedBudget, e.env.Random = sharedBudget, ample{}, func() uint64 { return 1 }
	}
	dialer := shm.Offerer{Env: p.a.env}.Prepare(link.Path{Dialer: true}, p.ok)
	listener := shm.Offerer{Env: p.b.env}.Prepare(link.Path{}, p.ok)
	p.run()
	listener.Connect(dialer.Describe(), p.ok)
	dialer.Connect(listener.Describe(), p.ok)
	p.a.Link, p.b.Link = dialer.Take(new(socket))(p.a.env), listener.Take(new(socket))(p.b.env)
}

// firstRecord returns the bytes of the first record that a has written.
func (p *pair) firstRecord() []byte { return p.a.env.Shared.(sharedSys).file.bytes[4096+8:] }
