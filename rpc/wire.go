package rpc

import (
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// docs/rpc.md describes the format.

const (
	// greeting is the private data of a dial and of its accept. It ends in the format's version.
	greeting = "fabric-rpc 1"
	// farewell is the only untagged message that a server sends. It has then answered every call that it has run.
	farewell = "farewell"

	// maxMessage bounds what a client sends, so that a server's receives have a fixed size.
	// A body that does not fit is lent, and the server reads it once it has set memory aside.
	maxMessage = 64 << 10
	// maxHeader bounds a call's method and metadata together.
	maxHeader = 16 << 10

	// refused is set beside the Code in a reply's Data if the handler has not run.
	refused = 1 << 32
)

// The flags in the first byte of a message.
const (
	isCancel = 1 << iota
	hasBulk
	lendsBody
)

// A message is a request, or cancels one.
type message struct {
	cancel   bool
	id       uint64        // never 0; it is the tag of the reply
	timeout  time.Duration // 0 if there is none
	method   []byte
	metadata Metadata
	bulk     fabric.Key
	lentBody fabric.Key
	body     []byte
}

// appendTo encodes all of m but its body, which follows to the end.
func (m *message) appendTo(b []byte) []byte {
	var flags byte
	if m.cancel {
		flags |= isCancel
	}
	if m.bulk != (fabric.Key{}) {
		flags |= hasBulk
	}
	if m.lentBody != (fabric.Key{}) {
		flags |= lendsBody
	}
	b = binary.AppendUvarint(append(b, flags), m.id)
	b = appendText(binary.AppendUvarint(b, uint64(m.timeout)), m.method)
	b = binary.AppendUvarint(b, uint64(len(m.metadata)))
	if len(m.metadata) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.metadata)) { // so that a simulated run replays
			b = appendText(appendText(b, name), m.metadata[name])
		}
	}
	for _, key := range [...]fabric.Key{m.bulk, m.lentBody} {
		if key != (fabric.Key{}) {
			b, _ = key.AppendBinary(b) // it never fails
		}
	}
	return b
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

var errMalformed = errors.New("a malformed message")

// decode reads a message. Its method and body are parts of b.
func (m *message) decode(b []byte) error {
	d := decoder{rest: b}
	flags := d.uvarint()
	*m = message{cancel: flags&isCancel != 0, id: d.uvarint(), timeout: time.Duration(min(d.uvarint(), math.MaxInt64)), method: d.text()}
	if pairs := d.uvarint(); pairs > 0 {
		m.metadata = Metadata{}
		for ; pairs > 0 && !d.failed; pairs-- {
			name := string(d.text())
			m.metadata[name] = string(d.text())
		}
	}
	if flags&hasBulk != 0 {
		m.bulk = d.key()
	}
	if flags&lendsBody != 0 {
		m.lentBody = d.key()
	}
	m.body = d.rest
	if d.failed || m.id == 0 || flags >= lendsBody<<1 || flags&lendsBody != 0 && len(m.body) > 0 {
		return errMalformed
	}
	return nil
}

// A decoder returns zero values once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) take(n uint64) (b []byte) {
	if n > uint64(len(d.rest)) {
		d.rest, d.failed = nil, true
		return nil
	}
	b, d.rest = d.rest[:n], d.rest[n:]
	return b
}

func (d *decoder) uvarint() uint64 {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.rest, d.failed = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) text() []byte { return d.take(d.uvarint()) }

// key takes a key that tells its length, which a raw one does not.
func (d *decoder) key() (key fabric.Key) {
	err := key.UnmarshalBinary(d.take(fabric.KeySize))
	n, sized := key.Len()
	d.failed = d.failed || err != nil || !sized || n == 0 || n > math.MaxInt
	return key
}

// keyLen returns the length of a key that a decoder has taken, or 0 for the zero Key.
func keyLen(key fabric.Key) int {
	n, _ := key.Len()
	return int(n)
}
