package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A peer's read or write of a file passes through buffers, one for each frame. The calls
// that fill or store them run in the background, so a slow disk holds up no loop, and a
// read's frame is begun only when all its bytes are in hand.

const (
	// These bound the buffers of one connection, for reads and for writes each. At the
	// bound further reads wait their turn, and further writes pause the link.
	maxFileIOs   = 32
	maxFileBytes = 4 << 20
	// maxPlainFileIO bounds a read or write of libfabric's, which is one frame.
	maxPlainFileIO = 64 << 20
	// maxFileCalls bounds the calls that one engine has running on one region, so that a
	// file which has stalled cannot take the workers that the others need.
	maxFileCalls = 8
)

// A fileLoad is the calls that are running on one region, and the accesses that wait for one to return.
type fileLoad struct {
	running int
	waiting list.List[fileAccess]
}

// files is the file I/O of one connection.
type files struct {
	reads, writes fileBuffers
	running       int
	deferred      int                   // accesses that wait in a fileLoad
	changed       bool                  // resumeFiles is due
	unstarted     list.List[fileAccess] // reads that need more buffers, which they get in turn
	storing       list.List[fileIO]     // writes that have come whole, in that order
}

// fileBuffers counts those of one direction. They come from the shared budget. So that
// no connection can be starved, each may have one of up to a frame's size beyond it.
type fileBuffers struct {
	count, bytes int
	overdrawn    bool
}

func (b *fileBuffers) full() bool {
	return b.count >= maxFileIOs || b.bytes >= maxFileBytes || b.overdrawn
}

// A fileAccess is the progress of one read or write.
type fileAccess struct {
	in     *inbound
	size   int64
	rest   core.FileRange    // has no buffer yet
	unsent int64             // of a read
	ios    list.List[fileIO] // in the order of their offsets
	newest *fileIO
	region uint64
	load   *fileLoad // in which it waits, if it does
	node   list.Node[fileAccess]
}

type fileIOState uint8

const (
	ioFilling fileIOState = iota // a write's payload is arriving
	ioWaiting                    // for an earlier write to the same bytes
	ioRunning
	ioDone // a read's bytes wait for the link
)

// A fileIO is one call of ReadAt or WriteAt, and its buffer.
type fileIO struct {
	m           *Machine
	access      *fileAccess // nil once the exchange has ended
	buffers     *fileBuffers
	state       fileIOState
	where       core.FileRange
	key, region uint64
	buf         []byte
	budgeted    bool
	err         *core.Error // the background's, until finish is called

	node      list.Node[fileIO] // in its access, or else among the orphans
	inStoring list.Node[fileIO]
}

func (in *inbound) onFile() bool { return in.access != nil && in.access.file != nil }

// beginFile starts a read or write that has been allowed.
func (in *inbound) beginFile(f *wire.Frame) *core.Error {
	m, size := in.m, f.Spans[0].Len
	a := &fileAccess{in: in, size: int64(size), rest: in.access.uses[0].File().Slice(int64(f.Spans[0].Offset), int64(size))}
	in.access.file = a
	_, a.region = in.access.uses[0].Keys()
	switch {
	case size > maxPlainFileIO && !m.limits.Refusals:
		return core.Errorf(core.Limit, "a libfabric peer can move at most %d bytes of a file at once, not %d", maxPlainFileIO, size)
	case f.Type == wire.Read:
		in.state, a.unsent = reading, a.rest.Len
		m.files.unstarted.Push(&a.node, a)
		m.startReads()
		return nil
	case f.Size > size || f.Size < size && !m.limits.Refusals:
		return violation("a write of %d bytes to a range of %d", f.Size, size)
	}
	in.unread, m.arriving = size-f.Size, in
	return in.bufferPayload(f.Size)
}

var errNoFileBuffer = &core.Error{Code: core.Limit, Detail: "Config.MaxBuffered has no room for a libfabric peer's read or write of a file"}

