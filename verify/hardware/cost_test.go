//go:build linux && cgo

package hardware

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/standin"
)

func hasWindows(p standin.Profile) bool { return p == standin.MLX5 || p == standin.IRDMA }

// A caller that loses its processor for a millisecond lets the loop sleep, which costs an event. So the
// test looks for one run of messages that has none, in which each connection has been idle for long.
func TestBusyPollingTakesNoInterrupts(t *testing.T) {
	onProfiles(t, func(t *testing.T, _ standin.Profile) {
		const connections, tries = 150, 200
		r := open(t, oneLoop).rally(connections)
		for range tries {
			before := standin.Count(t).Events
			for range 4 * connections {
				r.message()
			}
			if standin.Count(t).Events == before {
				return
			}
		}
		t.Errorf("%d completion events for %d messages", standin.Count(t).Events, r.sent)
	})
}

func TestALoopHasOneCompletionQueue(t *testing.T) {
	const loops, connections = 3, 90
	onProfiles(t, func(t *testing.T, profile standin.Profile) {
		w := open(t, fabric.Config{Loops: loops})
		for i := range connections {
			near, far := w.connect()
			w.pass(near, far, pattern(i, 20_000), make([]byte, 20_000))
		}
		want := int64(2 * loops)
		if profile == standin.ERDMA { // its queues cannot grow, so each further one is twice as deep
			want *= 3
		}
		if c := standin.Count(t); c.CompletionQueues > want || c.Vectors != 1<<loops-1 {
			t.Errorf("%d completion queues, on the vectors %b", c.CompletionQueues, c.Vectors)
		}
		w.client.Abort()
		w.server.Abort()
		if c := standin.Count(t); c.CompletionQueues != 0 || c.Locked != 0 {
			t.Errorf("left behind: %+v", c)
		}
	})
}

func TestAnIdleConnectionCostsLittle(t *testing.T) {
	if !standin.Inside(t, standin.Config{}) {
		return
	}
	const connections, ends = 1000, 2000
	w := open(t, oneLoop)
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	first, _ := w.connect()
	before, conns := descriptors(), []*fabric.Conn{first}
	for len(conns) < connections {
		near, far := w.connect()
		w.pass(near, far, pattern(1, 64), make([]byte, 64))
		conns = append(conns, near)
	}
	locked, opened := standin.Count(t).Locked/ends, descriptors()-before
	t.Logf("an end locks %d bytes", locked)
	if locked > 16<<10 || opened > ends-2 {
		t.Errorf("an end locks %d bytes, and %d more have taken %d descriptors", locked, ends-2, opened)
	}
}

func TestARegionIsRegisteredOnce(t *testing.T) {
	const size, readers, readSize = 16 << 20, 16, 128 << 10
	for _, profile := range []standin.Profile{standin.MLX5, standin.IRDMA} {
		for _, kind := range []string{"heap", "file"} {
			t.Run(string(profile)+"/"+kind, func(t *testing.T) {
				if !standin.Inside(t, standin.Config{Profile: profile}) {
					return
				}
				w, buf, memory := open(t, fabric.Config{Loops: 4}), make([]byte, readSize), pattern(1, size)
				if kind == "file" {
					name := filepath.Join(t.TempDir(), "data")
					check(os.WriteFile(name, memory, 0o600))
					file := must(os.Open(name))
					defer file.Close()
					memory = must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ, syscall.MAP_SHARED))
				}
				must(w.client.Register(buf, fabric.RegionOptions{}))
				region := must(w.server.Register(memory, fabric.RegionOptions{Access: fabric.RemoteRead}))
				for i := range readers {
					near, far := w.connect()
					key, part := region.Key(), memory
					if i%2 == 0 {
						part = memory[i<<10:]
						key = must(region.Grant(far, part, fabric.RemoteRead))
					}
					check(near.Read(w.ctx, key, 0, buf))
					if !slices.Equal(buf, part[:len(buf)]) {
						t.Fatalf("reader %d has got other bytes", i)
					}
				}
				locked := standin.Count(t).Locked
				check(region.Close())
				freed, direct := locked-standin.Count(t).Locked, w.client.Stats().DirectBytes
				if kind == "file" { // it can have no windows, so its own NIC writes to the readers
					direct = w.server.Stats().DirectBytes
				}
				if freed < size || freed > size+size/100 || direct != readers*readSize {
					t.Errorf("a region of %d bytes has locked %d, and the NIC has read %d", size, freed, direct)
				}
			})
		}
	}
}

