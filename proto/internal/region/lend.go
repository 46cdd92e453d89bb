package region

import (
	"cmp"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

// Holding returns the key of a region that memory lies in, or 0.
func (t *Table) Holding(memory []byte) uint64 {
	if len(memory) == 0 {
		return 0
	}
	if t.sorted == nil {
		t.sort()
	}
	// The last region to start at or before it also reaches furthest.
	i, _ := slices.BinarySearchFunc(t.sorted, core.Address(memory)+1, func(e *entry, past uintptr) int {
		return cmp.Compare(core.Address(e.memory), past)
	})
	if i == 0 || !core.Within(memory, t.sorted[i-1].memory) {
		return 0
	}
	return t.sorted[i-1].id
}

// sort leaves out the regions that lie within another.
func (t *Table) sort() {
	for e := t.regions.Front(); e != nil; e = e.inParent.Next() {
		t.sorted = append(t.sorted, e)
	}
	slices.SortStableFunc(t.sorted, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(core.Address(a.memory), core.Address(b.memory)), cmp.Compare(len(b.memory), len(a.memory)))
	})
	var reach uintptr
	t.sorted = slices.DeleteFunc(t.sorted, func(e *entry) bool {
		end := core.Address(e.memory) + uintptr(len(e.memory))
		inside := end <= reach
		reach = max(reach, end)
		return inside
	})
}

// Memory returns what a live key covers.
func (t *Table) Memory(key uint64) []byte { return t.entries[key].memory }

// Lendable returns what a peer's NIC may do with a key, and the key's region. A NIC
// cannot count uses, so a one-use grant has no rights here.
func (t *Table) Lendable(key uint64, to *Grantee) (memory []byte, access core.Access, region uint64) {
	e := t.entries[key]
	if e == nil || e.access&core.Once != 0 || e.to != nil && e.to != to {
		return nil, 0, 0
	}
	if access = e.access & (core.MayRead | core.MayWrite); e.access&core.MayAtomic != 0 {
		access |= e.access & core.NICAtomic
	}
	return e.memory, access, cmp.Or(e.parent, e).id
}

// Counter returns what counts the writes through a live key, if anything does.
func (t *Table) Counter(key uint64) core.Counter { return t.entries[key].writes }

// Watch makes u a use of a live key, so that user learns when the key ends.
func (t *Table) Watch(u *Use, user User, key uint64) {
	u.entry, u.user = t.entries[key], user
	u.entry.uses.Push(&u.node, u)
}
