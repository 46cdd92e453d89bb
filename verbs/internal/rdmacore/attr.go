//go:build linux && cgo

package rdmacore

// #include "abi.h"
import "C"

import "github.com/fabric/fabric/internal/core"

func flag(on bool) C.uint8_t {
	if on {
		return 1
	}
	return 0
}

func pathToC(p *core.Path) C.struct_our_ibv_ah_attr {
	raw := C.struct_our_ibv_ah_attr{
		port_num:      C.uint8_t(p.Port),
		dlid:          C.uint16_t(p.LID),
		sl:            C.uint8_t(p.ServiceLevel),
		src_path_bits: C.uint8_t(p.SourceBits),
		static_rate:   C.uint8_t(p.Rate),
		is_global:     flag(p.Global),
		sgid_index:    C.uint8_t(p.SourceGID),
		hop_limit:     C.uint8_t(p.HopLimit),
		traffic_class: C.uint8_t(p.TrafficClass),
		flow_label:    C.uint32_t(p.FlowLabel),
	}
	copy(bytesOf(raw.dgid[:]), p.GID[:])
	return raw
}

func pathFromC(raw *C.struct_our_ibv_ah_attr) core.Path {
	return core.Path{
		Port:         uint8(raw.port_num),
		LID:          uint16(raw.dlid),
		ServiceLevel: uint8(raw.sl),
		SourceBits:   uint8(raw.src_path_bits),
		Rate:         uint8(raw.static_rate),
		Global:       raw.is_global != 0,
		GID:          core.GID(bytesOf(raw.dgid[:])),
		SourceGID:    uint8(raw.sgid_index),
		HopLimit:     uint8(raw.hop_limit),
		TrafficClass: uint8(raw.traffic_class),
		FlowLabel:    uint32(raw.flow_label),
	}
}

func attrToC(a *core.QPAttr) C.struct_our_ibv_qp_attr {
	return C.struct_our_ibv_qp_attr{
		qp_state:           C.int(a.State),
		qp_access_flags:    C.unsigned(a.Access),
		pkey_index:         C.uint16_t(a.PKeyIndex),
		port_num:           C.uint8_t(a.Port),
		qkey:               C.uint32_t(a.QKey),
		ah_attr:            pathToC(&a.Path),
		path_mtu:           C.int(a.MTU),
		timeout:            C.uint8_t(a.AckTimeout),
		retry_cnt:          C.uint8_t(a.Retries),
		rnr_retry:          C.uint8_t(a.RNRRetries),
		rq_psn:             C.uint32_t(a.RecvPSN),
		max_rd_atomic:      C.uint8_t(a.InitiatorReads),
		min_rnr_timer:      C.uint8_t(a.RNRTimer),
		sq_psn:             C.uint32_t(a.SendPSN),
		max_dest_rd_atomic: C.uint8_t(a.ResponderReads),
		dest_qp_num:        C.uint32_t(a.PeerQP),
	}
}

func attrFromC(raw *C.struct_our_ibv_qp_attr, mask C.int) core.QPAttr {
	return core.QPAttr{
		Mask:           core.QPMask(mask),
		State:          core.QPState(raw.qp_state),
		Access:         core.NICAccess(raw.qp_access_flags),
		PKeyIndex:      uint16(raw.pkey_index),
		Port:           uint8(raw.port_num),
		QKey:           uint32(raw.qkey),
		Path:           pathFromC(&raw.ah_attr),
		MTU:            core.PathMTU(raw.path_mtu),
		AckTimeout:     uint8(raw.timeout),
		Retries:        uint8(raw.retry_cnt),
		RNRRetries:     uint8(raw.rnr_retry),
		RecvPSN:        uint32(raw.rq_psn),
		InitiatorReads: uint8(raw.max_rd_atomic),
		RNRTimer:       uint8(raw.min_rnr_timer),
		SendPSN:        uint32(raw.sq_psn),
		ResponderReads: uint8(raw.max_dest_rd_atomic),
		PeerQP:         uint32(raw.dest_qp_num),
	}
}
