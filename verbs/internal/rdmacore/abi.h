// The memory layouts that rdma-core shares with its callers, declared here so that
// the build needs none of its headers.
//
// TestLayouts reads this file and checks every line against those headers, so keep
// to its form. A struct our_X stands for struct X, or for the type in its comment. A
// field stands for the one of its name, or of the name in its comment, except that
// those called skip are padding. "// and more" ends a struct that only the library
// allocates, and "// and room" one that later releases have lengthened.

#ifndef FABRIC_ABI_H
#define FABRIC_ABI_H

#include <stddef.h>
#include <stdint.h>

struct our_ibv_cq;
struct our_ibv_qp;
struct our_ibv_pd;
struct our_ibv_mw;
struct our_ibv_srq;
struct our_ibv_wc;
struct our_ibv_send_wr;
struct our_ibv_recv_wr;

typedef int (*poll_cq_fn)(struct our_ibv_cq *, int, struct our_ibv_wc *);
typedef int (*notify_cq_fn)(struct our_ibv_cq *, int);
typedef int (*post_send_fn)(struct our_ibv_qp *, struct our_ibv_send_wr *, struct our_ibv_send_wr **);
typedef int (*post_recv_fn)(struct our_ibv_qp *, struct our_ibv_recv_wr *, struct our_ibv_recv_wr **);
typedef int (*post_srq_recv_fn)(struct our_ibv_srq *, struct our_ibv_recv_wr *, struct our_ibv_recv_wr **);
typedef struct our_ibv_mw *(*alloc_mw_fn)(struct our_ibv_pd *, int);
typedef int (*dealloc_mw_fn)(struct our_ibv_mw *);

struct our_ibv_device {
	void *skip[2];
	int node_type;
	int transport_type;
	char name[64];
	// and more
};

struct our_ibv_context {
	struct our_ibv_device *device;
	void *skip1[7];
	alloc_mw_fn alloc_mw; // ops.alloc_mw
	void *skip4;
	dealloc_mw_fn dealloc_mw; // ops.dealloc_mw
	void *skip5;
	poll_cq_fn poll_cq; // ops.poll_cq
	notify_cq_fn req_notify_cq; // ops.req_notify_cq
	void *skip2[7];
	post_srq_recv_fn post_srq_recv; // ops.post_srq_recv
	void *skip6[4];
	post_send_fn post_send; // ops.post_send
	post_recv_fn post_recv; // ops.post_recv
	void *skip3[5];
	int cmd_fd;
	int async_fd;
	int num_comp_vectors;
	// and more
};

struct our_ibv_device_attr {
	char skip1[64];
	uint8_t node_guid[8];
	uint64_t skip2;
	uint64_t max_mr_size;
	uint64_t skip3;
	uint32_t vendor_id;
	uint32_t skip13[2];
	int max_qp;
	int max_qp_wr;
	int skip4;
	int max_sge;
	int max_sge_rd;
	int skip5;
	int max_cqe;
	int max_mr;
	int skip6;
	int max_qp_rd_atom;
	int skip7[2];
	int max_qp_init_rd_atom;
	int skip8;
	int atomic_cap;
	int skip9[2];
	int max_mw;
	int skip11[8];
	int max_srq;
	int max_srq_wr;
	int skip12;
	uint8_t skip10[3];
	uint8_t phys_port_cnt;
};

struct our_ibv_port_attr {
	int state;
	int skip1;
	int active_mtu;
	int gid_tbl_len;
	uint32_t skip2;
	uint32_t max_msg_sz;
	uint16_t skip3[4];
	uint16_t pkey_tbl_len;
	uint16_t lid;
	uint8_t skip4[10];
	uint8_t link_layer;
	uint8_t flags;
	uint16_t skip5;
	// and room
	uint32_t skip6[16];
};

struct our_ibv_gid_entry {
	uint8_t gid[16] __attribute__((aligned(__alignof__(uint64_t))));
	uint32_t gid_index;
	uint32_t port_num;
	uint32_t gid_type;
	uint32_t ndev_ifindex;
};

struct our_ibv_async_event {
	uintptr_t element;
	int event_type;
};

struct our_ibv_pd {
	struct our_ibv_context *context;
	// and more
};

struct our_ibv_mr {
	void *skip1[2];
	uintptr_t addr;
	size_t skip2;
	uint32_t skip3;
	uint32_t lkey;
	uint32_t rkey;
	// and more
};

struct our_ibv_mw {
	struct our_ibv_context *context;
	void *skip;
	uint32_t rkey;
	// and more
};

struct our_ibv_srq {
	struct our_ibv_context *context;
	// and more
};

struct our_ibv_srq_init_attr {
	void *skip1;
	uint32_t max_wr; // attr.max_wr
	uint32_t max_sge; // attr.max_sge
	uint32_t skip2;
};

struct our_ibv_comp_channel {
	void *skip;
	int fd;
	// and more
};

struct our_ibv_cq {
	struct our_ibv_context *context;
	void *skip;
	uint64_t *cq_context;
	// and more
};

