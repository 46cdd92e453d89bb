// Queue pairs and receive queues.

#include "standin.h"

#include <unistd.h>

struct srq {
	struct ibv_srq ibv;
	struct receives receives;
};

static struct qp *qps[MAX_QPS];
static uint32_t made;

// The top of a number tells the process, so that another's queue pair is never taken for one of ours.
struct qp *find_qp(uint32_t number) {
	struct qp *qp = qps[number % MAX_QPS];
	return qp && qp->ibv.qp_num == number ? qp : NULL;
}

static struct receives new_receives(struct ibv_pd *pd, unsigned depth) {
	return (struct receives){.pd = pd, .depth = depth, .ring = calloc(depth, sizeof(struct receive))};
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init) {
	if (!settings.profile->srqs)
		return refuse(EOPNOTSUPP);
	struct srq *srq = calloc(1, sizeof *srq);
	srq->ibv.context = pd->context;
	srq->receives = new_receives(pd, init->attr.max_wr);
	return &srq->ibv;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
	free(((struct srq *)srq)->receives.ring);
	free(srq);
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
	const struct profile *p = settings.profile;
	if (init->qp_type != IBV_QPT_RC || p->transport != IBV_TRANSPORT_IB)
		return refuse(EOPNOTSUPP);
	if (init->cap.max_inline_data > p->max_inline)
		return p->inline_errno ? refuse(p->inline_errno) : NULL;
	struct qp *qp = calloc(1, sizeof *qp);
	qp->ibv = (struct ibv_qp){.context = pd->context, .pd = pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq};
	qp->cap = init->cap;
	qp->own = new_receives(pd, init->cap.max_recv_wr);
	qp->receives = init->srq ? &((struct srq *)init->srq)->receives : &qp->own;
	pthread_mutex_lock(&lock);
	while (qps[++made % MAX_QPS])
		;
	qp->ibv.qp_num = (getpid() % 255 + 1) * MAX_QPS + made % MAX_QPS;
	qps[made % MAX_QPS] = qp;
	pthread_mutex_unlock(&lock);
	return &qp->ibv;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask) {
	struct qp *qp = (struct qp *)ibv;
	pthread_mutex_lock(&lock);
	if (mask & IBV_QP_DEST_QPN)
		qp->peer = attr->dest_qp_num;
	if (mask & IBV_QP_PKEY_INDEX)
		counts->partition_index = attr->pkey_index;
	if (mask & IBV_QP_AV) {
		counts->traffic_class = attr->ah_attr.grh.traffic_class;
		counts->service_level = attr->ah_attr.sl;
	}
	if (attr->qp_state == IBV_QPS_ERR)
		fail_qp(qp);
	else
		ibv->state = attr->qp_state;
	retry_stalled();
	pthread_mutex_unlock(&lock);
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *ibv) {
	struct qp *qp = (struct qp *)ibv;
	pthread_mutex_lock(&lock);
	fail_qp(qp);
	qps[ibv->qp_num % MAX_QPS] = NULL;
	retry_stalled(); // which also takes qp off that list
	pthread_mutex_unlock(&lock);
	free(qp->own.ring);
	free(qp);
	return 0;
}

static void add_receives(struct receives *to, struct ibv_recv_wr *wr) {
	for (; wr; wr = wr->next) {
		if (to->tail - to->head == to->depth || wr->num_sge != 1)
			misuse("too many receives, or one without exactly one segment");
		to->ring[to->tail++ % to->depth] = (struct receive){wr->wr_id, *wr->sg_list};
	}
	retry_stalled();
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	pthread_mutex_lock(&lock);
	add_receives(&((struct qp *)qp)->own, wr);
	if (qp->state == IBV_QPS_ERR)
		fail_qp((struct qp *)qp);
	pthread_mutex_unlock(&lock);
	return 0;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	pthread_mutex_lock(&lock);
	add_receives(&((struct srq *)srq)->receives, wr);
	pthread_mutex_unlock(&lock);
	return 0;
}
