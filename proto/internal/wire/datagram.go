package wire

import "encoding/binary"

// DatagramHeader is the size of a Datagram without its message.
const DatagramHeader = len(datagramMagic) + 1 + 8 + 8 + 16

const datagramMagic = "GOFABUD1"

// A Cookie shows that a dialer can receive at its address.
type Cookie struct {
	Expires uint64 // on the listener's clock
	Tag     [16]byte
}

// A Datagram carries a CM message over UDP.
type Datagram struct {
	Step    uint8  // counts the dialer's messages from 1; an answer repeats it
	Attempt uint64 // chosen at random by the dialer
	Cookie  Cookie
	Message []byte // empty when the listener hands out a cookie
}

// Append appends d's bytes to b.
func (d *Datagram) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(append(append(b, datagramMagic...), d.Step), d.Attempt)
	b = append(binary.LittleEndian.AppendUint64(b, d.Cookie.Expires), d.Cookie.Tag[:]...)
	return append(b, d.Message...)
}

// ParseDatagram decodes b, or reports that it is not ours. The result points into b.
func ParseDatagram(b []byte) (Datagram, bool) {
	if len(b) < DatagramHeader || string(b[:len(datagramMagic)]) != datagramMagic {
		return Datagram{}, false
	}
	b = b[len(datagramMagic):]
	return Datagram{
		Step: b[0], Attempt: binary.LittleEndian.Uint64(b[1:]),
		Cookie:  Cookie{Expires: binary.LittleEndian.Uint64(b[9:]), Tag: [16]byte(b[17:])},
		Message: b[33:],
	}, true
}
