// Package graft adds to a simulated host what only the campaign needs: sockets as files, a NAT and mapped memory.
package graft

import (
	"os"

	"github.com/fabric/fabric/internal/core"
)

// Files has the sockets that files stand for.
type Files map[*os.File]*exportedSocket

// An exportedSocket keeps its descriptor, which stays open until neither the library nor a file has it.
type exportedSocket struct {
	sys      fileSys
	fd       core.FD
	imported bool
}

// Sys returns a kernel that can export its sockets as these files, and import them again.
func (e Files) Sys(sys core.Sys) core.Sys { return fileSys{sys, e, map[core.FD]*exportedSocket{}} }

// Close closes one of the files.
func (e Files) Close(file *os.File) {
	s := e[file]
	delete(e, file)
	if s != nil {
		delete(s.sys.kept, s.fd)
	}
	if s != nil && !s.imported {
		s.sys.Close(s.fd)
	}
}

// A fileSys adds core.FileSys to a simulated kernel, within one process.
type fileSys struct {
	core.Sys
	files Files
	kept  map[core.FD]*exportedSocket
}

func (s fileSys) Export(fd core.FD) (*os.File, core.Errno) {
	file := new(os.File)
	s.kept[fd] = &exportedSocket{sys: s, fd: fd, imported: true}
	s.files[file] = s.kept[fd]
	return file, 0
}

func (s fileSys) Inspect(file *os.File) core.Binding {
	addr, _ := s.LocalAddr(s.files[file].fd) // the library then asks again
	return core.Binding{Addr: addr}
}

func (s fileSys) Import(file *os.File, _ core.SocketKind) (core.FD, core.Errno) {
	s.files[file].imported = true
	return s.files[file].fd, 0
}

func (s fileSys) Close(fd core.FD) core.Errno {
	if kept := s.kept[fd]; kept != nil {
		kept.imported = false
		return 0
	}
	return s.Sys.Close(fd)
}
