package fabric

import (
	"context"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/loop"
)

// Access is what a key lets a peer do.
type Access uint8

// The rights.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic

	// Once makes a grant work for one operation. One that is refused does not count.
	Once

	allRights = RemoteRead | RemoteWrite | RemoteAtomic
)

// RegionOptions configures [Fabric.Register].
type RegionOptions struct {
	// Access is what the region's own key allows, to any peer that has it. With
	// none, the memory can be reached only through grants.
	Access Access

	// RawKey, if set, is a number by which peers can also reach the region, with the
	// same Access: for C programs that agree on keys beforehand. It can be guessed,
	// and reaches a later region that is given the same number.
	RawKey *uint64

	// NICAtomics leaves the region's atomics to the RDMA device, which spares the
	// processor. They are then atomic only with each other, on one device, and not with
	// sync/atomic. Only [FetchAdd], [CompareSwap] and [Load] work, only over verbs, and
	// not with [Once]; the rest fail with [errors.ErrUnsupported].
	NICAtomics bool
}

// A Region is memory that peers can read and write while the program does
// something else.
type Region struct {
	fabric *Fabric
	region *loop.Region
	memory []byte
}

// Register exposes memory until [Region.Close]. It may be on the heap or come from
// mmap, but must be writable unless every key to it allows only reads.
//
// On verbs, an operation whose one buffer lies in a region moves it without a copy.
func (f *Fabric) Register(memory []byte, opts RegionOptions) (*Region, error) {
	if opts.Access&^allRights != 0 {
		return nil, invalid("register", "", "a region's Access can hold only RemoteRead, RemoteWrite and RemoteAtomic")
	}
	access := core.Access(opts.Access)
	if opts.NICAtomics {
		access |= core.NICAtomic
	}
	region, err := f.group.Register(memory, access, opts.RawKey)
	if err != nil {
		return nil, newError("register", "", err)
	}
	return &Region{fabric: f, region: region, memory: memory}, nil
}

func (r *Region) key(id uint64, n int) Key {
	return Key{key: core.Key{Incarnation: r.fabric.incarnation, ID: id}, len: uint64(n)}
}

// Key returns the key to all of r.
func (r *Region) Key() Key { return r.key(r.region.ID(), len(r.memory)) }

// Grant returns a key that only the peer on to can use, and only for part, which
// is a slice of r's memory. Its offsets count from the start of part, and its
// access does not depend on r's. It lasts until it is revoked or used up, or r or
// the connection ends.
func (r *Region) Grant(to *Conn, part []byte, access Access) (Key, error) {
	const op = "grant"
	switch {
	case to == nil || to.fabric != r.fabric:
		return Key{}, invalid(op, "", "the connection is nil, or belongs to another Fabric")
	case access&allRights == 0 || access&^(allRights|Once) != 0:
		return Key{}, invalid(op, to.String(), "the access %#x allows nothing, or has unknown bits", uint8(access))
	case len(part) > 0 && !core.Within(part, r.memory):
		return Key{}, invalid(op, to.String(), "the part is not a slice of the region's memory")
	}
	id, err := r.region.Grant(to.loop, to.conn, part, core.Access(access))
	if err != nil {
		return Key{}, newError(op, to.String(), err)
	}
	return r.key(id, len(part)), nil
}

// Revoke ends a grant of r's, and fails the transfers that are using it. On any
// return, even after ctx has ended, no peer touches the memory through that key.
// A grant that has already ended is no error.
//
// On verbs it waits for the peer to give its hardware key back. If ctx ends first, the
// key is taken away, which ends the connection should the peer still be using it.
func (r *Region) Revoke(ctx context.Context, grant Key) error {
	if grant.key.Incarnation != r.fabric.incarnation || !r.region.Revoke(ctx, grant.key.ID) {
		return invalid("revoke", "", "the key is not a grant of this region")
	}
	return nil
}

// Close ends r's key and all its grants, and fails the transfers that are using
// them. No peer touches the memory once it returns. On verbs it waits for peers to give
// their hardware keys back, at worst for PeerTimeout, and for this side's own reads and
// writes that a NIC has begun. A second Close does nothing.
func (r *Region) Close() error {
	r.region.Close()
	return nil
}

// Writes returns how many remote writes to r have completed, through any key.
func (r *Region) Writes() uint64 { return r.region.Writes() }

// WaitWrites waits until [Region.Writes] is at least n. The bytes of those writes
// are then visible to the caller.
func (r *Region) WaitWrites(ctx context.Context, n uint64) error {
	if err := r.region.WaitWrites(ctx, n); err != nil {
		return newError("wait for writes", "", err)
	}
	return nil
}
