// The libfabric player of command compare: player WORK SIZE COUNT serve|ask PORT.
//
// It asks for what is fastest in the tcp provider: one thread, manual progress, polling,
// injected sends where they fit, and completions read in batches. With PLAYER_PROVIDER=shm it
// also uses virtual addresses, which lets that provider read and write with no help from the target.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { WINDOW = 64, KEY = 1, DATA = 0, CONTROL = 1 };

static const char *work;
static bool serving, shared;
static uint64_t base; // of the server's region
static size_t size;
static char *buf, *other;
static struct sockaddr_in server;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_eq *eq;
static struct fid_ep *ep;
static fi_addr_t peer;
static long due; // completions

static long must(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
	return result;
}
#define MUST(call) must(call, #call)

static void progress(void)
{
	struct fi_cq_entry done[WINDOW];
	ssize_t n = fi_cq_read(cq, done, WINDOW);

	if (n != -FI_EAGAIN)
		due -= must(n, "fi_cq_read");
}

static void finish(void)
{
	while (due > 0)
		progress();
}

#define INSIST(call)                                      \
	do {                                              \
		ssize_t result;                           \
		while ((result = (call)) == -FI_EAGAIN)   \
			progress();                       \
		must(result, #call);                      \
	} while (0)

static void post_send(const void *from, size_t n, uint64_t tag)
{
	if (n <= info->tx_attr->inject_size) {
		INSIST(fi_tinject(ep, from, n, peer, tag));
		return;
	}
	INSIST(fi_tsend(ep, from, n, NULL, peer, tag, NULL));
	due++;
}

static void post_recv(void *to, size_t n, uint64_t tag)
{
	INSIST(fi_trecv(ep, to, n, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	due++;
}

static void pingpong(long n)
{
	for (long i = 0; i < n / 2; i++) {
		if (!serving)
			post_send(buf, size, DATA);
		post_recv(other, size, DATA);
		finish();
		if (serving)
			post_send(buf, size, DATA);
	}
	finish();
}

// The server says when it has every message.
static void stream(long n)
{
	for (long i = 0; i < n; i++) {
		while (due == WINDOW)
			progress();
		if (serving)
			post_recv(buf, size, DATA);
		else
			post_send(buf, size, DATA);
	}
	finish();
	if (serving)
		post_send(buf, 0, CONTROL);
	else
		post_recv(buf, 0, CONTROL);
	finish();
}

// A write completes when it is sent, so the server answers a message that follows the last.
static void access_memory(long n)
{
	for (long i = 0; i < n && !serving; i++, due++) {
		while (due == WINDOW)
			progress();
		if (*work == 'w')
			INSIST(fi_write(ep, buf, size, NULL, peer, base, KEY, NULL));
		else
			INSIST(fi_read(ep, buf, size, NULL, peer, base, KEY, NULL));
	}
	finish();
	if (!serving)
		post_send(buf, 0, CONTROL);
	post_recv(buf, 0, CONTROL);
	finish();
	if (serving)
		post_send(buf, 0, CONTROL);
}

static struct fi_info *await(uint32_t wanted)
{
	for (;;) {
		struct fi_eq_cm_entry entry;
		uint32_t event;
		ssize_t n = fi_eq_read(eq, &event, &entry, sizeof entry, 0);

		if (n == -FI_EAGAIN)
			continue;
		must(n, "fi_eq_read");
		if (event == wanted)
			return entry.info;
		if (event != FI_SHUTDOWN)
			must(-FI_EOTHER, "an event out of turn");
	}
}

static void reconnect(long n)
{
	for (long i = 0; i < n; i++) {
		struct fi_info *request = serving ? await(FI_CONNREQ) : NULL;

		MUST(fi_endpoint(domain, serving ? request : info, &ep, NULL));
		MUST(fi_ep_bind(ep, &eq->fid, 0));
		MUST(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
		MUST(fi_enable(ep));
		MUST(serving ? fi_accept(ep, NULL, 0) : fi_connect(ep, &server, NULL, 0));
		await(FI_CONNECTED);
		MUST(fi_close(&ep->fid));
		fi_freeinfo(request);
	}
}

static void open_domain(const char *port, bool connected)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE};

	hints->caps = connected ? FI_MSG : FI_TAGGED | FI_RMA;
	hints->addr_format = shared ? FI_ADDR_STR : FI_SOCKADDR_IN;
	hints->domain_attr->mr_mode = shared ? FI_MR_VIRT_ADDR : 0;
	hints->ep_attr->type = connected ? FI_EP_MSG : FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(shared ? "shm" : "tcp");
	MUST(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), "127.0.0.1", port, serving ? FI_SOURCE : 0, hints, &info));
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
}

static void ready(void)
{
	puts("ready");
	fflush(stdout);
}

static void open_listener(void)
{
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_NONE};
	struct fid_pep *listener;

	MUST(fi_eq_open(fabric, &eq_attr, &eq, NULL));
	if (serving) {
		MUST(fi_passive_ep(fabric, info, &listener, NULL));
		MUST(fi_pep_bind(listener, &eq->fid, 0));
		MUST(fi_listen(listener));
		ready();
	}
}

// The client's first message is its address, and the server's that of its region.
static void meet(void)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	char name[256], theirs[sizeof name];
	size_t length = sizeof name;
	struct fid_av *av;
	struct fid_mr *region;

	MUST(fi_av_open(domain, &av_attr, &av, NULL));
	MUST(fi_endpoint(domain, info, &ep, NULL));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
	MUST(fi_enable(ep));
	MUST(fi_mr_reg(domain, buf, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	MUST(fi_getname(&ep->fid, name, &length));
	if (serving) {
		ready();
		post_recv(theirs, sizeof theirs, CONTROL);
		finish();
		MUST(fi_av_insert(av, theirs, 1, &peer, 0, NULL));
		base = shared ? (uintptr_t)buf : 0;
		post_send(&base, sizeof base, CONTROL);
	} else {
		MUST(fi_av_insert(av, shared ? info->dest_addr : (void *)&server, 1, &peer, 0, NULL));
		post_send(name, length, CONTROL);
		post_recv(&base, sizeof base, CONTROL);
	}
	finish();
	if (shared) // the peer has mapped it by now, and neither side lives to close it
		shm_unlink(strstr(name, "://") + 3);
}

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	if (argc != 6)
		must(-FI_EINVAL, "usage: player WORK SIZE COUNT serve|ask PORT");
	long count = atol(argv[3]);

	work = argv[1];
	size = (size_t)atol(argv[2]);
	serving = strcmp(argv[4], "serve") == 0;
	shared = strcmp(getenv("PLAYER_PROVIDER") ?: "tcp", "shm") == 0;
	server = (struct sockaddr_in){AF_INET, htons((uint16_t)atoi(argv[5])), {htonl(INADDR_LOOPBACK)}, {0}};
	buf = memset(malloc(size + 1), 1, size);
	other = memset(malloc(size + 1), 1, size);

	void (*run)(long) = access_memory;
	if (strcmp(work, "pingpong") == 0)
		run = pingpong;
	else if (strcmp(work, "stream") == 0)
		run = stream;
	else if (strcmp(work, "connect") == 0)
		run = reconnect;
	open_domain(argv[5], run == reconnect);
	if (run == reconnect)
		open_listener();
	else
		meet();

	run(count / 10);
	double start = now();
	run(count);
	printf("%.9f\n", now() - start);
	while (serving) // the client may still need it, and then it is killed
		progress();
	return 0;
}