// newIO gives the next n bytes of a their buffer.
func (a *fileAccess) newIO(n int, buffers *fileBuffers) (*fileIO, *core.Error) {
	m := a.in.m
	budgeted := m.shared.Budget.TakeShare(buffers.bytes, n)
	if !budgeted && n > core.MaxPayload {
		return nil, errNoFileBuffer
	}
	io := &fileIO{m: m, access: a, buffers: buffers, where: a.rest.Slice(0, int64(n)), buf: m.shared.Buffer(n), budgeted: budgeted}
	io.key, io.region = a.in.access.uses[0].Keys()
	a.rest, a.newest = a.rest.Slice(int64(n), a.rest.Len-int64(n)), io
	a.ios.Push(&io.node, io)
	buffers.count++
	buffers.bytes += n
	buffers.overdrawn = !budgeted
	return io, nil
}

// busy reports whether the connection waits for a file.
func (f *files) busy() bool { return f.running+f.deferred > 0 }

// await makes a wait until one of load's calls has returned.
func (a *fileAccess) await(load *fileLoad) {
	if a.load == nil {
		a.in.m.files.deferred++
		a.load = load
		load.waiting.Push(&a.node, a)
	}
}

func (a *fileAccess) stopWaiting() {
	a.node.Remove()
	if a.load != nil {
		a.in.m.files.deferred--
		a.load = nil
	}
}

// returned notes the end of a call on a region, and gives the room to those that wait for it.
func (s *Shared) returned(region uint64) {
	load := s.fileLoads[region]
	load.running--
	for n := load.waiting.Len(); n > 0 && load.waiting.Len() > 0 && load.running < maxFileCalls; n-- {
		a := load.waiting.Front()
		m := a.in.m
		a.stopWaiting()
		if a.in.kind == wire.Read {
			m.files.unstarted.Push(&a.node, a)
		}
		m.resumeFiles()
	}
	if load.running == 0 {
		delete(s.fileLoads, region)
	}
}

// startReads goes round the reads that need buffers, for as long as there is room. If all
// the room is taken by files that are slow, each other file still gets one call.
func (m *Machine) startReads() {
	for m.files.unstarted.Len() > 0 && !m.files.reads.overdrawn && m.err == nil {
		full := m.files.reads.full()
		if full && m.replies.Len()+m.reads.Len() > 0 {
			m.files.changed = true // look again when the link has taken those
			return
		}
		a := m.files.unstarted.Pop()
		load := m.shared.fileLoads[a.region]
		if load != nil && (load.running == maxFileCalls || full && load.running > 0) {
			a.await(load)
			continue
		}
		io, err := a.newIO(int(min(a.rest.Len, int64(m.limits.Chunk))), &m.files.reads)
		if err != nil {
			m.link.Fail(err)
			return
		}
		if a.rest.Len > 0 {
			m.files.unstarted.Push(&a.node, a)
		}
		io.run(core.FileRange.Read)
	}
}

// nextFileData gives the oldest buffer of a read, which is done.
func (in *inbound) nextFileData(out *Out) {
	a := in.access.file
	io := a.ios.Front()
	out.Type, out.Size, out.Payload, out.Buffer = wire.Data, uint64(len(io.buf)), core.NewVec(io.buf, nil), io.buf
	a.unsent -= io.where.Len
	io.buf = nil
	io.free()
	m := in.m
	if a.unsent == 0 {
		in.detach()
		in.free()
	} else {
		a.queueIfDone()
	}
	m.startReads()
}

func (a *fileAccess) queueIfDone() {
	if oldest := a.ios.Front(); oldest != nil && oldest.state == ioDone && !a.in.node.Linked() {
		a.in.queueData()
	}
}

// bufferPayload makes room for a frame of a write.
func (in *inbound) bufferPayload(size uint64) *core.Error {
	if size == 0 {
		in.m.arriving = nil
		return nil
	}
	io, err := in.access.file.newIO(int(size), &in.m.files.writes)
	if err == nil {
		in.buf = core.NewVec(io.buf, nil)
	}
	return err
}

// storePayload follows the last byte of such a frame.
func (in *inbound) storePayload() {
	m, io := in.m, in.access.file.newest
	if in.unread == 0 {
		in.state = storing
	}
	io.state = ioWaiting
	m.files.storing.Push(&io.inStoring, io)
	m.startWrites()
	m.shared.Marks.HitIf(io.state == ioWaiting, mark.FileWritesOverlap)
	m.shared.Marks.HitIf(m.files.writes.full() && m.credited(), mark.FilePausesInput)
}

