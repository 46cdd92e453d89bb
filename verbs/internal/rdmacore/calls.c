//go:build linux && cgo

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <string.h>

#include "calls.h"

#ifndef __GLIBC__
#define dlvsym(library, name, version) dlsym(library, name) // which finds the default version
#endif

#define DEFINE(version, result, name, parameters, arguments) \
	static result(*found_##name) parameters; \
	result call_##name parameters { return found_##name arguments; }
VERBS_CALLS(DEFINE)
CM_CALLS(DEFINE)

static char *failure(void) {
	const char *why = dlerror();
	return strdup(why ? why : "a symbol is null");
}

#define FIND(version, result, name, parameters, arguments) \
	if (!(found_##name = (result(*) parameters)dlvsym(library, #name, version))) \
		return failure();

// A library is never unloaded, since its providers are not made for that.
#define LOADER(name, calls) \
	char *name(const char *file) { \
		void *library = dlopen(file, RTLD_NOW); \
		if (!library) \
			return failure(); \
		calls(FIND) return NULL; \
	}
LOADER(load_verbs, VERBS_CALLS)
LOADER(load_cm, CM_CALLS)

int poll_cq(struct our_ibv_cq *cq, int n, struct our_ibv_wc *wc) { return cq->context->poll_cq(cq, n, wc); }

int arm_cq(struct our_ibv_cq *cq) { return cq->context->req_notify_cq(cq, 0); }

// A provider can fail without naming a request: Soft-RoCE and Soft-iWARP do when the
// doorbell fails, by which time all are in the queue.
#define POSTER(name, request) \
	struct posted name(struct our_ibv_qp *qp, request *wr, int n) { \
		request *refused = NULL; \
		for (int i = 0; i < n; i++) \
			wr[i].next = i + 1 < n ? &wr[i + 1] : NULL; \
		int error = qp->context->name(qp, wr, &refused); \
		return (struct posted){error && refused ? refused - wr : n, error}; \
	}
POSTER(post_send, struct our_ibv_send_wr)
POSTER(post_recv, struct our_ibv_recv_wr)

int next_cq_event(struct our_ibv_comp_channel *channel) {
	struct our_ibv_cq *cq;
	void *context;
	if (call_ibv_get_cq_event(channel, &cq, &context))
		return -1;
	call_ibv_ack_cq_events(cq, 1);
	return 0;
}

int undisturbed(int accept, struct our_rdma_cm_id *id, struct our_rdma_conn_param *params) {
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before); // which leaves errno alone
	int result = accept ? call_rdma_accept(id, params) : call_rdma_connect(id, params);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return result;
}
