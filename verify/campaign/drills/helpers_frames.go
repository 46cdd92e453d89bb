package drills

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
)

// The operation codes of frames, as docs/wire-protocol.md has them.
const (
	opMsg, opTagged, opRead, opData, opWrite, opRTS, opCTS, opChunk    = 0, 1, 2, 3, 4, 5, 6, 7
	opAtomic, opAbort, opCredit, opStarved, opYield, opBeat, opGoodbye = 0x80, 0x81, 0x82, 0x83, 0x84, 0x85, 0x86
	opReply, opExposed, opLease, opReclaim, opResume, opReplay         = 0x87, 0x88, 0x89, 0x8e, 0x8f, 0x90
)

// The flags of frames. Those that begin with beat are for heartbeats, and those that begin with bye for goodbyes.
const (
	flagData, flagGap, flagTagged, flagNotExecuted       = 0x1, 0x80, 0x100, 0x400
	wantAck, ackCommit, offered, direct, trailing, void  = 0x4, 0x8, 0x10, 0x2000, 0x800, 0x8000
	beatWantsCount, beatCrowded, beatUnheard, beatTaking = 0x10, 0x1000, 0x2000, 0x4000
	byeClosed, byeDone, byeCutShort                      = 0x20, 0x40, 0x80
	closedAndDone                                        = byeClosed | byeDone
)

// The statuses of replies and aborts.
const statusAbandoned, statusNoQueue, statusFaulted, statusNICFailed, statusTruncated = 6, 7, 9, 13, 14

// leastCost is the credit that an empty message or an offer takes.
const leastCost = 512

// A frame is one that a scripted peer sends or has read. Its payload is a count of bytes, which are sent as zeros.
type frame struct {
	op, detail, spans byte
	flags             uint16
	payload           int
	words             []uint64
	header            byte   // in place of its true size
	total             uint64 // in place of its true size with the payload
}

func frameOf(op byte, words ...uint64) frame { return frame{op: op, words: words} }

func (f frame) with(change func(*frame)) frame {
	change(&f)
	return f
}

func (f frame) carrying(n int) frame       { return f.with(func(f *frame) { f.payload = n }) }
func (f frame) flagged(flags uint16) frame { return f.with(func(f *frame) { f.flags |= flags }) }
func (f frame) detailed(detail byte) frame { return f.with(func(f *frame) { f.detail = detail }) }
func (f frame) ranges(n byte) frame        { return f.with(func(f *frame) { f.spans = n }) }

// claiming makes a frame state a payload that does not follow.
func (f frame) claiming(n uint64) frame {
	return f.with(func(f *frame) { f.total = uint64(16+8*len(f.words)) + n })
}

func (f frame) bytes(order binary.AppendByteOrder) []byte {
	size := 16 + 8*len(f.words)
	b := append(order.AppendUint16([]byte{3, f.op}, f.flags), f.detail, f.spans, byte(size), 0)
	b = order.AppendUint64(b, cmp.Or(f.total, uint64(size+f.payload)))
	for _, word := range f.words {
		b = order.AppendUint64(b, word)
	}
	if f.header != 0 {
		b[6] = f.header
	}
	return append(b, make([]byte, f.payload)...)
}

func encodeFrames(order binary.AppendByteOrder, frames []frame) (b []byte) {
	for _, f := range frames {
		b = append(b, f.bytes(order)...)
	}
	return b
}

// wholeFrames takes each complete frame from the front of *input, and yields it with its size. A partial frame stays there.
func wholeFrames(order binary.ByteOrder, input *[]byte) iter.Seq2[frame, uint64] {
	return func(yield func(frame, uint64) bool) {
		for b := *input; len(b) >= 16 && uint64(len(b)) >= order.Uint64(b[8:]); b = *input {
			size := order.Uint64(b[8:])
			f := frame{op: b[1], flags: order.Uint16(b[2:]), detail: b[4], spans: b[5], payload: int(size) - int(b[6])}
			for word := range slices.Chunk(b[16:b[6]], 8) {
				f.words = append(f.words, order.Uint64(word))
			}
			*input = b[size:]
			if !yield(f, size) {
				return
			}
		}
	}
}

// These and the functions below are the usual frames of a Go peer. Their positions are 0, so they confirm no bytes.
var emptyMessage, lastGoodbye = frameOf(opMsg), frameOf(opGoodbye, 0).flagged(closedAndDone)

func offerFrame(id, size uint64) frame     { return frameOf(opRTS, 0, size, 0, id).flagged(wantAck) }
func proceedFrame(id, size uint64) frame   { return frameOf(opCTS, 0, id, size) }
func chunkFrame(id uint64, n int) frame    { return frameOf(opChunk, 0, id, 0).carrying(n) }
func dataFrame(id uint64, n int) frame     { return frameOf(opData, 0, id, 0).carrying(n) }
func readFrame(id, key, size uint64) frame { return frameOf(opRead, 0, size, key, 0, id).ranges(1) }
func writeFrame(id, key, size uint64) frame {
	return frameOf(opWrite, 0, size, key, 0, id).ranges(1).flagged(wantAck)
}
func replyFrame(id uint64, status byte, value uint64) frame {
	return frameOf(opReply, 0, id, value).detailed(status)
}
func abortFrame(id uint64, status byte) frame { return frameOf(opAbort, 0, id).detailed(status) }
func creditFrame(bytes, offers, invited uint64) frame {
	return frameOf(opCredit, 0, bytes, offers, invited)
}
func starvedFrame(bytes, offers uint64) frame { return frameOf(opStarved, 0, bytes, offers) }

// These are an ack, a read of one byte and its answer, as libfabric sends them.
var cAck, cRead, cData = frameOf(opMsg).detailed(2), frameOf(opRead, 0, 1, memoryKey).ranges(1), frameOf(opData).carrying(1)

// cNotice is a notifying write, of no bytes.
var cNotice = frameOf(opWrite, 7, 0, 0, memoryKey).ranges(1).flagged(flagData)
