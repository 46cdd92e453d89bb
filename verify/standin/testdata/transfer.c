// The send queue. A request runs within its post, unless it has to wait for the peer to post a receive.

#include "standin.h"

enum { NOT_READY = -1, VENDOR_ERRORS = 0x80 };

// stalled lists the queue pairs that have requests waiting.
static struct qp *stalled;

static uint64_t length_of(const struct ibv_send_wr *wr) {
	uint64_t length = 0;
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	return length;
}

static void gather(char *to, const struct ibv_send_wr *wr) {
	for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length)
		memcpy(to, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
}

static void scatter(const struct ibv_send_wr *wr, const char *from) {
	for (int i = 0; i < wr->num_sge; from += wr->sg_list[i++].length)
		memcpy((void *)(uintptr_t)wr->sg_list[i].addr, from, wr->sg_list[i].length);
}

static bool may_use_buffer(struct qp *qp, const struct ibv_send_wr *wr) {
	bool fills = wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE;
	for (int i = 0; i < wr->num_sge && !(wr->send_flags & IBV_SEND_INLINE); i++)
		if (!covers_locally(qp->ibv.pd, &wr->sg_list[i], fills ? IBV_ACCESS_LOCAL_WRITE : 0))
			return false;
	return true;
}

static int run_send(struct qp *peer, const struct ibv_send_wr *wr) {
	struct receives *from = peer->receives;
	if (from->head == from->tail)
		return NOT_READY;
	struct receive r = from->ring[from->head++ % from->depth];
	struct ibv_wc wc = {.wr_id = r.id, .qp_num = peer->ibv.qp_num, .opcode = IBV_WC_RECV, .byte_len = length_of(wr)};
	if (wc.byte_len > r.buffer.length)
		wc.status = IBV_WC_LOC_LEN_ERR;
	else if (!covers_locally(from->pd, &r.buffer, IBV_ACCESS_LOCAL_WRITE))
		wc.status = IBV_WC_LOC_PROT_ERR;
	else
		gather((char *)(uintptr_t)r.buffer.addr, wr);
	complete(peer->ibv.recv_cq, wc);
	return wc.status ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS;
}

