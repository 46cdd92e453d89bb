package linearizability

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/fabric/fabric"
)

func TestMemory(t *testing.T) {
	type history = History[Access, []byte]
	write := func(h *history, offset int, text string) *transfer {
		return h.Begin(0, Access{Offset: offset, Write: []byte(text)})
	}
	read := func(h *history, offset int, text string) { h.Begin(1, Access{Offset: offset}).End([]byte(text), nil) }
	judge(t, Memory([]byte("......")), []story[Access, []byte]{
		{"overlapping ranges", true, func(h *history) {
			write(h, 1, "abc").End(nil, nil)
			write(h, 3, "XY").End(nil, nil)
			read(h, 0, ".abXY.\x00")
		}},
		{"a torn read during a write", true, func(h *history) {
			w := write(h, 0, "abcd")
			read(h, 0, "a..d")
			w.End(nil, nil)
		}},
		{"a torn read after a write", false, func(h *history) {
			write(h, 0, "abcd").End(nil, nil)
			read(h, 0, "abc.")
		}},
		{"a byte goes back", false, func(h *history) {
			write(h, 0, "abcd")
			read(h, 0, "ab..")
			read(h, 0, "a...")
		}},
		{"shifted", false, func(h *history) {
			write(h, 1, "ab").End(nil, nil)
			read(h, 0, "ab..")
		}},
		{"a failed write lands late, in part", true, func(h *history) {
			write(h, 0, "abcd").End(nil, errLost)
			read(h, 0, "....")
			read(h, 0, "ab..")
		}},
		{"a write lands after it has settled", false, func(h *history) {
			write(h, 0, "abcd").Settle()
			read(h, 0, "....")
			read(h, 0, "ab..")
		}},
		{"a refused write lands", false, func(h *history) {
			write(h, 0, "abcd").End(nil, fabric.ErrNotExecuted)
			read(h, 0, "a...")
		}},
		{"a failed read says nothing", true, func(h *history) {
			h.Begin(0, Access{}).End([]byte("junk"), errLost)
		}},
		{"one wrong byte in a megabyte", false, func(h *history) {
			data := bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
			write(h, 0, string(data)).End(nil, nil)
			data[len(data)-2]++
			read(h, 0, string(data))
		}},
	})
}

// The model skips bytes that are like others, and searches only when it has to.
func TestMemoryAgreesWithASearchOfEachByte(t *testing.T) {
	const size, rounds = 6, 600
	legal := 0
	for seed := range uint64(rounds) {
		random := rand.New(rand.NewPCG(seed, 0))
		var h History[Access, []byte]
		memory := []byte{1, 0, 1, 0, 0, 0}
		model := Memory(memory[:3])
		var open []func()
		for client := range 5 {
			from := random.IntN(size)
			data := bytes.Clone(memory[from : from+1+random.IntN(size-from)])
			in := Access{Offset: from}
			if random.IntN(2) == 0 {
				for i := range data {
					data[i] = byte(random.IntN(3))
				}
				in.Write = data
				copy(memory[from:], data)
			} else if random.IntN(3) == 0 {
				data[random.IntN(len(data))] = byte(random.IntN(3))
			}
			call := h.Begin(client, in)
			for open = append(open, func() { call.End(data, nil) }); len(open) > 0 && (client == 4 || random.IntN(2) == 0); {
				open[0]()
				open = open[1:]
			}
		}
		got, want := h.Check(model, Options{HTML: os.DevNull}), h.Check(eachByte{1, 0, 1, 0, 0, 0}, Options{HTML: os.DevNull})
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
		if got == nil {
			legal++
		}
	}
	if legal < rounds/10 || legal > rounds*9/10 {
		t.Errorf("%d of %d histories are legal, which tests one verdict too little", legal, rounds)
	}
}

// eachByte is Memory with no short cut.
type eachByte []byte

// It implements Model, which the linter cannot always see in a generic type.
var _ = eachByte.parts

func (initial eachByte) parts(calls []transfer) iter.Seq[part] {
	return func(yield func(part) bool) {
		for offset, first := range initial {
			transfers := covering(calls, offset)
			var values []byte
			for _, t := range transfers {
				values = append(values, moved(t)[offset-t.in.Offset])
			}
			if spec, calls := register(first, transfers, values); !yield(spec.part(fmt.Sprint("byte ", offset), calls)) {
				return
			}
		}
	}
}