func TestLongMessagesFromARegionRegisterNothing(t *testing.T) {
	onProfiles(t, func(t *testing.T, profile standin.Profile) {
		const size, messages = 256 << 10, 300 // so a window's key comes round again
		w, from, to := open(t, oneLoop), make([]byte, size), make([]byte, size)
		key := must(w.client.Register(from, fabric.RegionOptions{Access: fabric.RemoteRead})).Key()
		must(w.server.Register(to, fabric.RegionOptions{}))
		near, far := w.connect()
		// A read waits until both regions are registered. A first message would be copied meanwhile, and could
		// make a pool grow at any time afterwards.
		check(far.Read(w.ctx, key, 0, to))
		for range 20 {
			w.pass(near, far, from, to)
		}
		before, direct := standin.Count(t).Registrations, w.server.Stats().DirectBytes
		for i := range messages {
			from[i]++
			w.pass(near, far, from, to)
		}
		const growths = 4 + 2 // where messages are copied: of the pool of receives, and of each end's own buffers
		registered, pulled := standin.Count(t).Registrations-before, w.server.Stats().DirectBytes-direct
		if registered > growths || hasWindows(profile) && (registered > 0 || pulled != messages*size) {
			t.Errorf("%d registrations, and %d bytes pulled", registered, pulled)
		}
	})
}

func TestOperationsAllocateNothing(t *testing.T) {
	if cmdtest.Race() {
		t.Skip("the race detector makes pools drop items")
	}
	onProfiles(t, func(t *testing.T, _ standin.Profile) {
		const long, registered, warmUps, runs = 256 << 10, 1<<20 + 1, 300, 50 // a connection remembers 256 one-use grants
		const counted = cmdtest.MostSeries * (runs + 1)
		w := open(t, fabric.Config{Loops: 1, PeerTimeout: 1000 * time.Hour})
		near, far := w.connect()
		plain, out, in := make([]byte, long), make([]byte, long), make([]byte, registered)
		must(w.client.Register(out, fabric.RegionOptions{}))
		region := must(w.server.Register(in, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic}))
		key, oneUse := region.Key(), fabric.Key{}
		ours, theirs := must(w.client.NewQueue(fabric.QueueOptions{})), must(w.server.NewQueue(fabric.QueueOptions{}))
		done := make([]fabric.Completion, 1)
		for name, op := range map[string]fabric.Op{
			"a short message":                 {Kind: fabric.Send, Buf: plain[:64]},
			"an eager message":                {Kind: fabric.Send, Buf: plain[:20_000]},
			"a long message":                  {Kind: fabric.Send, Buf: plain},
			"a long message from a region":    {Kind: fabric.Send, Buf: out},
			"a message that is registered":    {Kind: fabric.Send, Buf: make([]byte, registered)},
			"a write through a one-use grant": {Kind: fabric.Write, Key: oneUse, Buf: out},
			"a read through a one-use grant":  {Kind: fabric.Read, Key: oneUse, Buf: out},
			"a write":                         {Kind: fabric.Write, Key: key, Buf: plain},
			"a write from a region":           {Kind: fabric.Write, Key: key, Buf: out},
			"a read":                          {Kind: fabric.Read, Key: key, Buf: plain},
			"a read into a region":            {Kind: fabric.Read, Key: key, Buf: out},
			"a fetch-add":                     {Kind: fabric.FetchAdd, Key: key},
		} {
			op.Conn = near
			var grants []fabric.Key
			for op.Kind != fabric.Send && op.Key == oneUse && len(grants) < warmUps+counted {
				grants = append(grants, must(region.Grant(far, in, fabric.RemoteRead|fabric.RemoteWrite|fabric.Once)))
			}
			round := func() {
				if len(grants) > 0 {
					op.Key, grants = grants[0], grants[1:]
				}
				if op.Kind == fabric.Send {
					must(theirs.Post(fabric.Op{Kind: fabric.Recv, Conn: far, Buf: in}))
				}
				must(ours.Post(op))
				must(ours.Wait(w.ctx, done, 1))
				check(done[0].Err)
				if op.Kind == fabric.Send {
					must(theirs.Wait(w.ctx, done, 1))
				}
			}
			for i := 0; i < 30 || len(grants) > counted; i++ { // pools reach their size
				round()
			}
			if allocs := cmdtest.SteadyAllocs(runs, round); allocs > 0 {
				t.Errorf("%s allocates %v times", name, allocs)
			}
		}
	})
}