// startWrites starts each write that overlaps no earlier one. Otherwise a write that the
// peer has given up on could land on top of the one that it sent next.
func (m *Machine) startWrites() {
	for io := m.files.storing.Front(); io != nil; io = io.inStoring.Next() {
		if io.state != ioWaiting || io.overlapsEarlier() {
			continue
		}
		if load := m.shared.fileLoads[io.region]; load != nil && load.running == maxFileCalls {
			io.access.await(load)
		} else {
			io.run(core.FileRange.Write)
		}
	}
}

func (io *fileIO) overlapsEarlier() bool {
	for other := io.m.files.storing.Front(); other != io; other = other.inStoring.Next() {
		if other.region == io.region && other.where.Overlaps(io.where) {
			return true
		}
	}
	return false
}

// run keeps the connection's place until the call returns, so that a stalled disk and
// peers that come and go cannot pile up buffers.
func (io *fileIO) run(call func(core.FileRange, []byte) *core.Error) {
	shared := io.m.shared
	if shared.fileLoads == nil {
		shared.fileLoads = map[uint64]*fileLoad{}
	}
	if shared.fileLoads[io.region] == nil {
		shared.fileLoads[io.region] = new(fileLoad)
	}
	shared.fileLoads[io.region].running++
	io.state = ioRunning
	io.m.files.running++
	io.m.peer.fileIOs++
	shared.Offload(func() { io.err = call(io.where, io.buf) }, io.finish)
}

// finish follows the call.
func (io *fileIO) finish() {
	m, a := io.m, io.access
	io.state = ioDone
	m.files.running--
	m.peer.fileIOs--
	switch {
	case a == nil:
		io.free()
		m.shared.Fenced()
	case io.err != nil:
		a.in.fail(fileStatus(io.err), io.err, false)
	case a.in.kind == wire.Read:
		a.queueIfDone()
	default:
		io.free()
		if a.ios.Len() == 0 && a.in.state == storing {
			a.in.written()
		}
	}
	m.shared.returned(io.region)
	if m.err != nil {
		m.peer.Drained()
		return
	}
	m.progressed = true
	m.resumeFiles()
	m.link.Wake()
}

func fileStatus(err *core.Error) wire.Status {
	switch {
	case err == core.ErrFileShort:
		return wire.FileShort
	case err.Errno == core.ENOSPC:
		return wire.DiskFull
	}
	return wire.FileFailed
}

func (io *fileIO) free() {
	shared, size := io.m.shared, int(io.where.Len)
	io.node.Remove()
	io.inStoring.Remove()
	io.buffers.count--
	io.buffers.bytes -= size
	if io.budgeted {
		shared.Budget.Give(size)
	} else {
		io.buffers.overdrawn = false
	}
	shared.Recycle(io.buf)
}

// endFile drops what in has left to do with a file. A call that is running cannot be
// stopped, so it becomes an orphan, which a revoke waits for.
func (in *inbound) endFile() {
	m, a := in.m, in.access.file
	a.stopWaiting()
	for io := a.ios.Front(); io != nil; io = a.ios.Front() {
		if io.state == ioRunning {
			m.shared.Marks.Hit(mark.FileOrphaned)
			io.access = nil
			m.shared.orphans.Push(&io.node, io)
		} else {
			io.free()
		}
	}
	m.files.changed = true
	m.link.Wake()
}

// resumeFiles uses the room that ended exchanges have left. It waits for the link to call,
// because a revoke ends them one by one, and none of those must start anything new.
func (m *Machine) resumeFiles() {
	m.files.changed = false
	m.startWrites()
	m.startReads()
}

// fileInUse reports whether a call is still running for a key that has ended. A key of 0
// stands for all of the region's.
func (s *Shared) fileInUse(region, key uint64) bool {
	for io := s.orphans.Front(); io != nil; io = io.node.Next() {
		if io.region == region && (key == 0 || io.key == key) {
			return true
		}
	}
	return false
}

// tickFiles counts the wait for a disk as progress, and has the peer told so. The peer's
// program bounds that wait, with its context.
func (m *Machine) tickFiles() {
	if m.files.busy() {
		m.progressed, m.took = true, true
		m.fed = m.fed || m.Paused()
	}
}
