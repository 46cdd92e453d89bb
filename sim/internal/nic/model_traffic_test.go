package nic_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/sim/internal/dice"
)

const (
	rounds    = 30
	batch     = 4 // requests at once, each with a lane of both areas to itself
	laneBytes = 15000
	firstLane = 8 // after the word that the atomics share
)

// A traffic posts random requests, and knows what both areas must then hold.
type traffic struct {
	dice         dice.Dice
	a, z         *side
	wantA, wantZ []byte
	verbs        []core.Verb
}

func newTraffic(m *model, seed uint64) *traffic {
	a, z := m.joined(func(attr *core.QPAttr) { attr.Retries, attr.AckTimeout = 7, 10 })
	tr := &traffic{dice: dice.New(seed), a: a, z: z, verbs: []core.Verb{core.VerbSend, core.VerbWrite, core.VerbRead}}
	if m.kind != sim.IWARP {
		tr.verbs = append(tr.verbs, core.VerbFetchAdd, core.VerbWriteImmediate)
	}
	return tr
}

func (tr *traffic) round() {
	a, z := tr.a, tr.z
	for i := firstLane; i < areaBytes; i += 8 {
		binary.NativeEndian.PutUint64(a.area[i:], tr.dice.Uint64())
	}
	tr.wantA, tr.wantZ = slices.Clone(a.area), slices.Clone(z.area)
	var sends []core.SendWork
	var receives []core.RecvWork
	for i := range batch {
		work := tr.draw(uint64(i), firstLane+i*laneBytes)
		sends = append(sends, work)
		if work.Verb == core.VerbSend || work.Verb == core.VerbWriteImmediate {
			receives = append(receives, core.RecvWork{ID: work.ID, Segments: z.at(firstLane+i*laneBytes, firstLane+(i+1)*laneBytes)})
		}
	}
	// On iWARP only a read shows that what came before it has landed.
	sends = append(sends, z.work(batch, core.VerbRead, areaBytes-1, a.at(areaBytes-1, areaBytes)))
	tr.wantA[areaBytes-1] = z.area[areaBytes-1]

	a.post(sends...)
	if a.kind != sim.IWARP && tr.dice.Chance(0.5) {
		a.sleep(pause) // so that the receiver is not ready
	}
	for _, receive := range receives {
		z.receive(receive.ID, receive.Segments)
	}
	for _, work := range sends {
		a.ends(work.ID, core.WorkOK)
	}
	for _, receive := range receives {
		z.ends(receive.ID, core.WorkOK)
	}
	same(a.bench, "both areas are right", bytes.Equal(a.area, tr.wantA) && bytes.Equal(z.area, tr.wantZ), true)
}

func (tr *traffic) draw(id uint64, start int) core.SendWork {
	verb, end := dice.Pick(&tr.dice, tr.verbs...), start+tr.dice.Scale(1, laneBytes)
	switch verb {
	case core.VerbFetchAdd:
		copy(tr.wantA[start:], tr.wantZ[:8])
		binary.NativeEndian.PutUint64(tr.wantZ, binary.NativeEndian.Uint64(tr.wantZ)+1)
		return tr.z.atomic(id, verb, tr.a.at(start, start+8), 1, 0)
	case core.VerbRead:
		copy(tr.wantA[start:end], tr.wantZ[start:])
	default:
		copy(tr.wantZ[start:end], tr.wantA[start:])
	}
	return tr.z.work(id, verb, start, tr.a.at(start, end))
}

func TestTrafficSurvivesLossAndRepeats(t *testing.T) {
	for _, kind := range onAll {
		hashes := map[uint64]bool{}
		const seeds = 20
		for seed := range uint64(seeds) {
			script := func(m *model) {
				tr := newTraffic(m, seed)
				m.world.SetFaults(sim.Rates{sim.Loss: 0.05, sim.Fragment: 0.3})
				for range rounds {
					tr.round()
				}
				same(m.bench, "packets were lost", m.world.Stats().Faults[sim.Loss] > 0, true)
			}
			hash := mustRun(t, kind, sim.Config{Seed: seed}, script)
			hashes[hash] = true
			if seed < 3 && hash != mustRun(t, kind, sim.Config{Seed: seed}, script) {
				t.Errorf("%s, seed %d: two runs differ", kindNames[kind], seed)
			}
		}
		if len(hashes) != seeds {
			t.Errorf("%s: %d seeds gave %d runs", kindNames[kind], seeds, len(hashes))
		}
	}
}

func TestConnectSurvivesLoss(t *testing.T) {
	for _, kind := range onAll {
		for seed := range uint64(20) {
			mustRun(t, kind, sim.Config{Seed: seed}, func(m *model) {
				client, server := m.agents()
				heal := m.cut(int(seed % 2))
				client.dial(server.listen())
				m.world.Go("heal", func() { m.sleep(time.Duration(seed) * quiet); heal() })
				server.hears(core.CMRequest)
				server.accept("")
				client.answered()
				client.confirm(server)
				same(m.bench, "a repeated request", server.readable(server.events.FD(), quiet), false)
			})
		}
	}
}
