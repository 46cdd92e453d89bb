package nic_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// These tests have no counterpart on the kernel's drivers.

func onEach(t *testing.T, kinds []sim.NICKind, script func(*model)) {
	t.Helper()
	for _, kind := range kinds {
		mustRun(t, kind, sim.Config{}, script)
	}
}

// doomed runs a script's set-up, and forgets to undo it on a host that will die.
func (m *model) doomed(i int) *side {
	dying := *m.bench
	dying.undo = nil
	return dying.side(i)
}

func TestPausedHostStillServes(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.joined()
		z.fill()
		defer m.ends[1].Pause()()
		a.post(z.work(1, core.VerbRead, 0, a.at(0, 8)))
		a.did(1, core.DidRead)
		same(m.bench, "what was read", a.word(0), z.word(0))
	})
}

func TestCrashDisconnects(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.side(0), m.doomed(1)
		client, _ := establish(a, z)
		a.fill()
		write := z.work(1, core.VerbWrite, 0, a.at(0, 8))
		m.ends[1].Crash()
		a.post(write)
		client.hears(core.CMDisconnected)
		same(m.bench, "what a dead program's memory got", z.word(0), 0)
	})
}

func TestPowerLossIsSilent(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.side(0), m.doomed(1)
		client, _ := establish(a, z)
		read := z.work(1, core.VerbRead, 0, a.at(0, 8))
		restart := m.ends[1].PowerOff()
		same(m.bench, "an event", a.readable(client.events.FD(), time.Second), false)
		restart()
		a.post(read)
		if m.kind == sim.IWARP {
			a.ends(1, core.WorkFlushed)
		} else {
			m.sleep(patience) // rdma_cm's timeout is long
			a.ends(1, core.WorkRetriesExceeded)
		}
	})
}

func TestPartitionStopsRDMA(t *testing.T) {
	onEach(t, onIB, func(m *model) {
		m.world.Partition(m.ends[0], m.ends[1])
		a, z := m.joined() // a dead cable does not keep a QP from being ready
		a.post(z.work(1, core.VerbWrite, 0, nil))
		a.ends(1, core.WorkRetriesExceeded)
	})
}

func TestBlockedRDMALeavesTCP(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		client, server := m.agents()
		m.cut(0)
		client.dial(server.listen())

		from, to, addr := client.host.Sys, server.host.Sys, netip.AddrPortFrom(server.addr, 80)
		listener, _ := to.Socket(core.IPv4, core.TCP)
		defer to.Close(listener)
		m.ok("bind", to.Bind(listener, addr))
		m.ok("listen", to.Listen(listener, 1))
		fd, _ := from.Socket(core.IPv4, core.TCP)
		defer from.Close(fd)
		m.fails("connect", from.Connect(fd, addr), core.EINPROGRESS)
		same(m.bench, "a TCP connection came", server.readable(listener, patience), true)

		m.sleep(time.Minute)
		m.fails("status", client.hears(core.CMUnreachable).Errno, core.ETIMEDOUT)
	})
}

func TestNarrowPathPassesOnlySmallPackets(t *testing.T) {
	onEach(t, onIB, func(m *model) {
		a, z := m.joined()
		m.world.NarrowRDMA(m.ends[1], m.ends[0], 1024)
		a.post(z.work(1, core.VerbWrite, 0, a.at(0, 4096)), z.work(2, core.VerbRead, 0, a.at(0, 1024)), z.work(3, core.VerbRead, 0, a.at(0, 1025)))
		a.did(1, core.DidWrite)
		a.did(2, core.DidRead)
		a.ends(3, core.WorkRetriesExceeded)
	})
}

func TestRemoval(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.side(0), m.doomed(1)
		_, server := establish(a, z)
		restore := m.ends[1].RemoveNIC()
		z.told(core.NICFatal)
		removed := 0
		for event, errno := server.events.NextEvent(); errno == 0; event, errno = server.events.NextEvent() {
			if event.Kind == core.CMDeviceRemoved {
				removed++
			}
		}
		same(m.bench, "IDs told, of the listener and the connection", removed, 2)
		same(m.bench, "the channel stays ready", z.readable(z.channel.FD(), 0), true)
		errno := z.channel.NextEvent()
		m.fails("next event", errno, core.EIO)
		_, errno = z.qp.PostSend([]core.SendWork{send(1, nil)})
		m.fails("post", errno, core.EIO)
		m.fails("close", z.qp.Close(), core.EIO)
		_, errno = z.device.Open("sim0")
		m.fails("open", errno, core.ENODEV)

		restore()
		m.fails("an old CQ", z.cq.Arm(), core.EIO)
		fresh := m.doomed(1)
		join(a, fresh)
		a.post(fresh.work(2, core.VerbRead, 0, a.at(0, 8)))
		a.did(2, core.DidRead)
		m.ends[1].Crash()
	})
}

func TestUnsignalledSendsHoldTheirSlots(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.joined()
		silent := z.work(0, core.VerbWrite, 0, nil)
		silent.Flags = 0
		for range depth - 1 {
			a.post(silent)
		}
		a.post(z.work(1, core.VerbWrite, 0, nil))
		m.sleep(quiet)
		_, errno := a.qp.PostSend([]core.SendWork{silent})
		m.fails("a post before the poll", errno, core.ENOMEM)
		a.did(1, core.DidWrite)
		for range depth {
			a.post(silent)
		}
	})
}