struct our_ibv_wc {
	uint64_t wr_id;
	int status;
	int opcode;
	uint32_t vendor_err;
	uint32_t byte_len;
	uint8_t imm_data[4];
	uint32_t qp_num;
	uint32_t src_qp;
	unsigned wc_flags;
	uint16_t skip1;
	uint16_t slid;
	uint8_t skip2[2];
};

struct our_ibv_ah {
	struct our_ibv_context *context;
	// and more
};

struct our_ibv_ah_attr {
	uint8_t dgid[16] __attribute__((aligned(__alignof__(uint64_t)))); // grh.dgid
	uint32_t flow_label; // grh.flow_label
	uint8_t sgid_index; // grh.sgid_index
	uint8_t hop_limit; // grh.hop_limit
	uint8_t traffic_class; // grh.traffic_class
	uint8_t skip;
	uint16_t dlid;
	uint8_t sl;
	uint8_t src_path_bits;
	uint8_t static_rate;
	uint8_t is_global;
	uint8_t port_num;
};

struct our_ibv_qp {
	struct our_ibv_context *context;
	void *skip1[5];
	uint32_t skip2;
	uint32_t qp_num;
	// and more
};

struct our_ibv_qp_cap {
	uint32_t max_send_wr;
	uint32_t max_recv_wr;
	uint32_t max_send_sge;
	uint32_t max_recv_sge;
	uint32_t max_inline_data;
};

struct our_ibv_qp_init_attr {
	void *skip1;
	struct our_ibv_cq *send_cq;
	struct our_ibv_cq *recv_cq;
	struct our_ibv_srq *srq;
	struct our_ibv_qp_cap cap;
	int qp_type;
	int skip3;
};

struct our_ibv_qp_attr {
	int qp_state;
	int skip1;
	int path_mtu;
	int skip2;
	uint32_t qkey;
	uint32_t rq_psn;
	uint32_t sq_psn;
	uint32_t dest_qp_num;
	unsigned qp_access_flags;
	struct our_ibv_qp_cap skip3;
	struct our_ibv_ah_attr ah_attr;
	struct our_ibv_ah_attr skip4;
	uint16_t pkey_index;
	uint8_t skip5[4];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t min_rnr_timer;
	uint8_t port_num;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t skip6[2];
	uint32_t skip7;
};

struct our_ibv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct our_rdma_target { // typeof(((struct ibv_send_wr *)0)->wr.rdma)
	uint64_t remote_addr;
	uint32_t rkey;
};

struct our_atomic_target { // typeof(((struct ibv_send_wr *)0)->wr.atomic)
	uint64_t remote_addr;
	uint64_t compare_add;
	uint64_t swap;
	uint32_t rkey;
};

struct our_ud_target { // typeof(((struct ibv_send_wr *)0)->wr.ud)
	uintptr_t ah;
	uint32_t remote_qpn;
	uint32_t remote_qkey;
};

struct our_ibv_send_wr {
	uint64_t wr_id;
	struct our_ibv_send_wr *next;
	struct our_ibv_sge *sg_list;
	int num_sge;
	int opcode;
	unsigned send_flags;
	uint8_t imm_data[4];
	struct our_atomic_target wr;
	uint32_t skip;
	struct our_ibv_mw *mw __attribute__((aligned(__alignof__(uint64_t)))); // bind_mw.mw
	uint32_t mw_rkey; // bind_mw.rkey
	struct our_ibv_mr *mw_mr __attribute__((aligned(__alignof__(uint64_t)))); // bind_mw.bind_info.mr
	uint64_t mw_addr; // bind_mw.bind_info.addr
	uint64_t mw_length; // bind_mw.bind_info.length
	unsigned mw_access; // bind_mw.bind_info.mw_access_flags
};

struct our_ibv_recv_wr {
	uint64_t wr_id;
	struct our_ibv_recv_wr *next;
	struct our_ibv_sge *sg_list;
	int num_sge;
};

struct our_rdma_event_channel {
	int fd;
};

struct our_rdma_cm_id {
	struct our_ibv_context *verbs;
	void *skip1;
	uintptr_t context;
	void *skip2;
	uint8_t src_addr[128]; // route.addr.src_storage
	uint8_t dst_addr[128]; // route.addr.dst_storage
	uint64_t skip3[5];
	void *skip4[2];
	int ps;
	uint8_t port_num;
	// and more
};

struct our_rdma_conn_param {
	void *private_data;
	uint8_t private_data_len;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t flow_control;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t skip;
	uint32_t qp_num;
};

struct our_rdma_cm_event {
	struct our_rdma_cm_id *id;
	struct our_rdma_cm_id *listen_id;
	int event;
	int status;
	struct our_rdma_conn_param conn; // param.conn
	// and more
};

enum {
	OUR_IBV_WC_WITH_IMM = 2,
	OUR_IBV_QPF_GRH_REQUIRED = 1,
	OUR_IBV_MW_TYPE_2 = 2,
	OUR_IBV_ATOMIC_NONE = 0,
	OUR_RDMA_PS_TCP = 0x106,
};

#endif