static int run_atomic(struct qp *peer, const struct ibv_send_wr *wr) {
	uint64_t *word = (uint64_t *)(uintptr_t)wr->wr.atomic.remote_addr;
	uint64_t old = wr->wr.atomic.compare_add;
	if ((uintptr_t)word % sizeof *word || !covers_remotely(peer, wr->wr.atomic.rkey, (uintptr_t)word, sizeof *word, IBV_ACCESS_REMOTE_ATOMIC))
		return IBV_WC_REM_ACCESS_ERR;
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		old = __atomic_fetch_add(word, old, __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(word, &old, wr->wr.atomic.swap, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	scatter(wr, (char *)&old);
	return IBV_WC_SUCCESS;
}

static int run_read_or_write(struct qp *peer, const struct ibv_send_wr *wr) {
	bool reads = wr->opcode == IBV_WR_RDMA_READ;
	char *memory = (char *)(uintptr_t)wr->wr.rdma.remote_addr;
	if (!covers_remotely(peer, wr->wr.rdma.rkey, (uintptr_t)memory, length_of(wr), reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
		return IBV_WC_REM_ACCESS_ERR;
	if (reads)
		scatter(wr, memory);
	else
		gather(memory, wr);
	return IBV_WC_SUCCESS;
}

// run returns the status of a request, or NOT_READY.
static int run(struct qp *qp, const struct ibv_send_wr *wr) {
	struct qp *peer = find_qp(qp->peer);
	if (qp->ibv.state == IBV_QPS_ERR)
		return IBV_WC_WR_FLUSH_ERR;
	if (wr->opcode == IBV_WR_BIND_MW)
		return bind_window(qp, wr) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	if (wr->opcode == IBV_WR_LOCAL_INV)
		return invalidate_window(qp, wr->invalidate_rkey) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	if (!may_use_buffer(qp, wr))
		return IBV_WC_LOC_PROT_ERR;
	if (settings.deaf || (peer && peer->ibv.state < IBV_QPS_RTR))
		return NOT_READY;
	if (!peer || peer->ibv.state == IBV_QPS_ERR)
		return IBV_WC_RETRY_EXC_ERR;
	switch (wr->opcode) {
	case IBV_WR_SEND:
		return run_send(peer, wr);
	case IBV_WR_RDMA_READ:
	case IBV_WR_RDMA_WRITE:
		return run_read_or_write(peer, wr);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return run_atomic(peer, wr);
	default:
		misuse("a request of a kind that the stand-in lacks");
	}
}

static void flush_receives(struct qp *qp) {
	struct receives *own = &qp->own;
	qp->ibv.state = IBV_QPS_ERR;
	while (own->head != own->tail) {
		uint64_t id = own->ring[own->head++ % own->depth].id;
		complete(qp->ibv.recv_cq, (struct ibv_wc){.wr_id = id, .qp_num = qp->ibv.qp_num, .status = IBV_WC_WR_FLUSH_ERR});
	}
}

// attempt reports whether a request has ended.
static bool attempt(struct qp *qp, const struct ibv_send_wr *wr) {
	int status = run(qp, wr);
	if (status == NOT_READY)
		return false;
	qp->unreported++;
	if (status || wr->send_flags & IBV_SEND_SIGNALED) {
		uint32_t vendor_err = status ? VENDOR_ERRORS + status : 0;
		complete(qp->ibv.send_cq, (struct ibv_wc){.wr_id = wr->wr_id, .qp_num = qp->ibv.qp_num, .status = status, .vendor_err = vendor_err});
		qp->unreported = 0;
	}
	if (status)
		flush_receives(qp);
	return true;
}

static void run_queued(struct qp *qp) {
	while (qp->first && attempt(qp, &qp->first->wr)) {
		struct request *ended = qp->first;
		qp->first = ended->next;
		qp->queued--;
		free(ended);
	}
}

void fail_qp(struct qp *qp) {
	flush_receives(qp);
	run_queued(qp);
}

void retry_stalled(void) {
	for (struct qp **place = &stalled; *place;) {
		struct qp *qp = *place;
		run_queued(qp);
		qp->stalled = qp->first != NULL;
		if (qp->stalled)
			place = &qp->next_stalled;
		else
			*place = qp->next_stalled;
	}
}

// enqueue copies all that the caller may reuse once the post has returned.
static void enqueue(struct qp *qp, const struct ibv_send_wr *wr) {
	struct request *r = calloc(1, sizeof *r);
	r->wr = *wr;
	r->wr.sg_list = memcpy(r->segments, wr->sg_list, wr->num_sge * sizeof *wr->sg_list);
	if (wr->send_flags & IBV_SEND_INLINE) {
		gather(r->data, wr);
		r->segments[0] = (struct ibv_sge){.addr = (uintptr_t)r->data, .length = length_of(wr)};
		r->wr.num_sge = 1;
	}
	*(qp->first ? &qp->last->next : &qp->first) = r;
	qp->last = r;
	qp->queued++;
	if (!qp->stalled) {
		qp->stalled = true;
		qp->next_stalled = stalled;
		stalled = qp;
	}
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **refused) {
	struct qp *qp = (struct qp *)ibv;
	pthread_mutex_lock(&lock);
	for (; wr; wr = wr->next) {
		if (ibv->state < IBV_QPS_RTS || qp->queued + qp->unreported >= qp->cap.max_send_wr)
			misuse("a send before the queue pair is ready, or one too many");
		if ((unsigned)wr->num_sge > qp->cap.max_send_sge || (wr->send_flags & IBV_SEND_INLINE && length_of(wr) > qp->cap.max_inline_data))
			misuse("a send with too many segments, or too many bytes inline");
		if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge > 1 && settings.profile->inlines_one_segment)
			misuse("an inline send of several segments, of which this provider would take only the first");
		if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.bind_info.length > LONGEST_WINDOW)
			break;
		if (qp->first || !attempt(qp, wr))
			enqueue(qp, wr);
	}
	pthread_mutex_unlock(&lock);
	*refused = wr;
	return wr ? EOPNOTSUPP : 0;
}
