// Completion queues and their channels.

#include "standin.h"

#include <sys/eventfd.h>
#include <unistd.h>

// A channel serves one queue.
struct channel {
	struct ibv_comp_channel ibv;
	struct ibv_cq *cq;
};

// The completions form a list of blocks, so that a queue can grow while it is polled.
enum { BLOCK = 256 };

struct block {
	struct ibv_wc entries[BLOCK];
	struct block *next;
};

struct cq {
	struct ibv_cq ibv;
	struct block *oldest, *newest;
	unsigned head, tail; // the poller's and the NIC's
	bool armed;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
	int fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	if (fd < 0)
		return NULL;
	struct channel *channel = calloc(1, sizeof *channel);
	channel->ibv.fd = fd;
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
	close(channel->fd);
	free(channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *token, struct ibv_comp_channel *channel, int vector) {
	if (depth > MAX_CQ_DEPTH || vector >= VECTORS)
		return refuse(EINVAL);
	struct cq *cq = calloc(1, sizeof *cq);
	cq->ibv = (struct ibv_cq){.context = context, .channel = channel, .cq_context = token, .cqe = depth};
	cq->oldest = cq->newest = malloc(sizeof(struct block));
	((struct channel *)channel)->cq = &cq->ibv;
	COUNT(completion_queues, 1);
	__atomic_or_fetch(&counts->vectors, 1 << vector, __ATOMIC_RELAXED);
	return &cq->ibv;
}

int ibv_resize_cq(struct ibv_cq *cq, int depth) {
	if (!settings.profile->resizes)
		return EOPNOTSUPP;
	pthread_mutex_lock(&lock);
	cq->cqe = depth;
	pthread_mutex_unlock(&lock);
	return 0;
}

int ibv_destroy_cq(struct ibv_cq *ibv) {
	struct cq *cq = (struct cq *)ibv;
	struct ibv_wc unread;
	while (poll_cq(ibv, 1, &unread))
		;
	free(cq->oldest);
	free(cq);
	COUNT(completion_queues, -1);
	return 0;
}

void complete(struct ibv_cq *ibv, struct ibv_wc wc) {
	struct cq *cq = (struct cq *)ibv;
	if (cq->tail - __atomic_load_n(&cq->head, __ATOMIC_RELAXED) >= (unsigned)ibv->cqe)
		misuse("a completion queue has overflowed");
	cq->newest->entries[cq->tail % BLOCK] = wc;
	if ((cq->tail + 1) % BLOCK == 0)
		cq->newest = cq->newest->next = malloc(sizeof(struct block));
	__atomic_store_n(&cq->tail, cq->tail + 1, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&cq->armed, __ATOMIC_SEQ_CST)) {
		__atomic_store_n(&cq->armed, false, __ATOMIC_SEQ_CST);
		COUNT(events, 1);
		eventfd_write(ibv->channel->fd, 1);
	}
}

int poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc) {
	struct cq *cq = (struct cq *)ibv;
	int n = 0;
	for (; n < room && cq->head != __atomic_load_n(&cq->tail, __ATOMIC_SEQ_CST); n++) {
		wc[n] = cq->oldest->entries[cq->head % BLOCK];
		__atomic_store_n(&cq->head, cq->head + 1, __ATOMIC_RELAXED);
		if (cq->head % BLOCK == 0) {
			struct block *used = cq->oldest;
			cq->oldest = used->next;
			free(used);
		}
	}
	return n;
}

int arm_cq(struct ibv_cq *cq, int solicited_only) {
	__atomic_store_n(&((struct cq *)cq)->armed, true, __ATOMIC_SEQ_CST);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **token) {
	eventfd_t one;
	if (eventfd_read(channel->fd, &one))
		return -1;
	*cq = ((struct channel *)channel)->cq;
	*token = (*cq)->cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) {}
