// A stand-in for libibverbs.so.1, whose NICs live in the calling process and take no time.
//
// It has reliable queue pairs, shared receive queues and memory windows, and checks keys, ranges
// and depths. A mistake that hardware leaves undefined aborts the process. It has no datagrams,
// no rdma_cm and no losses: the simulated NIC is for those. Package standin sets it up.

#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// These are macros in the header, and here we define the functions behind them.
#undef ibv_query_port
#undef ibv_reg_mr

enum {
	MAX_DEVICES = 16,
	MAX_QPS = 1 << 16,
	MAX_KEYS = 1 << 16,
	MAX_SEGMENTS = 4,
	MAX_INLINE = 256,
	MAX_DEPTH = 1 << 14,
	MAX_CQ_DEPTH = 1 << 20,
	VECTORS = 8,
	PAGE = 4096,
	MAX_POPULATED = 32 << 20,
};

// LONGEST_WINDOW is the most that mlx5 binds. It refuses the post of a longer one.
#define LONGEST_WINDOW (1ULL << 31)

// A profile is the limits and quirks of one driver.
struct profile {
	const char *name;
	uint32_t vendor;
	enum ibv_transport_type transport;
	unsigned max_inline;
	int inline_errno; // for a queue pair that wants more; with 0, errno is left alone
	bool srqs, claims_windows, windows, resizes, atomics;
	bool inlines_one_segment; // and ignores the others
};

// The counts are shared with the test through a file. Their order is that of standin.Counts.
struct counts {
	int64_t opens, registrations, relaxed, locked, completion_queues, events, vectors;
	int64_t traffic_class, service_level, partition_index;
};

struct settings {
	const struct profile *profile;
	int devices;
	bool infiniband, deaf, no_manager;
	int64_t memlock; // 0 for no bound
};

extern struct settings settings;
extern struct counts *counts;

// lock guards everything but the taking of completions, which needs none on hardware either.
extern pthread_mutex_t lock;

#define COUNT(field, n) __atomic_add_fetch(&counts->field, n, __ATOMIC_RELAXED)

_Noreturn void misuse(const char *what);

// refuse is how a verb that returns a pointer fails.
static inline void *refuse(int error) {
	errno = error;
	return NULL;
}

struct receive {
	uint64_t id;
	struct ibv_sge buffer;
};

// A ring of receives belongs to a queue pair, or is shared.
struct receives {
	struct ibv_pd *pd;
	struct receive *ring;
	unsigned depth, head, tail;
};

// A request is a send that has had to wait.
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge segments[MAX_SEGMENTS];
	char data[MAX_INLINE];
	struct request *next;
};

struct qp {
	struct ibv_qp ibv;
	struct ibv_qp_cap cap;
	uint32_t peer;
	struct receives own, *receives;
	unsigned unreported; // sends since the last that has had a completion
	unsigned queued;
	struct request *first, *last;
	struct qp *next_stalled;
	bool stalled;
};

// memory.c
struct ibv_mw *alloc_window(struct ibv_pd *pd, enum ibv_mw_type type);
int dealloc_window(struct ibv_mw *mw);
bool bind_window(struct qp *qp, const struct ibv_send_wr *wr);
bool invalidate_window(struct qp *qp, uint32_t key);
bool covers_locally(struct ibv_pd *pd, const struct ibv_sge *segment, unsigned rights);
bool covers_remotely(struct qp *qp, uint32_t key, uint64_t addr, uint64_t length, unsigned rights);

// completions.c
void complete(struct ibv_cq *cq, struct ibv_wc wc);
int poll_cq(struct ibv_cq *cq, int n, struct ibv_wc *wc);
int arm_cq(struct ibv_cq *cq, int solicited_only);

// queues.c
struct qp *find_qp(uint32_t number);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);

// transfer.c
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused);
void retry_stalled(void);
void fail_qp(struct qp *qp);
