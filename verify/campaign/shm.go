package campaign

import "github.com/fabric/fabric/verify/workload"

// drawOneMachine sometimes makes the hosts processes of one machine, so that their connections move to
// shared memory. It does so seldom in a mix whose faults are all the network's, or with TLS, whose records need TCP.
func drawOneMachine(s workload.Source, sc *Scenario, mix Mix) {
	odds := 3
	if mix.Survivable || sc.Plan.TLS {
		odds = 12
	}
	sc.OneMachine = mix.SharedMemory || !mix.NICs && s.OneIn(odds)
	if !sc.OneMachine {
		return
	}
	if mix.harmless() && s.OneIn(2) { // a heartbeat would make up for a lost doorbell
		sc.Plan.PeerTimeout = workload.LongTimeout
	}
	for i := range sc.Plan.Hosts {
		// Most budgets are so small that the rings fill and wrap, and some have room for only a few.
		sc.Plan.Hosts[i].MaxSharedMemory = workload.Pick(s, 0, 1<<20, 256<<10, 60<<10, 60<<10, 60<<10, 20<<10)
	}
	// Only a long write goes straight into a ring, and only into a large one. On TCP it would take long with small buffers.
	for i := range sc.Plan.Streams {
		stream := &sc.Plan.Streams[i]
		from, to := &sc.Plan.Hosts[stream.From], &sc.Plan.Hosts[stream.To]
		if sc.Buffer >= 1<<10 && from.ChunkSize+to.ChunkSize == 0 {
			from.MaxSharedMemory, to.MaxSharedMemory = 1<<20, 0
			flow := &stream.Flows[s.Below(2)]
			s.Repeat(1, 4, func() { flow.Writes = append(flow.Writes, 4<<10+workload.Scale(s, 16<<10)) })
			stream.Flows[0].Room += 4 << 10
			stream.Flows[1].Room += 4 << 10
		}
	}
}

func (sc *Scenario) machine() string {
	if sc.OneMachine {
		return "machine"
	}
	return ""
}
