//go:build linux && cgo

package rdmacore

// #include "calls.h"
import "C"

import (
	"math"
	"net/netip"
	"runtime/cgo"
	"time"

	"github.com/fabric/fabric/internal/core"
)

type cmChannel struct {
	c *C.struct_our_rdma_event_channel
}

func (device) NewCMChannel() (core.CMChannel, core.Errno) {
	if cmLoaded() != nil {
		return nil, core.ENOSYS
	}
	c, err := C.call_rdma_create_event_channel()
	if c == nil {
		return nil, failure(err)
	}
	if errno := setNonblock(c.fd); errno != 0 {
		C.call_rdma_destroy_event_channel(c)
		return nil, errno
	}
	return &cmChannel{c}, 0
}

func (ch *cmChannel) FD() core.FD { return core.FD(ch.c.fd) }

func (ch *cmChannel) Close() { C.call_rdma_destroy_event_channel(ch.c) }

func (ch *cmChannel) NextEvent() (core.CMEvent, core.Errno) {
	var raw *C.struct_our_rdma_cm_event
	if result, err := C.call_rdma_get_cm_event(ch.c, &raw); result != 0 { //nolint:gocritic // it objects to what cgo generates
		return core.CMEvent{}, status(result, err)
	}
	defer C.call_rdma_ack_cm_event(raw) // until then its IDs cannot be destroyed
	event := core.CMEvent{Kind: core.CMEventKind(raw.event), Params: paramsFromC(&raw.conn)}
	if event.Kind == core.CMRequest {
		event.ID, event.Listener = adopt(raw.id), idOf(raw.listen_id)
	} else {
		event.ID = idOf(raw.id)
	}
	if raw.status < 0 {
		event.Errno = core.Errno(-raw.status)
	} else {
		event.Reason = core.RejectReason(raw.status)
	}
	return event, 0
}

func paramsFromC(raw *C.struct_our_rdma_conn_param) core.CMParams {
	params := core.CMParams{
		QP:             uint32(raw.qp_num),
		ResponderReads: uint8(raw.responder_resources),
		InitiatorReads: uint8(raw.initiator_depth),
		Retries:        uint8(raw.retry_count),
		RNRRetries:     uint8(raw.rnr_retry_count),
		FlowControl:    raw.flow_control != 0,
	}
	if raw.private_data != nil {
		params.Data = C.GoBytes(raw.private_data, C.int(raw.private_data_len))
	}
	return params
}

func (ch *cmChannel) NewID() (core.CMID, core.Errno) {
	var c *C.struct_our_rdma_cm_id
	if result, err := C.call_rdma_create_id(ch.c, &c, nil, C.OUR_RDMA_PS_TCP); result != 0 { //nolint:gocritic // it objects to what cgo generates
		return nil, status(result, err)
	}
	return adopt(c), 0
}

// A cmID is found from its events by a handle in its context field.
type cmID struct{ c *C.struct_our_rdma_cm_id }

func adopt(c *C.struct_our_rdma_cm_id) *cmID {
	id := &cmID{c}
	c.context = C.uintptr_t(cgo.NewHandle(id))
	return id
}

func idOf(c *C.struct_our_rdma_cm_id) *cmID { return cgo.Handle(c.context).Value().(*cmID) }

func addrToC(addr netip.AddrPort) *C.uint8_t {
	if !addr.IsValid() {
		return nil
	}
	return (*C.uint8_t)(&sockaddrOf(addr)[0])
}

func milliseconds(d time.Duration) C.int { return C.int(min(max(d.Milliseconds(), 1), math.MaxInt32)) }

func (id *cmID) Bind(addr netip.AddrPort) core.Errno {
	if !addr.IsValid() {
		return core.EINVAL
	}
	result, err := C.call_rdma_bind_addr(id.c, addrToC(addr))
	return status(result, err)
}

func (id *cmID) Listen(backlog int) core.Errno {
	result, err := C.call_rdma_listen(id.c, C.int(backlog))
	return status(result, err)
}

