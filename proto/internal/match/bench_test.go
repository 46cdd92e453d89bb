package match

import (
	"fmt"
	"testing"
)

// BenchmarkBacklog receives a message through each of 8 masks in turn, and keeps it again.
func BenchmarkBacklog(b *testing.B) {
	for _, n := range []uint64{1000, 196_000} {
		b.Run(fmt.Sprint("messages=", n), func(b *testing.B) {
			var unexpected Unexpected[int]
			for i := range n {
				unexpected.Add(&Message[int]{Envelope: Envelope{Source: 1, Tag: i, Tagged: true}})
			}
			for i := uint64(0); b.Loop(); i++ {
				m := unexpected.Find(Pattern{Envelope{Tag: mix(i) % n, Tagged: true}, 1 << (i % 8)})
				unexpected.Remove(m)
				unexpected.Add(m)
			}
		})
	}
}

// BenchmarkMasks shows a message to receives that each have a mask of their own, in vain.
func BenchmarkMasks(b *testing.B) {
	for _, n := range []uint64{1, 32, 1024} {
		b.Run(fmt.Sprint("masks=", n), func(b *testing.B) {
			var posted Posted[int]
			for i := range n {
				posted.Add(&Receive[int]{Pattern: Pattern{Envelope{Tagged: true}, i}})
			}
			for b.Loop() {
				posted.Find(Envelope{Source: 1, Tag: 1 << 32, Tagged: true})
			}
		})
	}
}
