package core

import (
	"cmp"
	"crypto/tls"
	"net/netip"
)

// MaxCallouts bounds the steps of TLS handshakes, and the program's hooks, that one loop has running.
const MaxCallouts = 512

// The sizes of a TLS 1.3 record, from RFC 8446.
const (
	RecordHeader   = 5
	MaxRecordText  = 16 << 10 // of plaintext
	MaxRecord      = RecordHeader + MaxRecordText + 256
	RecordOverhead = RecordHeader + 1 + 16 // what sealing adds: the header, the type and the tag
)

// TLS is the configuration of a dial, a listener or an endpoint. Its methods do no work, so
// they may be called under a loop's lock.
type TLS interface {
	Client(to Addr) TLSConn
	Server(local, remote netip.AddrPort) TLSConn
}

// A TLSConn is one end of a TLS connection, over bytes in memory.
type TLSConn interface {
	// Handshake advances the handshake as far as the given whole records allow. It is slow and
	// calls the program, so it must run in the Background.
	Handshake(records []byte) TLSStep
	// Abandon ends a handshake that is not over, even beside a call of Handshake. It never blocks.
	Abandon()

	// The rest is for after the handshake, and never calls the program.

	// Seal appends a record with at most MaxRecordText bytes.
	Seal(records, text []byte) []byte
	// SealEnd appends the record that ends our output.
	SealEnd(records []byte) []byte
	// Open puts the plaintext of one record into text, which has room for MaxRecordText bytes.
	// The reply, if there is one, is to be sent even after an error. The peer's end is EOF.
	Open(text, record []byte) (n int, reply []byte, err *Error)
}

// DefaultKeyLife is how many bytes a link with TLS carries, in both directions together, before another is made to replace
// it. AES-GCM keeps its full safety margin for about three times as much (RFC 8446, section 5.5), and crypto/tls never updates keys.
const DefaultKeyLife int64 = 128 << 30

// A TLSStep is what a call of Handshake has achieved.
type TLSStep struct {
	Taken  int          // bytes of the records
	Output []byte       // is to be sent even after an error, since it is then an alert
	Peer   *Credentials // set once the handshake has succeeded
	Err    *Error
}

// Credentials are what a TLS handshake has shown of the peer. They do not change.
type Credentials struct {
	State tls.ConnectionState
	// Binding is the same at both ends of this connection, and of no other.
	Binding [32]byte
	// Identity stands for who the peer is, and outlasts the renewal of its certificate. Key stands for its public
	// key, and is zero if it has shown none. Both are keyed digests, which no peer can compute.
	Identity, Key [16]byte
	// Vouched says that an authority, or the program, has checked the peer's certificate.
	Vouched bool
	// Dialable is set for a peer that has dialled an endpoint, if a dial back to the peer would trust its
	// chain. That dial would verify ServerName, or the IP address if there is none.
	Dialable   bool
	ServerName string
}

// ServesAt reports whether the peer's certificate would pass for a server at an address.
func (c *Credentials) ServesAt(ip netip.Addr) bool {
	return c.Dialable && c.State.PeerCertificates[0].VerifyHostname(cmp.Or(c.ServerName, ip.WithZone("").String())) == nil
}

// Anonymous reports whether the peer has shown no certificate.
func (c *Credentials) Anonymous() bool { return len(c.State.PeerCertificates) == 0 }

// Same reports whether two handshakes were with the same peer.
func (c *Credentials) Same(other *Credentials) bool {
	return c.Identity == other.Identity || c.Key == other.Key
}

// An Applicant is a peer that an endpoint's program is asked to admit.
type Applicant struct {
	Claimed, Source Addr
	Credentials     *Credentials // nil without TLS
}

// Admit asks the program, so it must not be called under a loop's lock. It returns why the peer is refused, or nil.
type Admit func(Applicant) *Error
