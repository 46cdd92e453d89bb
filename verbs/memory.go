package verbs

import (
	"slices"
	"sync"

	"github.com/fabric/fabric/internal/core"
)

// register is slow. Relaxed ordering is safe wherever a completion tells of the bytes. It is not where
// a peer's writes land, since the program may watch for the last of a chain in memory.
func (d *device) register(domain core.Domain, memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	const byWindow = core.LocalWrite | core.BindWindows
	peersWrite := access&(core.RemoteWrite|core.RemoteAtomic) != 0 || access&byWindow == byWindow
	if !peersWrite || d.stack.want.RelaxedOrdering {
		access |= core.RelaxedOrdering
	}
	return domain.Register(memory, access)
}

// A regionMR is the one registration of a region on a device.
type regionMR struct {
	id    uint64
	users int // under device.mu

	mu       sync.Mutex // is held while it is registered
	mr       core.MR
	writable bool
}

// shareRegion is slow, for the first that asks.
func (d *device) shareRegion(id uint64, memory []byte) (*regionMR, core.Errno) {
	d.mu.Lock()
	r := d.regions[id]
	if r == nil {
		r = &regionMR{id: id}
		d.regions[id] = r
	}
	r.users++
	d.mu.Unlock()

	var errno core.Errno
	r.mu.Lock()
	if r.mr == nil {
		var mr core.MR
		mr, errno = d.register(d.domain, memory, core.LocalWrite|core.BindWindows)
		r.writable = errno == 0
		if errno == core.EFAULT { // as for a file that is mapped for reading
			mr, errno = d.register(d.domain, memory, core.BindWindows)
		}
		if errno == 0 {
			r.mr = mr
		}
	}
	r.mu.Unlock()
	if errno != 0 {
		d.unshareRegion(r)
		return nil, errno
	}
	return r, 0
}

// unshareRegion is slow, for the last user.
func (d *device) unshareRegion(r *regionMR) {
	d.mu.Lock()
	r.users--
	last := r.users == 0
	if last {
		delete(d.regions, r.id)
	}
	d.mu.Unlock()
	if last && r.mr != nil {
		r.mr.Close()
	}
}

var errOpenToAll = &core.Error{Code: core.Invalid, Detail: "in a shared protection domain, only a window may give a peer rights"}

func (p *queuePair) Register(memory []byte, access core.NICAccess, done func(core.MR, *core.Error)) {
	var mr core.MR
	err := errPairClosed
	p.strand.run(func() {
		switch {
		case p.domain == nil:
		case p.info.Windows && access&(core.RemoteRead|core.RemoteWrite|core.RemoteAtomic) != 0:
			err = errOpenToAll
		default:
			var errno core.Errno
			if mr, errno = p.at.device.register(p.domain, memory, access); errno == 0 {
				p.mrs = append(p.mrs, mr)
			}
			err = p.failure("register memory", errno)
		}
	}, func() { done(mr, err) })
}

func (p *queuePair) RegisterRegion(region uint64, memory []byte, done func(core.MR, bool, *core.Error)) {
	var mr core.MR
	writable, err := false, errPairClosed
	p.strand.run(func() {
		if p.domain == nil {
			return
		}
		r, errno := p.at.device.shareRegion(region, memory)
		if errno == 0 {
			p.regions, mr, writable = append(p.regions, r), r.mr, r.writable
		}
		err = p.failure("register memory", errno)
	}, func() { done(mr, writable, err) })
}

func (p *queuePair) Deregister(mr core.MR, done func()) {
	p.strand.run(func() {
		if i := slices.Index(p.mrs, mr); i >= 0 {
			p.mrs = slices.Delete(p.mrs, i, i+1)
			mr.Close()
		} else if i := slices.IndexFunc(p.regions, func(r *regionMR) bool { return r.mr == mr }); i >= 0 {
			p.at.device.unshareRegion(p.regions[i])
			p.regions = slices.Delete(p.regions, i, i+1)
		}
	}, done)
}

func (p *queuePair) NewWindow(done func(core.Window, *core.Error)) {
	var window core.Window
	err := errPairClosed
	p.strand.run(func() {
		if p.domain == nil {
			return
		}
		var errno core.Errno
		if window, errno = p.domain.NewWindow(); errno == 0 {
			p.windows = append(p.windows, window)
		}
		err = failure("make a memory window", errno)
	}, func() { done(window, err) })
}

func (p *queuePair) CloseWindow(window core.Window, done func()) {
	p.strand.run(func() {
		if i := slices.Index(p.windows, window); i >= 0 {
			p.windows = slices.Delete(p.windows, i, i+1)
			window.Close()
		}
	}, done)
}
