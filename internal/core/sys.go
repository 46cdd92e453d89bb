package core

import (
	"net/netip"
	"time"
)

// An FD is a descriptor. A closed one's number is reused.
type FD int32

// MaxVectors is the most buffers that one Read or Write may be given.
const MaxVectors = 64

// MaxPackets is the most datagrams that one call may be given.
const MaxPackets = 32

// Sys is the kernel, cut at the system call. Each method is one call on a
// non-blocking descriptor, and returns the raw result: an implementation neither
// retries nor interprets, because a branch there would go unsimulated. It is safe
// for concurrent use on different descriptors.
type Sys interface {
	Socket(family Family, kind SocketKind) (FD, Errno)
	SetOption(fd FD, option Option, value int) Errno
	Bind(fd FD, addr netip.AddrPort) Errno
	Listen(fd FD, backlog int) Errno
	// Accept returns a socket that inherits the listener's options. On a
	// dual-stack listener an IPv4 peer has a mapped address.
	Accept(fd FD) (FD, netip.AddrPort, Errno)
	Connect(fd FD, addr netip.AddrPort) Errno
	// SocketError takes the pending error (SO_ERROR).
	SocketError(fd FD) Errno
	LocalAddr(fd FD) (netip.AddrPort, Errno)
	// PeerAddr fails with ENOTCONN unless the socket is connected.
	PeerAddr(fd FD) (netip.AddrPort, Errno)
	Silence(fd FD) (Silence, Errno)
	// Read and Write take at least one buffer, and no empty one.
	Read(fd FD, bufs [][]byte) (int, Errno)
	Write(fd FD, bufs [][]byte) (int, Errno)
	// ReadPackets and WritePackets are recvmmsg and sendmmsg. They return how
	// many packets moved, and an error only if none did.
	ReadPackets(fd FD, packets []Packet) (int, Errno)
	WritePackets(fd FD, packets []Packet) (int, Errno)
	CloseWrite(fd FD) Errno
	// Close frees the descriptor whatever it returns, and ends any watch on it.
	Close(fd FD) Errno
	NewPoller() (Poller, Errno)
}

// A Family is an address family.
type Family uint8

// The address families.
const (
	IPv4 Family = iota
	IPv6
)

// A SocketKind is a transport protocol.
type SocketKind uint8

// The kinds of socket.
const (
	TCP SocketKind = iota
	UDP
)

// An Option is an integer socket option.
type Option uint8

// The socket options, with their Linux names.
const (
	ReuseAddr         Option = iota // SO_REUSEADDR
	V6Only                          // IPV6_V6ONLY
	NoDelay                         // TCP_NODELAY
	UnsentLimit                     // TCP_NOTSENT_LOWAT, in bytes
	LatePort                        // IP_BIND_ADDRESS_NO_PORT
	ReceiveBuffer                   // SO_RCVBUF, in bytes
	KeepAlive                       // SO_KEEPALIVE
	KeepAliveIdle                   // TCP_KEEPIDLE, in seconds
	KeepAliveInterval               // TCP_KEEPINTVL, in seconds
	KeepAliveCount                  // TCP_KEEPCNT
	WindowClamp                     // TCP_WINDOW_CLAMP
	Reno                            // TCP_CONGESTION "reno", whatever the value
	ResetOnClose                    // SO_LINGER with a time of zero, whatever the value
	PacketInfo4                     // IP_PKTINFO
	PacketInfo6                     // IPV6_RECVPKTINFO
)

// Silence is what TCP_INFO says of the peer's host.
type Silence struct {
	For     time.Duration // since its last acknowledgment or data
	Retries int           // retransmissions and probes that it has not answered
}

// A Packet is one datagram.
type Packet struct {
	Buf  []byte
	Addr netip.AddrPort // destination of a write, source after a read
	Len  int            // after a read, the true length, which may exceed len(Buf)
	// Local is the source of a write, and the destination after a read. It is valid only
	// on a socket that is bound to a wildcard. A write without it leaves the choice to the kernel.
	Local netip.Addr
}

// Events is a set of socket conditions.
type Events uint8

// The conditions. Broken is reported whether or not it was asked for.
const (
	Readable   Events = 1 << iota // EPOLLIN
	Writable                      // EPOLLOUT
	PeerClosed                    // EPOLLRDHUP
	Broken                        // EPOLLERR or EPOLLHUP
)

// An Event is the state of one watched descriptor.
type Event struct {
	Token  uint64
	Events Events
}

// A Poller is a level-triggered epoll instance, and the place where one loop's
// background task sleeps. Sleep and Yield may run beside any other method; the
// caller serialises the rest.
type Poller interface {
	Add(fd FD, events Events, token uint64) Errno
	Modify(fd FD, events Events, token uint64) Errno
	Remove(fd FD) Errno
	// Poll never blocks.
	Poll(events []Event) (int, Errno)

	// Sleep blocks until the alarm is due, or the poller is closed, or it is armed
	// and a watched descriptor is ready. It may also return early.
	Sleep()
	// Arm says whether readiness ends a Sleep, one in progress included. A new
	// Poller is not armed.
	Arm(on bool)
	// SetAlarm replaces the alarm, which starts as Never and stays due until it
	// is set again.
	SetAlarm(at Time)
	// Yield lets every other task that is ready, or whose I/O is, run first.
	Yield()
	Close()
}
