package kernel

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// Tasks switch only between turns at a loop, but a real peer stores between any two loads. So a
// process may go on loading a word's old value for a while, as though its loads had come before the
// peer's store. It catches up when it stores, or reads the socket beside the memory. Every such run is
// sequentially consistent, and one that looks at a ring and only then arms it can miss a doorbell.

const (
	loadCost     = 100 * time.Nanosecond // far more than it really is, so that a spin is over in a few passes
	realLoadCost = 8 * time.Nanosecond
	storeCost    = 50 * time.Nanosecond

	// A greater word is a length or a position, and so its store counts as progress.
	maxFlags = 7
)

// A memoryFile is what memfd_create makes.
type memoryFile struct {
	bytes  []byte
	sealed bool
	views  []*view
}

// A view is one mapping of a memoryFile. It implements core.WordModel.
type view struct {
	process *Process
	file    *memoryFile
	unseen  []store // through other views, the oldest first
}

type store struct {
	offset  int
	old     uint64
	number  uint64    // among all of the network's
	visible core.Time // when it is seen at the latest
}

func (v *view) word(offset int) []byte {
	if v.file == nil || offset%8 != 0 {
		v.process.misuse("an access to shared memory that is unmapped or misaligned")
		return make([]byte, 8)
	}
	return v.file.bytes[offset:]
}

func (v *view) Load(offset int) uint64 {
	p := v.process
	if p.machine.ideal {
		p.spend(realLoadCost)
	} else {
		p.spend(loadCost)
	}
	for len(v.unseen) > 0 && (v.unseen[0].number <= p.synced || v.unseen[0].visible <= p.busy) {
		v.unseen = v.unseen[1:]
	}
	for _, s := range v.unseen {
		if s.offset == offset {
			return s.old
		}
	}
	return binary.NativeEndian.Uint64(v.word(offset))
}

func (v *view) Store(offset int, value uint64) {
	p, m := v.process, v.process.machine
	word := v.word(offset)
	if p.dead || v.file == nil {
		return
	}
	p.spend(storeCost)
	m.net.stores++
	s := store{offset: offset, old: binary.NativeEndian.Uint64(word), number: m.net.stores, visible: p.busy}
	if !m.ideal && m.dice.Chance(staleChance) {
		s.visible = s.visible.Add(m.dice.Within(m.net.MaxLatency))
	}
	for _, other := range v.file.views {
		other.unseen = append(other.unseen, s)
	}
	v.unseen = v.unseen[:0]
	binary.NativeEndian.PutUint64(word, value)
	if value > maxFlags {
		p.progress++
	}
	m.net.hashBytes(word[:8])
	p.leave(callStore, noFD, offset, 0)
}

// memory returns the file that fd names. If there is none, the run fails.
func (p *Process) memory(c Call, fd core.FD) *memoryFile {
	if s := p.socket(c, fd); s != nil && s.memory != nil {
		return s.memory
	}
	p.misuse("%v on descriptor %d, which is not a file of memory", c, fd)
	return new(memoryFile)
}

// NewMemory implements core.SharedSys.
func (p *Process) NewMemory() (core.FD, core.Errno) {
	return p.create(callNewMemory, &socket{machine: p.machine, memory: new(memoryFile)})
}

// Resize implements core.SharedSys, for a file that is not mapped.
func (p *Process) Resize(fd core.FD, size int) core.Errno {
	errno, file := p.enter(callResize), p.memory(callResize, fd)
	if file.sealed {
		errno = cmp.Or(errno, core.EPERM)
	}
	if errno == 0 {
		file.bytes = make([]byte, size)
	}
	return p.leave(callResize, fd, size, errno)
}

// Seal implements core.SharedSys.
func (p *Process) Seal(fd core.FD) core.Errno {
	errno, file := p.enter(callSeals), p.memory(callSeals, fd)
	file.sealed = file.sealed || errno == 0
	return p.leave(callSeals, fd, 0, errno)
}

// Sealed implements core.SharedSys.
func (p *Process) Sealed(fd core.FD) (bool, core.Errno) {
	return p.memory(callSeals, fd).sealed, p.leave(callSeals, fd, 0, p.enter(callSeals))
}

// OrdinaryPages implements core.SharedSys.
func (p *Process) OrdinaryPages(fd core.FD) (bool, core.Errno) {
	p.memory(callStat, fd)
	return true, p.leave(callStat, fd, 0, p.enter(callStat))
}

// Size implements core.SharedSys.
func (p *Process) Size(fd core.FD) (int64, core.Errno) {
	return int64(len(p.memory(callStat, fd).bytes)), p.leave(callStat, fd, 0, p.enter(callStat))
}

// Map implements core.SharedSys.
func (p *Process) Map(fd core.FD, size int) (mapping core.Mapping, _ core.Errno) {
	errno, file := p.enter(callMap), p.memory(callMap, fd)
	if errno == 0 && size > len(file.bytes) {
		p.misuse("a mapping of %d bytes, of a file of %d", size, len(file.bytes))
		errno = core.EINVAL
	}
	if errno == 0 {
		v := &view{process: p, file: file}
		file.views = append(file.views, v)
		mapping = core.Mapping{Bytes: file.bytes[:size], Model: v}
		p.mappings++
	}
	return mapping, p.leave(callMap, fd, size, errno)
}

// Unmap implements core.SharedSys.
func (p *Process) Unmap(mapping core.Mapping) {
	v, ok := mapping.Model.(*view)
	if !ok || v.file == nil {
		p.misuse("munmap of memory that is not mapped")
		return
	}
	v.file.views = slices.DeleteFunc(v.file.views, func(other *view) bool { return other == v })
	v.file = nil
	p.mappings--
	p.leave(callUnmap, noFD, len(mapping.Bytes), 0)
}