func (id *cmID) ResolveAddr(from netip.Addr, to netip.AddrPort, timeout time.Duration) core.Errno {
	if !to.IsValid() {
		return core.EINVAL
	}
	result, err := C.call_rdma_resolve_addr(id.c, addrToC(netip.AddrPortFrom(from, 0)), addrToC(to), milliseconds(timeout))
	return status(result, err)
}

// ResolveRoute must not reach the library without a NIC, which it would dereference.
func (id *cmID) ResolveRoute(timeout time.Duration) core.Errno {
	if id.c.verbs == nil {
		return core.EINVAL
	}
	result, err := C.call_rdma_resolve_route(id.c, milliseconds(timeout))
	return status(result, err)
}

func (id *cmID) QPAttr(state core.QPState) (core.QPAttr, core.Errno) {
	var mask C.int
	raw := C.struct_our_ibv_qp_attr{qp_state: C.int(state)}
	result, err := C.call_rdma_init_qp_attr(id.c, &raw, &mask)
	return attrFromC(&raw, mask), status(result, err)
}

// withParams calls send with params in C's form. Like ResolveRoute, it needs a NIC.
func (id *cmID) withParams(params core.CMParams, send func(*C.struct_our_rdma_conn_param) (C.int, error)) core.Errno {
	if id.c.verbs == nil || len(params.Data) > math.MaxUint8 {
		return core.EINVAL
	}
	raw := C.struct_our_rdma_conn_param{
		private_data:        C.CBytes(params.Data),
		private_data_len:    C.uint8_t(len(params.Data)),
		qp_num:              C.uint32_t(params.QP),
		responder_resources: C.uint8_t(params.ResponderReads),
		initiator_depth:     C.uint8_t(params.InitiatorReads),
		retry_count:         C.uint8_t(params.Retries),
		rnr_retry_count:     C.uint8_t(params.RNRRetries),
		flow_control:        flag(params.FlowControl),
	}
	defer C.free(raw.private_data)
	return status(send(&raw))
}

func (id *cmID) Connect(params core.CMParams) core.Errno {
	return id.withParams(params, func(raw *C.struct_our_rdma_conn_param) (C.int, error) {
		result, err := C.undisturbed(0, id.c, raw)
		return result, err
	})
}

func (id *cmID) Accept(params core.CMParams) core.Errno {
	return id.withParams(params, func(raw *C.struct_our_rdma_conn_param) (C.int, error) {
		result, err := C.undisturbed(1, id.c, raw)
		return result, err
	})
}

func (id *cmID) Reject(data []byte) core.Errno {
	return id.withParams(core.CMParams{Data: data}, func(raw *C.struct_our_rdma_conn_param) (C.int, error) {
		result, err := C.call_rdma_reject(id.c, raw.private_data, raw.private_data_len)
		return result, err
	})
}

func (id *cmID) Establish() core.Errno {
	result, err := C.call_rdma_establish(id.c)
	return status(result, err)
}

// Disconnect, like ResolveRoute, needs a NIC.
func (id *cmID) Disconnect() core.Errno {
	if id.c.verbs == nil {
		return core.EINVAL
	}
	result, err := C.call_rdma_disconnect(id.c)
	return status(result, err)
}

func (id *cmID) Migrate(to core.CMChannel) core.Errno {
	result, err := C.call_rdma_migrate_id(id.c, to.(*cmChannel).c)
	return status(result, err)
}

func (id *cmID) NIC() (name string, port uint8) {
	if id.c.verbs == nil {
		return "", 0
	}
	return C.GoString(&id.c.verbs.device.name[0]), uint8(id.c.port_num)
}

func (id *cmID) LocalAddr() netip.AddrPort { return addrOf(bytesOf(id.c.src_addr[:])) }
func (id *cmID) PeerAddr() netip.AddrPort  { return addrOf(bytesOf(id.c.dst_addr[:])) }

func (id *cmID) Close() core.Errno {
	handle := cgo.Handle(id.c.context)
	result, err := C.call_rdma_destroy_id(id.c)
	errno := status(result, err)
	if errno == 0 { // otherwise an event may still name it
		handle.Delete()
	}
	return errno
}
