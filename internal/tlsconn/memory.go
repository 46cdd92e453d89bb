package tlsconn

import (
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// memory is the net.Conn under a tls.Conn.
type memory struct {
	input, output []byte
	record        int         // how much of the input is the rest of a record
	await         func() bool // during the handshake, waits for more input
	local, remote netip.AddrPort
}

// noInput is temporary, so a tls.Conn can be read again after it.
type noInput struct{}

func (noInput) Error() string   { return "no input" }
func (noInput) Timeout() bool   { return true }
func (noInput) Temporary() bool { return true }

// Read stops at the end of a record, so that the tls.Conn never has input that the link cannot see.
func (m *memory) Read(b []byte) (int, error) {
	for len(m.input) == 0 {
		if m.await == nil {
			return 0, noInput{}
		}
		if !m.await() {
			return 0, net.ErrClosed
		}
	}
	if m.record == 0 {
		m.record = core.RecordHeader + int(binary.BigEndian.Uint16(m.input[3:]))
	}
	n := copy(b, m.input[:m.record])
	m.input, m.record = m.input[n:], m.record-n
	return n, nil
}

func (m *memory) Write(b []byte) (int, error) {
	m.output = append(m.output, b...)
	return len(b), nil
}

// takeOutput also lets go of the input, which is the link's.
func (m *memory) takeOutput() []byte {
	output := m.output
	m.input, m.output = nil, nil
	return output
}

func (m *memory) LocalAddr() net.Addr            { return net.TCPAddrFromAddrPort(m.local) }
func (m *memory) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(m.remote) }
func (*memory) Close() error                     { return nil }
func (*memory) SetDeadline(time.Time) error      { return nil }
func (*memory) SetReadDeadline(time.Time) error  { return nil }
func (*memory) SetWriteDeadline(time.Time) error { return nil }
