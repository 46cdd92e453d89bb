package verbs

import (
	"cmp"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

// A class is how the network treats a queue pair's packets.
type class struct {
	traffic, level uint8
	key, keyIndex  uint16 // of its partition
}

// classFor returns what want sets, and for the rest what the system would use.
func (a attachment) classFor(want core.RDMAChoice) (class, *core.Error) {
	c := class{traffic: *cmp.Or(want.TrafficClass, &a.port.TrafficClass)}
	if a.isRoCE() {
		c.level = c.traffic >> 5 // the priority that NICs and switches give its DSCP, unless told otherwise
	}
	c.level = *cmp.Or(want.ServiceLevel, &c.level)

	// The default partition is that of the IP interface, or else the first. A full membership is preferred.
	partition, keys := cmp.Or(want.PartitionKey, a.gid.PKey)&^core.FullMember, a.port.PKeys
	inPartition := func(key uint16) bool {
		return key&^core.FullMember != 0 && (partition == 0 || key&^core.FullMember == partition)
	}
	i := slices.IndexFunc(keys, func(key uint16) bool { return inPartition(key) && key&core.FullMember != 0 })
	if i < 0 {
		i = slices.IndexFunc(keys, inPartition)
	}
	switch {
	case i >= 0:
		c.key, c.keyIndex = keys[i], uint16(i)
	case partition != 0 && a.transport == core.TransportIB:
		return c, core.Errorf(core.Unsupported, "%s port %d is not a member of the partition %#04x", a.nic, a.gid.Port, partition|core.FullMember)
	}
	return c, nil
}
