// Package size reads and prints byte counts as people write them.
package size

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/docker/go-units"
)

// Bytes is a byte count that can be a command-line flag.
type Bytes int

// Parse reads a count such as 4096, 64k, 1.5M or 1MiB. Every unit is a power of 1,024.
func Parse(text string) (Bytes, error) {
	text = strings.TrimSpace(text)
	if len(text) > 1 && text[0] == '0' && unicode.IsDigit(rune(text[1])) {
		return 0, fmt.Errorf("%q is not a size: it starts with a zero; write 4096, not 4,096", text)
	}
	spelt := text
	if strings.HasSuffix(text, "i") { // as Kubernetes has it
		spelt += "B"
	}
	n, err := units.RAMInBytes(spelt)
	if fraction := strings.Contains(text, ".") && !strings.ContainsAny(text, "kmgtKMGT"); err != nil || fraction {
		return 0, fmt.Errorf("%q is not a size such as 4096, 64k or 1MiB", text)
	}
	// A number too large for an int64 comes back as one of its extremes.
	if n < 0 || n > units.TiB || int64(int(n)) != n {
		return 0, fmt.Errorf("%q is too large a size", text)
	}
	return Bytes(n), nil
}

// String returns b exactly, in the largest unit that divides it.
func (b Bytes) String() string {
	unit := "B"
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if b == 0 || b%units.KiB != 0 {
			break
		}
		b, unit = b/units.KiB, next
	}
	return fmt.Sprint(int(b), unit)
}

// Set parses a flag's value.
func (b *Bytes) Set(text string) (err error) {
	*b, err = Parse(text)
	return err
}

// Type names the value in a command's help.
func (*Bytes) Type() string { return "size" }