func TestWriteLandsInNoOrder(t *testing.T) {
	mustRun(t, sim.RoCE, sim.Config{Faults: sim.Rates{sim.Fragment: 1}}, func(m *model) {
		a, z := m.joined()
		a.fill()
		a.post(z.work(1, core.VerbWrite, 0, a.at(0, 100)))
		for z.area[99] == 0 {
			m.sleep(time.Microsecond)
		}
		same(m.bench, "the first byte, once the last is there", z.area[0], 0)
		a.did(1, core.DidWrite)
		same(m.bench, "the first byte in the end", z.area[0], a.area[0])
	})
}

func TestFailedWriteIsPartlyApplied(t *testing.T) {
	onEach(t, onIB, func(m *model) {
		a, z := m.joined()
		a.fill()
		a.post(z.work(1, core.VerbWrite, areaBytes-5000, a.at(0, 8192)))
		a.ends(1, core.WorkRemoteAccess)
		same(m.bench, "its start", z.word(areaBytes-5000), a.word(0))
	})
}

func TestStaleKeyComesBack(t *testing.T) {
	mustRun(t, sim.RoCE, sim.Config{}, func(m *model) {
		s, seen := m.side(0), map[uint32]bool{}
		for range 257 {
			mr, deregister := s.register(s.area, everything)
			seen[mr.RemoteKey()] = true
			deregister()
		}
		same(m.bench, "distinct keys", len(seen), 256)
	})
}

func TestCompletionWakesSleeper(t *testing.T) {
	onEach(t, onAll, func(m *model) {
		a, z := m.joined()
		z.receive(1, z.at(0, 8))
		m.ok("arm", z.cq.Arm())
		m.ok("watch", z.poller.Add(z.channel.FD(), core.Readable, 1))
		z.poller.Arm(true)
		awake := false
		sleeper := m.ends[1].Go("sleeper", func() { z.poller.Sleep(); awake = true })
		m.sleep(quiet)
		same(m.bench, "awake too soon", awake, false)
		a.post(send(2, nil))
		same(m.bench, "the wait's error", sleeper.Wait(context.Background()), nil)
	})
}

func TestFailCall(t *testing.T) {
	mustRun(t, sim.RoCE, sim.Config{}, func(m *model) {
		s := m.side(0)
		m.ends[0].FailCall("ibv_reg_mr", 2, syscall.EFAULT)
		s.register(s.area, 0)
		_, errno := s.domain.Register(s.area, 0)
		m.fails("the second call", errno, core.EFAULT)
	})
}

func TestHostWithoutNICSaysSo(t *testing.T) {
	if _, err := sim.New(sim.Config{}).AddHost("plain", sim.HostConfig{}).Seams().Device(); err == nil || err.Code != core.Unsupported {
		t.Errorf("got %v", err)
	}
}

func TestLeakIsReported(t *testing.T) {
	_, err := onModel(t, sim.RoCE, sim.Config{}, func(m *model) { m.doomed(0) })
	if !errors.Is(err, sim.ErrLeak) || !strings.Contains(err.Error(), "an open NIC") {
		t.Errorf("got %v", err)
	}
}

func TestMisuseIsReported(t *testing.T) {
	post := func(s *side, work core.SendWork) { s.qp.PostSend([]core.SendWork{work}) }
	for says, misuse := range map[string]func(a, z *side){
		"closing an open NIC while":  func(a, _ *side) { a.nic.Close() },
		"closing a CQ while":         func(a, _ *side) { a.cq.Close() },
		"on an MR that is closed":    func(a, _ *side) { a.mr.Close(); a.mr.Close() },
		"on a QP that is closed":     func(a, _ *side) { a.qp.Close(); post(a, send(1, nil)) },
		"not an open socket":         func(a, _ *side) { a.host.Sys.Close(a.channel.FD()) },
		"before QPReadyToSend":       func(a, _ *side) { a.newQP(core.RC); post(a, send(1, nil)) },
		"an empty segment":           func(a, _ *side) { post(a, send(1, a.at(0, 0))) },
		"4 segments":                 func(a, _ *side) { post(a, send(1, a.at(0, 1, 1, 2, 2, 3, 3, 4))) },
		"with 33 requests":           func(a, _ *side) { a.qp.PostRecv(make([]core.RecvWork, core.MaxWork+1)) },
		"is another open NIC's":      func(a, z *side) { a.nic.NewCQ(1, z.channel, 0) },
		"closing an rdma_cm channel": func(a, _ *side) { g := a.agent(); g.newID(); g.events.Close() },
		"inline with 33 bytes": func(a, _ *side) {
			post(a, core.SendWork{Verb: core.VerbSend, Flags: core.SendInline, Segments: a.at(0, 33)})
		},
		"closing an address handle": func(a, z *side) {
			work := datagrams(a, z)
			a.qp.PostSend([]core.SendWork{work})
			work.AH.Close()
		},
	} {
		_, err := onModel(t, sim.RoCE, sim.Config{}, func(m *model) {
			a, z := m.doomed(0), m.doomed(1)
			join(a, z)
			misuse(a, z)
		})
		if !errors.Is(err, sim.ErrMisuse) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want a misuse that says %q", err, says)
		}
	}
}
