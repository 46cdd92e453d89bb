package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const maxLine = 1 << 20

// ErrCut means that the last line is incomplete, as when the writer was killed.
var ErrCut = errors.New("the trace ends in the middle of a line")

// A line is a header or a record.
type line struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Record
}

// Read returns all that [Scan] finds. An error comes with the records before it.
func Read(from io.Reader) ([]Record, error) {
	var records []Record
	err := Scan(from, func(r Record) { records = append(records, r) })
	return records, err
}

// Scan calls each for every record of a trace, or of several that follow one another.
// An error names its line.
func Scan(from io.Reader, each func(Record)) error {
	lines := bufio.NewReaderSize(from, maxLine)
	started := false
	for number := 1; ; number++ {
		text, end := lines.ReadSlice('\n')
		var err error
		text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
		switch {
		case errors.Is(end, bufio.ErrBufferFull):
			err = fmt.Errorf("it is longer than %d bytes", maxLine)
		case end != nil && end != io.EOF:
			err = end
		case len(text) > 0 && started && end != nil && !json.Valid(text):
			err = ErrCut
		case len(text) > 0:
			var l line
			if err = l.parse(text, started); err == nil && l.Format == "" {
				each(l.Record)
			}
			started = true
		case end != nil && !started:
			err = errors.New("the trace is empty")
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if end != nil {
			return nil
		}
	}
}

func (l *line) parse(text []byte, started bool) error {
	var wrongType *json.UnmarshalTypeError
	switch err := json.Unmarshal(text, l); {
	case l.Format != formatName && (!started || l.Format != ""):
		return fmt.Errorf("this is no trace, which would start with %s", bytes.TrimSpace(AppendHeader(nil)))
	case errors.As(err, &wrongType) && wrongType.Field != "":
		return fmt.Errorf("the field %q cannot hold this %s", bytes.TrimPrefix([]byte(wrongType.Field), []byte("Record.")), wrongType.Value)
	case err != nil:
		return fmt.Errorf("it is no JSON object: %w", err)
	case l.Format != "" && l.Version != Version:
		return fmt.Errorf("the trace has version %d, and this release reads version %d", l.Version, Version)
	case l.Format == "" && l.Kind == "":
		return errors.New(`the record has no "kind"`)
	case l.Time < 0:
		return errors.New(`the time "t" is negative`)
	}
	return nil
}
