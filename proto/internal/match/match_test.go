package match

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func drawEnvelope(t *rapid.T, firstSource uint64) Envelope {
	e := Envelope{Source: rapid.Uint64Range(firstSource, 2).Draw(t, "source"), Tagged: rapid.Bool().Draw(t, "tagged")}
	if e.Tagged {
		e.Tag = rapid.Uint64Range(0, 3).Draw(t, "tag")
	}
	return e
}

// The indexes must answer as a walk of two plain lists would.
func TestAgainstLists(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			posted     Posted[int]
			unexpected Unexpected[int]
			receives   []*Receive[int]
			messages   []*Message[int]
		)
		t.Repeat(map[string]func(*rapid.T){
			"post": func(t *rapid.T) {
				r := &Receive[int]{Pattern: Pattern{Envelope: drawEnvelope(t, AnySource)}}
				if r.Tagged {
					r.Ignore = rapid.Uint64Range(0, 3).Draw(t, "ignore")
				}
				got := unexpected.Find(r.Pattern)
				switch i := slices.IndexFunc(messages, func(m *Message[int]) bool { return r.Matches(m.Envelope) }); {
				case i < 0 && got == nil:
					posted.Add(r)
					receives = append(receives, r)
				case i >= 0 && got == messages[i]:
					unexpected.Remove(got)
					messages = slices.Delete(messages, i, i+1)
				default:
					t.Fatalf("found %v, want message %d", got, i)
				}
			},
			"arrive": func(t *rapid.T) {
				m := &Message[int]{Envelope: drawEnvelope(t, 1)}
				got := posted.Find(m.Envelope)
				switch i := slices.IndexFunc(receives, func(r *Receive[int]) bool { return r.Matches(m.Envelope) }); {
				case i < 0 && got == nil:
					unexpected.Add(m)
					messages = append(messages, m)
				case i >= 0 && got == receives[i]:
					posted.Remove(got)
					receives = slices.Delete(receives, i, i+1)
				default:
					t.Fatalf("found %v, want receive %d", got, i)
				}
			},
			"cancel": func(t *rapid.T) {
				if len(receives) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(receives)-1).Draw(t, "receive")
				posted.Remove(receives[i])
				receives = slices.Delete(receives, i, i+1)
			},
			"": func(t *rapid.T) {
				if n := len(posted.index.buckets); n > len(receives)+1 {
					t.Fatalf("%d buckets for %d receives", n, len(receives))
				}
			},
		})
	})
}

// A message costs one look-up for each mask, and a receive one, however many wait.
func TestNothingIsScanned(t *testing.T) {
	const n = 100_000
	var posted Posted[int]
	var unexpected Unexpected[int]
	for i := range uint64(n) {
		e := Envelope{Source: 1, Tag: i << 8, Tagged: true}
		posted.Add(&Receive[int]{Pattern: Pattern{e, i % 2 * 0xff}})
		unexpected.Add(&Message[int]{Envelope: e})
	}
	if len(posted.shapes) != 2 || len(posted.index.buckets) != n {
		t.Errorf("the receives have %d shapes and %d queues", len(posted.shapes), len(posted.index.buckets))
	}
	unexpected.Find(Pattern{Envelope: Envelope{Tag: 1, Tagged: true}})
	if unexpected.fresh.Len() != 0 || len(unexpected.views[byTag].buckets) != n {
		t.Errorf("after a miss, %d messages would be passed again", unexpected.fresh.Len())
	}
}
