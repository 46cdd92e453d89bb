package wire

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
)

const pairSize = 4 + 4 + 2 + 16 + 3

// AppendPair appends the address of a queue pair to b.
func AppendPair(b []byte, p core.QueuePairAddr) []byte {
	b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, p.QP), p.PSN)
	b = append(append(binary.LittleEndian.AppendUint16(b, p.LID), p.GID[:]...), byte(p.MTU), p.Reads, 0)
	if p.InfiniBand {
		b[len(b)-1] = 1
	}
	return b
}

// ParsePair decodes what AppendPair wrote, and ignores what a later release adds.
func ParsePair(b []byte) (core.QueuePairAddr, *core.Error) {
	if len(b) < pairSize {
		return core.QueuePairAddr{}, errHello
	}
	p := core.QueuePairAddr{
		QP: binary.LittleEndian.Uint32(b), PSN: binary.LittleEndian.Uint32(b[4:]), LID: binary.LittleEndian.Uint16(b[8:]),
		GID: core.GID(b[10:]), MTU: core.PathMTU(b[26]), Reads: b[27], InfiniBand: b[28] != 0,
	}
	const most = 1<<24 - 1
	if p.QP > most || p.PSN > most || p.MTU < core.MTU256 || p.MTU > core.MTU4096 {
		return core.QueuePairAddr{}, errHello
	}
	return p, nil
}
