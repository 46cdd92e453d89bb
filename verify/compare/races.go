//go:build linux

package main

// A work is what a player does. The C player knows the first five.
type work string

const (
	pingpong work = "pingpong" // tagged, polling; each way is one operation
	stream   work = "stream"   // tagged, in a window
	write    work = "write"
	read     work = "read"
	connect  work = "connect"
	calls    work = "calls" // a blocking ping-pong
	crowd    work = "crowd" // requests and replies from many goroutines

	bytesOneWay work = "bytes" // writes to a net.Conn
)

const (
	window    = 64
	crowdSize = 256

	small  = 64
	page   = 4 << 10
	medium = 16 << 10
	large  = 1 << 20

	streamWrite = 64 << 10
)

// filledMemory has glibc fill what it allocates, because tag_bw never writes to its send
// buffer. The second setting keeps the huge pages that UCX would have had.
const filledMemory = "GLIBC_TUNABLES=glibc.malloc.perturb=1:glibc.malloc.hugetlb=1"

func (t *track) races() []*race {
	all := func(w work, ucxTest string, size int, more ...*entrant) []*entrant {
		return append([]*entrant{t.fabric(w, size), t.libfabric(w, size), t.ucx(ucxTest, size)}, more...)
	}
	return []*race{
		{name: "64 B tagged latency, polling", unit: micros, targets: targets{peer: 0.95}, entrants: all(pingpong, "tag_lat", small,
			t.fiPingpong(small), t.bare(pingpong, small), t.release(pingpong, small))},
		{name: "64 B tagged rate", unit: millions, targets: targets{peer: 8, firstRelease: 1.7}, entrants: all(stream, "tag_bw", small,
			t.bare(stream, small), t.release(stream, small))},
		{name: "64 B tagged rate, peers with Nagle", unit: millions, targets: targets{peer: 8}, entrants: []*entrant{
			t.fabric(stream, small), stalling(t.libfabric(stream, small, "FI_TCP_NODELAY=0")), stalling(t.ucx("tag_bw", small, "UCX_TCP_NODELAY=n")),
		}},
		{name: "16 KiB tagged bandwidth", unit: gigabytes(medium), targets: targets{peer: 1, firstRelease: 0.9}, entrants: all(stream, "tag_bw", medium,
			t.bare(stream, medium), t.release(stream, medium))},
		{name: "16 KiB tagged ping-pong", unit: micros, targets: targets{peer: 1, firstRelease: 1.1}, entrants: all(pingpong, "tag_lat", medium,
			t.bare(pingpong, medium), t.release(pingpong, medium))},
		{name: "1 MiB tagged bandwidth", unit: gigabytes(large), targets: targets{peer: 1, bareLoop: 0.9}, entrants: []*entrant{
			t.fabric(stream, large), t.libfabric(stream, large), t.ucx("tag_bw", large, "UCX_RNDV_SCHEME=put_zcopy", filledMemory),
			t.bare(stream, large), t.release(stream, large),
		}},
		{name: "1 MiB tagged ping-pong", unit: micros, targets: targets{peer: 1}, entrants: []*entrant{
			t.fabric(pingpong, large), t.fiPingpong(large), t.bare(pingpong, large), t.release(pingpong, large),
		}},
		{name: "1 MiB RMA write", unit: gigabytes(large), targets: targets{peer: 1, bareLoop: 0.9}, entrants: all(write, "ucp_put_bw", large,
			t.bare(write, large), t.release(write, large))},
		{name: "4 KiB RMA read", unit: gigabytes(page), targets: targets{peer: 2.5}, entrants: all(read, "ucp_get", page)},
		{name: "64 B blocking calls", unit: micros, targets: targets{peer: 0.7}, entrants: []*entrant{t.fabric(calls, small), t.net(calls, small)}},
		{name: "64 B blocking calls, no spinning", unit: micros, targets: targets{peer: 1.6}, entrants: []*entrant{t.sleepyFabric(calls, small), t.net(calls, small)}},
		{name: "256 goroutines, request and reply", unit: millions, targets: targets{peer: 2}, entrants: []*entrant{t.fabric(crowd, small), t.net(crowd, small)}},
		{name: "Connect, accept and close", unit: thousands, targets: targets{peer: 0.9}, entrants: []*entrant{t.fabric(connect, 0), t.libfabric(connect, 0)}},
		{name: "TLS, 1 MiB bandwidth", unit: gigabytes(large), targets: targets{peer: 1.4}, entrants: t.withTLS(stream, large)},
		{name: "TLS, 256 goroutines", unit: millions, targets: targets{peer: 3}, entrants: t.withTLS(crowd, small)},
		{name: "TLS, 64 B blocking calls", unit: micros, targets: targets{peer: 0.7}, entrants: t.withTLS(calls, small)},
	}
}

// stalling gives long runs to an entrant whose last message waits 40 ms for an acknowledgment.
func stalling(e *entrant) *entrant {
	e.least = 1 << 19
	return e
}
