package nic_test

import (
	"context"
	"testing"
	"time"

	"github.com/fabric/fabric/sim"
)

var kindNames = map[sim.NICKind]string{sim.RoCE: "RoCE", sim.InfiniBand: "InfiniBand", sim.IWARP: "iWARP"}

// A model is a bench in a World.
type model struct {
	*bench
	world *sim.World
	ends  [2]*sim.Host
}

// onModel runs a script, and returns the hash of the run and how it ended.
func onModel(t *testing.T, kind sim.NICKind, cfg sim.Config, script func(*model)) (uint64, error) {
	w := sim.New(cfg)
	m := &model{bench: &bench{T: t, kind: kind}, world: w}
	for i, name := range []string{"a", "z"} {
		m.ends[i] = w.AddHost(name, sim.HostConfig{NIC: sim.NICConfig{Kind: kind}})
		m.hosts[i], m.nics[i], m.addrs[i] = m.ends[i].Seams(), "sim0", m.ends[i].IPv4()
	}
	m.cut = func(from int) func() { return w.BlockRDMA(m.ends[from], m.ends[1-from]) }
	m.unplug = m.ends[1].UnplugNIC
	m.limitMemory = func(bytes int) func() {
		m.ends[0].SetMemlock(bytes)
		return func() { m.ends[0].SetMemlock(0) }
	}
	err := w.Run(func(ctx context.Context) {
		m.sleep = func(d time.Duration) {
			if err := w.Sleep(ctx, d); err != nil {
				t.Fatal(err)
			}
		}
		script(m)
		m.finish()
	})
	return w.Stats().Hash, err
}

func mustRun(t *testing.T, kind sim.NICKind, cfg sim.Config, script func(*model)) uint64 {
	t.Helper()
	hash, err := onModel(t, kind, cfg, script)
	if err != nil || t.Failed() {
		t.Fatalf("%s, seed %d: %v", kindNames[kind], cfg.Seed, err)
	}
	return hash
}

func TestParityModel(t *testing.T) {
	for _, kind := range onAll {
		eachScript(kind, func(name string, run func(*bench)) {
			t.Run(kindNames[kind]+"/"+name, func(t *testing.T) {
				for seed := range uint64(4) {
					mustRun(t, kind, sim.Config{Seed: seed}, func(m *model) { run(m.bench) })
				}
			})
		})
	}
}
