package trace

import (
	"io"
	"strconv"
	"time"
	"unicode/utf8"
)

const (
	formatName = "fabric-trace"
	// maxString bounds the bytes that are written of one string, so that a line stays
	// within maxLine even if each must be escaped.
	maxString = 16 << 10
)

// AppendHeader appends the line that starts a trace.
func AppendHeader(b []byte) []byte {
	return append(strconv.AppendInt(append(b, `{"format":"`+formatName+`","version":`...), Version, 10), "}\n"...)
}

// Append appends r as a line. Its fields have a fixed order, and zeros are left out.
func (r *Record) Append(b []byte) []byte {
	b = strconv.AppendInt(append(b, `{"t":`...), int64(r.Time), 10)
	b = appendString(b, `,"host":`, r.Host)
	b = appendString(b, `,"kind":`, string(r.Kind))
	b = appendString(b, `,"name":`, r.Name)
	b = appendString(b, `,"local":`, r.Local)
	b = appendString(b, `,"peer":`, r.Peer)
	b = appendUint(b, `,"conn":`, r.Conn)
	b = appendUint(b, `,"link":`, uint64(r.Link))
	b = appendUint(b, `,"seq":`, r.Seq)
	b = appendUint(b, `,"id":`, r.ID)
	b = appendUint(b, `,"tag":`, r.Tag)
	b = appendInt(b, `,"fd":`, r.FD)
	b = appendInt(b, `,"n":`, r.N)
	b = appendString(b, `,"error":`, r.Error)
	b = appendString(b, `,"text":`, r.Text)
	return append(b, "}\n"...)
}

func appendUint(b []byte, key string, n uint64) []byte {
	if n == 0 {
		return b
	}
	return strconv.AppendUint(append(b, key...), n, 10)
}

func appendInt(b []byte, key string, n int64) []byte {
	if n == 0 {
		return b
	}
	return strconv.AppendInt(append(b, key...), n, 10)
}

func appendString(b []byte, key, s string) []byte {
	if s == "" {
		return b
	}
	const hex = "0123456789abcdef"
	b = append(append(b, key...), '"')
	size := 0
	for _, c := range s {
		size += utf8.RuneLen(c)
		if size > maxString {
			break
		}
		switch {
		case c == '"' || c == '\\':
			b = append(b, '\\', byte(c))
		case c == '\n':
			b = append(b, `\n`...)
		case c < ' ':
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		default:
			b = utf8.AppendRune(b, c)
		}
	}
	return append(b, '"')
}

// A Writer writes a line for each record, with one Write each. After an error it
// writes nothing more.
type Writer struct {
	to   io.Writer
	line []byte
	err  error
}

// NewWriter returns a Writer that continues a trace. A new one needs Header first.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

// Header starts a trace.
func (w *Writer) Header() { w.write(AppendHeader(w.line[:0])) }

// Record adds r.
func (w *Writer) Record(r Record) { w.write(r.Append(w.line[:0])) }

// Violation adds a broken promise, and returns Err. The host may be empty.
func (w *Writer) Violation(at time.Duration, host string, broken error) error {
	w.Record(Record{Time: at, Host: host, Kind: Violation, Text: broken.Error()})
	return w.err
}

// Err returns the first error of writing.
func (w *Writer) Err() error { return w.err }

func (w *Writer) write(line []byte) {
	w.line = line
	if w.err == nil {
		_, w.err = w.to.Write(line)
	}
}
