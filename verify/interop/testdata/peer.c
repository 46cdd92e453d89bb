/*
 * A libfabric program that a test drives like a puppet.
 *
 *     peer PROVIDER msg|rdm offset|virtual ARENA
 *
 * It prints libfabric's version. Then each line of input is a command and its
 * numbers, and gets one line in answer. Buffers are places in ARENA, a file that
 * the test reads and writes too, and are given as an offset and a length. While it
 * waits for a command it keeps libfabric's progress going.
 *
 * It listens on, and connects to, PEER_HOST or else loopback.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

enum { MAX_IOVS = 4, MAX_ARGS = 4 + 3 * MAX_IOVS, MAX_PRIVATE = 256, NAP_MICROS = 100 };

/* The options of a transfer, and the rights of a region. */
enum { WITH_DATA = 1, DELIVERED = 2, TAGGED = 4 };
enum { MAY_READ = 1, MAY_WRITE = 2 };

static struct fi_info *info, *request;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;
static struct fid_av *av;
static struct fid_pep *listener;
static struct fid_ep *ep;
static fi_addr_t remote = FI_ADDR_UNSPEC;
static char *arena;
static void *descriptor; /* of the arena, where buffers must be registered */
static const char *host;
static bool verbs, paused;

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "peer: %s: %s\n", what, why);
	exit(1);
}

static void check(const char *what, ssize_t result)
{
	if (result < 0)
		fail(what, fi_strerror((int)-result));
}

#define MUST(call) check(#call, (call))

static void progress(void)
{
	struct fi_eq_cm_entry entry;
	uint32_t kind;

	if (verbs) /* the device needs no help, and a peek would take an event */
		return;
	/* These take nothing from their queues. */
	fi_cq_read(cq, NULL, 0);
	fi_eq_read(eq, &kind, &entry, sizeof entry, FI_PEEK);
}

static void nap(void)
{
	progress();
	usleep(NAP_MICROS);
}

/* An RDM endpoint refuses to transmit until it is connected. */
#define POST(call) do { \
	ssize_t result; \
	while ((result = (call)) == -FI_EAGAIN) \
		nap(); \
	check(#call, result); \
	puts("ok"); \
} while (0)

static const char *error_name(int error)
{
	switch (error) {
	case FI_ECONNREFUSED: return "refused";
	case FI_ECANCELED: return "canceled";
	case FI_ETRUNC: return "truncated";
	default: return fi_strerror(error);
	}
}

static struct sockaddr_in on_host(uint64_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons((uint16_t)port),
		.sin_addr.s_addr = inet_addr(host),
	};
}

static void print_port(struct fid *fid)
{
	struct sockaddr_in name;
	size_t len = sizeof name;

	MUST(fi_getname(fid, &name, &len));
	printf("%d\n", ntohs(name.sin_port));
}

