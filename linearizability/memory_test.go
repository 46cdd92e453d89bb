package linearizability

import (
	"bytes"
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
