package kernel

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
)

// The types of TLS record that begin a connection, and that are encrypted.
const (
	handshakeRecord = 22
	sealedRecord    = 23
)

// records follows the TLS records that one end of a connection writes. crypto/tls draws its own
// randomness, so only their sizes are the same in each run of a seed.
type records struct {
	started, tls bool
	header       []byte // of the record that is being written
	left         int    // of its body
}

// inspect takes the next bytes of c's output, and may change them. It reports whether they are TLS.
func (c *conn) inspect(data []byte) bool {
	r := &c.records
	if !r.started && len(data) > 0 {
		r.started, r.tls = true, data[0] == handshakeRecord
	}
	for r.tls && len(data) > 0 {
		if len(r.header) < core.RecordHeader {
			r.header, data = append(r.header, data[0]), data[1:]
			if len(r.header) == core.RecordHeader {
				r.left = int(binary.BigEndian.Uint16(r.header[3:]))
			}
			continue
		}
		n := min(r.left, len(data))
		// What a change to a record in clear leads to would depend on the random bytes around it.
		if n > 0 && n == r.left && r.header[0] == sealedRecord && c.link.suffers(Tamper) {
			data[c.link.luck[Tamper].Below(n)] ^= 1
		}
		data, r.left = data[n:], r.left-n
		if r.left == 0 {
			r.header = r.header[:0]
		}
	}
	return r.tls
}