static void open_endpoint(struct fi_info *from)
{
	MUST(fi_endpoint(domain, from, &ep, NULL));
	MUST(fi_ep_bind(ep, av ? &av->fid : &eq->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
}

/* listen: answers with the port. */
static void do_listen(const uint64_t *arg)
{
	(void)arg;
	MUST(fi_passive_ep(fabric, info, &listener, NULL));
	MUST(fi_pep_bind(listener, &eq->fid, 0));
	MUST(fi_listen(listener));
	print_port(&listener->fid);
}

/* connect PORT AT LEN */
static void do_connect(const uint64_t *arg)
{
	struct sockaddr_in to = on_host(arg[0]);

	if (verbs) { /* 1.17 resolves the peer's address as it opens the endpoint */
		static struct sockaddr_in destination;

		destination = to;
		info->dest_addr = &destination;
		info->dest_addrlen = sizeof destination;
	}
	open_endpoint(info);
	POST(fi_connect(ep, &to, arena + arg[1], arg[2]));
}

/* accept AT LEN: answers the last request. */
static void do_accept(const uint64_t *arg)
{
	open_endpoint(request);
	POST(fi_accept(ep, arena + arg[0], arg[1]));
}

/* reject AT LEN */
static void do_reject(const uint64_t *arg)
{
	POST(fi_reject(listener, request->handle, arena + arg[0], arg[1]));
}

static void do_shutdown(const uint64_t *arg)
{
	(void)arg;
	POST(fi_shutdown(ep, 0));
}

/* event AT: waits for one, and answers with its name and the length of its data. */
static void do_event(const uint64_t *arg)
{
	union {
		struct fi_eq_cm_entry entry;
		char room[sizeof(struct fi_eq_cm_entry) + MAX_PRIVATE];
	} got;
	uint32_t kind;
	ssize_t n;

	while ((n = fi_eq_read(eq, &kind, &got, sizeof got, 0)) == -FI_EAGAIN)
		nap();
	if (n == -FI_EAVAIL) {
		struct fi_eq_err_entry error = {.err_data = arena + arg[0], .err_data_size = MAX_PRIVATE};

		MUST(fi_eq_readerr(eq, &error, 0));
		printf("%s %zu\n", error_name(error.err), error.err_data_size);
		return;
	}
	check("fi_eq_read", n);
	n -= (ssize_t)sizeof got.entry;
	memcpy(arena + arg[0], got.entry.data, (size_t)n);
	if (kind == FI_CONNREQ)
		request = got.entry.info;
	printf("%s %zd\n", kind == FI_CONNREQ ? "request" : kind == FI_CONNECTED ? "connected" : "shutdown", n);
}

/* bind PORT: opens the RDM endpoint, and answers with its port. */
static void do_bind(const uint64_t *arg)
{
	struct fi_av_attr attr = {.type = FI_AV_TABLE};

	*(struct sockaddr_in *)info->src_addr = on_host(arg[0]);
	MUST(fi_av_open(domain, &attr, &av, NULL));
	open_endpoint(info);
	print_port(&ep->fid);
}

/* insert PORT: names the RDM peer of later transfers. */
static void do_insert(const uint64_t *arg)
{
	struct sockaddr_in name = on_host(arg[0]);

	POST(fi_av_insert(av, &name, 1, &remote, 0, NULL));
}

/* dial: starts connecting to the RDM peer, and makes no progress until the next command. */
static void do_dial(const uint64_t *arg)
{
	(void)arg;
	if (fi_send(ep, NULL, 0, NULL, remote, NULL) != -FI_EAGAIN)
		fail("dial", "the send did not wait for a connection");
	paused = true;
	puts("ok");
}

/* register AT LEN RIGHTS KEY: answers with the address and key that a peer must use. */
static void do_register(const uint64_t *arg)
{
	uint64_t access = (arg[2] & MAY_READ ? FI_REMOTE_READ : 0) | (arg[2] & MAY_WRITE ? FI_REMOTE_WRITE : 0);
	bool virtual = info->domain_attr->mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR);
	struct fid_mr *region;

	MUST(fi_mr_reg(domain, arena + arg[0], arg[1], access, 0, arg[3], 0, &region, NULL));
	printf("%" PRIuPTR " %" PRIu64 "\n", virtual ? (uintptr_t)(arena + arg[0]) : 0, fi_mr_key(region));
}

static uint64_t transmit_flags(uint64_t options)
{
	return FI_COMPLETION | (options & WITH_DATA ? FI_REMOTE_CQ_DATA : 0) | (options & DELIVERED ? FI_DELIVERY_COMPLETE : 0);
}

/* send AT LEN OPTIONS DATA TAG */
static void do_send(const uint64_t *arg)
{
	struct iovec iov = {arena + arg[0], arg[1]};
	struct fi_msg plain = {.msg_iov = &iov, .desc = &descriptor, .iov_count = 1, .addr = remote, .data = arg[3]};
	struct fi_msg_tagged tagged = {.msg_iov = &iov, .iov_count = 1, .addr = remote, .data = arg[3], .tag = arg[4]};
	uint64_t flags = transmit_flags(arg[2]);

	POST(arg[2] & TAGGED ? fi_tsendmsg(ep, &tagged, flags) : fi_sendmsg(ep, &plain, flags));
}

/* recv AT LEN OPTIONS TAG */
static void do_recv(const uint64_t *arg)
{
	char *buf = arena + arg[0];

	POST(arg[2] & TAGGED ? fi_trecv(ep, buf, arg[1], NULL, FI_ADDR_UNSPEC, arg[3], 0, NULL)
			     : fi_recv(ep, buf, arg[1], descriptor, FI_ADDR_UNSPEC, NULL));
}

/* read|write AT OPTIONS DATA COUNT, and then COUNT times ADDR LEN KEY */
static void rma(const uint64_t *arg, ssize_t (*post)(struct fid_ep *, const struct fi_msg_rma *, uint64_t))
{
	struct iovec local = {arena + arg[0], 0};
	struct fi_rma_iov parts[MAX_IOVS];
	struct fi_msg_rma msg = {
		.msg_iov = &local, .desc = &descriptor, .iov_count = 1, .addr = remote,
		.rma_iov = parts, .rma_iov_count = arg[3], .data = arg[2],
	};

	if (msg.rma_iov_count > MAX_IOVS)
		fail("rma", "too many parts");
	for (size_t i = 0; i < msg.rma_iov_count; i++) {
		const uint64_t *part = &arg[4 + 3 * i];

		parts[i] = (struct fi_rma_iov){part[0], part[1], part[2]};
		local.iov_len += part[1];
	}
	POST(post(ep, &msg, transmit_flags(arg[1])));
}

static void do_read(const uint64_t *arg) { rma(arg, fi_readmsg); }
static void do_write(const uint64_t *arg) { rma(arg, fi_writemsg); }

static const char *operation_name(uint64_t flags)
{
	return flags & FI_REMOTE_WRITE ? "notified" : flags & FI_RECV ? "recv" : flags & FI_SEND ? "send"
	     : flags & FI_READ ? "read" : flags & FI_WRITE ? "write" : "unknown";
}

/* poll: takes a completion if there is one. Otherwise it answers "none". */
static void do_poll(const uint64_t *arg)
{
	struct fi_cq_tagged_entry done;
	ssize_t n = fi_cq_read(cq, &done, 1);

	(void)arg;
	if (n == -FI_EAGAIN) {
		nap();
		puts("none");
		return;
	}
	if (n == -FI_EAVAIL) {
		struct fi_cq_err_entry error = {0};

		MUST(fi_cq_readerr(cq, &error, 0));
		puts(error_name(error.err));
		return;
	}
	check("fi_cq_read", n);
	printf("%s", operation_name(done.flags));
	if (done.flags & FI_RECV)
		printf(" len=%zu", done.len);
	if (done.flags & FI_RECV && done.flags & FI_TAGGED)
		printf(" tag=%#" PRIx64, done.tag);
	if (done.flags & (FI_RECV | FI_REMOTE_WRITE) && done.flags & FI_REMOTE_CQ_DATA)
		printf(" data=%#" PRIx64, done.data);
	puts("");
}

static const struct {
	const char *name;
	void (*run)(const uint64_t *arg);
} commands[] = {
	{"listen", do_listen}, {"connect", do_connect}, {"accept", do_accept}, {"reject", do_reject},
	{"shutdown", do_shutdown}, {"event", do_event}, {"bind", do_bind}, {"insert", do_insert},
	{"dial", do_dial}, {"register", do_register}, {"send", do_send}, {"recv", do_recv},
	{"read", do_read}, {"write", do_write}, {"poll", do_poll},
};

static void run(char *line)
{
	const char *name = strtok(line, " \n"), *word;
	uint64_t arg[MAX_ARGS] = {0};

	for (int i = 0; i < MAX_ARGS && (word = strtok(NULL, " \n")); i++)
		arg[i] = strtoull(word, NULL, 10);
	for (size_t i = 0; name && i < sizeof commands / sizeof *commands; i++) {
		if (strcmp(name, commands[i].name) == 0) {
			commands[i].run(arg);
			return;
		}
	}
	fail(line, "no such command");
}

static void open_fabric(const char *provider, bool rdm, bool virtual)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_cq_attr cq_attr = {.format = verbs ? FI_CQ_FORMAT_DATA : FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_NONE};

	hints->caps = FI_MSG | FI_RMA | (rdm ? FI_TAGGED : 0);
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = rdm ? FI_EP_RDM : FI_EP_MSG;
	hints->domain_attr->mr_mode = virtual ? FI_MR_BASIC : 0;
	if (verbs) {
		hints->mode = FI_RX_CQ_DATA;
		hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	}
	hints->fabric_attr->prov_name = strdup(provider);
	MUST(fi_getinfo(FI_VERSION(1, 17), host, "0", FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_eq_open(fabric, &eq_attr, &eq, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
}

static void map_arena(const char *path)
{
	int fd = open(path, O_RDWR);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		fail(path, strerror(errno));
	arena = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (arena == MAP_FAILED)
		fail(path, strerror(errno));
	if (verbs) {
		struct fid_mr *region;

		MUST(fi_mr_reg(domain, arena, (size_t)file.st_size, FI_SEND | FI_RECV | FI_READ | FI_WRITE, 0, 0, 0, &region, NULL));
		descriptor = fi_mr_desc(region);
	}
}

int main(int argc, char **argv)
{
	struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
	char line[512];

	if (argc != 5)
		fail("usage", "peer PROVIDER msg|rdm offset|virtual ARENA");
	setvbuf(stdout, NULL, _IOLBF, 0);
	host = getenv("PEER_HOST") ? getenv("PEER_HOST") : "127.0.0.1";
	verbs = strcmp(argv[1], "verbs") == 0;
	open_fabric(argv[1], strcmp(argv[2], "rdm") == 0, strcmp(argv[3], "virtual") == 0);
	map_arena(argv[4]);
	printf("%u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));

	/* The test waits for each answer, so no command hides in stdio's buffer. */
	for (;;) {
		while (!paused && poll(&input, 1, 0) == 0)
			nap();
		if (!fgets(line, sizeof line, stdin))
			return 0;
		paused = false;
		run(line);
	}
}
