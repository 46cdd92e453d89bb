package core

// The numbers in the device*.go files are those of rdma-core.

// NICInfo describes a NIC.
type NICInfo struct {
	Transport         NICTransport
	Ports             uint8
	Atomics           bool
	MaxResponderReads int // max_qp_rd_atom
	MaxInitiatorReads int // max_qp_init_rd_atom
}

// A NICTransport is the protocol that a NIC speaks.
type NICTransport uint8

// The transports. RoCE is TransportIB on LinkEthernet.
const (
	TransportIB NICTransport = iota
	TransportIWARP
)

// PortInfo describes one port of a NIC.
type PortInfo struct {
	State    PortState
	Link     LinkLayer
	MTU      PathMTU // the active one
	LID      uint16  // 0 on Ethernet
	NeedsGRH bool    // even on InfiniBand, every Path must be Global
}

// A PortState is the logical state of a port.
type PortState uint8

// The port states. Only an active port carries traffic.
const (
	PortDown PortState = iota + 1
	PortInit
	PortArmed
	PortActive
)

// A LinkLayer is what a port is plugged into.
type LinkLayer uint8

// The link layers. Old InfiniBand drivers report LinkUnspecified.
const (
	LinkUnspecified LinkLayer = iota
	LinkInfiniBand
	LinkEthernet
)

// A PathMTU is the code for the largest payload of a packet.
type PathMTU uint8

// The MTUs.
const (
	MTU256 PathMTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the size that m stands for.
func (m PathMTU) Bytes() int { return 128 << m }

// A GID is the address of a port. On RoCE it is an IP address, IPv4 being mapped.
type GID [16]byte

// A GIDType says how packets from a GID are framed.
type GIDType uint8

// The GID types. iWARP reports GIDInfiniBand.
const (
	GIDInfiniBand GIDType = iota
	GIDRoCEv1
	GIDRoCEv2
)

// A GIDEntry is one row of a port's GID table.
type GIDEntry struct {
	GID    GID
	Port   uint8
	Index  int
	Type   GIDType
	Netdev string // its network interface (on InfiniBand, the IPoIB one), if any
}

// A NICEventKind is an ibv_event_type: news that belongs to no work request. Others than
// those named here occur.
type NICEventKind uint8

// The kinds of asynchronous event.
const (
	CQOverrun        NICEventKind = 0
	QPFatal          NICEventKind = 1
	QPInvalidRequest NICEventKind = 2
	QPAccessError    NICEventKind = 3
	NICFatal         NICEventKind = 8 // also when the device is removed
	PortWentUp       NICEventKind = 9
	PortWentDown     NICEventKind = 10
)
