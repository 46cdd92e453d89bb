//go:build linux

package main

// sharedRaces are those between two processes that may share memory.
func (t *track) sharedRaces() []*race {
	ours := func(w work, size int) *entrant {
		return t.player("fabric", ours, t.self.With(withSharedFabric), w, size)
	}
	all := func(w work, ucxTest string, size int) []*entrant {
		return []*entrant{
			ours(w, size), t.libfabric(w, size, "PLAYER_PROVIDER=shm"), t.ucx(ucxTest, size, "UCX_TLS=sm,self", filledMemory),
			t.player(ringName, bareLoop, t.self.With(withBareRing), w, size),
		}
	}
	unixSocket := func(role role, w work, size int) *entrant {
		return t.player(unixName, role, t.self.With(withUnix), w, size)
	}
	return []*race{
		{name: "shm: 64 B tagged latency, polling", unit: micros, targets: targets{peer: 1}, entrants: all(pingpong, "tag_lat", small)},
		{name: "shm: 64 B tagged rate", unit: millions, targets: targets{peer: 1}, entrants: all(stream, "tag_bw", small)},
		{name: "shm: 1 MiB tagged bandwidth", unit: gigabytes(large), targets: targets{peer: 1}, entrants: all(stream, "tag_bw", large)},
		{name: "shm: 1 MiB RMA read", unit: gigabytes(large), targets: targets{peer: 1}, entrants: all(read, "ucp_get", large)},
		{name: "shm: 1 MiB RMA write", unit: gigabytes(large), targets: targets{bareLoop: 0.9}, entrants: all(write, "ucp_put_bw", large)},
		{name: "shm: 64 B blocking calls", unit: micros, targets: targets{peer: 0.1}, entrants: []*entrant{
			ours(calls, small), t.player(netName, peer, t.self.With(withNet), calls, small), unixSocket(bareLoop, calls, small),
		}},
		{name: "shm: a stream, 64 KiB writes", unit: gigabytes(streamWrite), targets: targets{peer: 2}, entrants: []*entrant{
			ours(bytesOneWay, streamWrite), unixSocket(peer, bytesOneWay, streamWrite),
		}},
	}
}
