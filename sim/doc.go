// Package sim runs package fabric, unchanged, on simulated hosts: in virtual time,
// under faults, and in an order that depends only on a seed.
//
//	w := sim.New(sim.Config{Seed: 1})
//	server := w.AddHost("server", sim.HostConfig{})
//	err := w.Run(func(ctx context.Context) {
//		f, err := fabric.Open(fabric.Config{Host: server})
//		...
//	})
//
// The driving rule: one task runs at a time, and it may block only in package
// fabric or in this one. Start tasks with [Host.Go], [World.Go] or Fabric.Go, make
// contexts with [World.WithTimeout] and [World.WithCancel], and wait with
// [World.Sleep], [Task.Wait] or a [Cond]. Tasks share memory without locks. A go
// statement, a channel or a real timer escapes the simulator.
//
// Separate worlds share nothing, and can run in parallel.
package sim
