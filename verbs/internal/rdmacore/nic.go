//go:build linux && cgo

package rdmacore

// #include "calls.h"
import "C"

import (
	"net"
	"unsafe"

	"github.com/fabric/fabric/internal/core"
)

type nic struct {
	context *C.struct_our_ibv_context
	pd      *C.struct_our_ibv_pd
}

func openNIC(d *C.struct_our_ibv_device) (core.NIC, core.Errno) {
	context, err := C.call_ibv_open_device(d)
	if context == nil {
		return nil, failure(err)
	}
	errno := setNonblock(context.async_fd)
	if errno == 0 {
		pd, err := C.call_ibv_alloc_pd(context)
		if pd != nil {
			return &nic{context, pd}, 0
		}
		errno = failure(err)
	}
	C.call_ibv_close_device(context)
	return nil, errno
}

func (n *nic) Query() (core.NICInfo, core.Errno) {
	var a C.struct_our_ibv_device_attr
	if result, err := C.call_ibv_query_device(n.context, &a); result != 0 {
		return core.NICInfo{}, status(result, err)
	}
	return core.NICInfo{
		Transport:         core.NICTransport(n.context.device.transport_type),
		Ports:             uint8(a.phys_port_cnt),
		Atomics:           a.atomic_cap != C.OUR_IBV_ATOMIC_NONE,
		MaxResponderReads: int(a.max_qp_rd_atom),
		MaxInitiatorReads: int(a.max_qp_init_rd_atom),
	}, 0
}

func bytesOf(field []C.uint8_t) []byte { return unsafe.Slice((*byte)(&field[0]), len(field)) }

func (n *nic) queryPort(port uint8) (*C.struct_our_ibv_port_attr, core.Errno) {
	var a C.struct_our_ibv_port_attr
	result, err := C.call_ibv_query_port(n.context, C.uint8_t(port), &a)
	return &a, status(result, err)
}

func (n *nic) Port(port uint8) (core.PortInfo, core.Errno) {
	a, errno := n.queryPort(port)
	return core.PortInfo{
		State:    core.PortState(a.state),
		Link:     core.LinkLayer(a.link_layer),
		MTU:      core.PathMTU(a.active_mtu),
		LID:      uint16(a.lid),
		NeedsGRH: a.flags&C.OUR_IBV_QPF_GRH_REQUIRED != 0,
	}, errno
}

// gidCapacity returns the length of all the ports' tables together.
func (n *nic) gidCapacity() (rows int, _ core.Errno) {
	info, errno := n.Query()
	for i := uint8(0); i < info.Ports && errno == 0; i++ {
		var a *C.struct_our_ibv_port_attr
		a, errno = n.queryPort(i + 1)
		rows += int(a.gid_tbl_len)
	}
	return rows, errno
}

func (n *nic) GIDs() ([]core.GIDEntry, core.Errno) {
	capacity, errno := n.gidCapacity()
	if errno != 0 || capacity == 0 {
		return nil, errno
	}
	rows := make([]C.struct_our_ibv_gid_entry, capacity)
	used, err := C.call__ibv_query_gid_table(n.context, &rows[0], C.size_t(capacity), 0, C.sizeof_struct_our_ibv_gid_entry)
	if used < 0 {
		return nil, status(C.int(used), err)
	}
	interfaces, _ := net.Interfaces() // without them the entries only lack names
	entries := make([]core.GIDEntry, used)
	for i, row := range rows[:used] {
		gid := core.GID(bytesOf(row.gid[:]))
		entries[i] = core.GIDEntry{
			GID: gid, Port: uint8(row.port_num), Index: int(row.gid_index), Type: core.GIDType(row.gid_type),
			Netdev: netdevOf(gid, int(row.ndev_ifindex), interfaces),
		}
	}
	return entries, 0
}

func (n *nic) FD() core.FD { return core.FD(n.context.async_fd) }

func (n *nic) NextEvent() (core.NICEventKind, core.Errno) {
	var raw C.struct_our_ibv_async_event
	if result, err := C.call_ibv_get_async_event(n.context, &raw); result != 0 {
		return 0, status(result, err)
	}
	C.call_ibv_ack_async_event(&raw)
	return core.NICEventKind(raw.event_type), 0
}

func (n *nic) Close() core.Errno {
	result, err := C.call_ibv_dealloc_pd(n.pd)
	errno := status(result, err)
	result, err = C.call_ibv_close_device(n.context)
	if errno == 0 {
		errno = status(result, err)
	}
	return errno
}
