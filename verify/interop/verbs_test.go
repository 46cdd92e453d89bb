package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/vmtest"
)

const (
	// The verbs provider's limit on private data, and what is left of it in our dial.
	verbsData, verbsDialData = 55, 51

	verbsMessage = 1 << 20 // the default of RDMAConfig.MaxPlainMessage
	immediate    = 0x01020304

	// emulatedTimeout outlasts the stalls of an emulated machine.
	emulatedTimeout = time.Minute
)

func TestVerbs(t *testing.T) {
	// Build the programs and check the releases before the virtual machine boots, since that
	// would take minutes inside it.
	cmdtest.Fabric(t)
	_, err := buildPeer()
	need(t, err)
	if !cmdtest.InVM() {
		for _, r := range []Release{Old, New} {
			_, err := pingpongs[r]()
			need(t, err)
		}
	}
	for _, driver := range []vmtest.Driver{vmtest.RXE, vmtest.SIW} {
		vmtest.Run(t, driver, func(t *testing.T, ends [2]vmtest.End) {
			for _, r := range []Release{Old, New} {
				t.Run(r.Version, func(t *testing.T) { overVerbs(t, r, driver, ends[0]) })
			}
		})
	}
}

func overVerbs(t *testing.T, r Release, driver vmtest.Driver, end vmtest.End) {
	flags, rows := strings.Fields("-p verbs -e msg -c -I 2 -d "+end.NIC), 6
	if r == New { // every size takes too long under emulation to run for both
		flags, rows = append(flags, "-S", "all", "-I", "1"), 46
	}
	c := r.Command("fi_pingpong").With(flags...)
	ours := cmdtest.Fabric(t, "pingpong", "--peer-timeout", emulatedTimeout.String()).With(flags...)
	t.Run("pingpong client", func(t *testing.T) { playAndCompare(t, c, ours, rows) })
	t.Run("pingpong server", func(t *testing.T) { playAndCompare(t, ours, c, rows) })
	t.Run("peer", func(t *testing.T) {
		f, err := fabric.Open(fabric.Config{PeerTimeout: emulatedTimeout})
		must(t, err)
		defer f.Close()
		host := end.Addr.String()
		p := pairOf(t, f, startPeer(t, r, "verbs", "msg", byAddress, "PEER_HOST="+host), "rdma://"+host)
		p.answersOurDial(p.c.port("listen"), verbsDialData)
		p.weAnswer(verbsData)
		if info := p.conn.Info(); info.Transport != "verbs" || info.Device != end.NIC {
			t.Fatalf("want verbs on %s: %+v", end.NIC, info)
		}
		key := p.rawKeyWorks()
		p.pipelines(key)
		grant, region := p.grantWorks()
		if driver != vmtest.SIW { // iWARP has no immediates
			p.immediatesWork(key)
			p.cNotifies(grant)
		}
		must(t, region.Revoke(p.ctx, grant))
		must(t, p.conn.Shutdown(p.ctx))
		p.c.event("shutdown")
		p.serveEchoes()
	})
}

func (p *pair) serveEchoes() {
	_, addr := cmdtest.ServeOn(p.T, cmdtest.Fabric(p.T), p.host+":0", "--peer-timeout", emulatedTimeout.String())
	p.c.connect(parseAddr(p.T, strings.TrimPrefix(addr, "rdma://")), []byte("hello"))
	wantBytes(p.T, "the private data", p.c.event("connected"), []byte("hello"))
	msg := random(100_000)
	echo := p.c.recv(len(msg), 0, 0)
	p.c.send(msg, 0, 0, 0)
	got := []string{p.c.completion(), p.c.completion()}
	slices.Sort(got)
	if !slices.Equal(got, []string{fmt.Sprint("recv len=", len(msg)), "send"}) {
		p.Fatalf("C's completions are %q; want the send and its echo", got)
	}
	wantBytes(p.T, "the echo", p.c.get(echo), msg)
}

func (p *pair) rawKeyWorks() fabric.Key {
	want := random(verbsMessage + someOffset)
	region := p.c.put(want)
	key := fabric.RawKey(p.c.register(region, mayRead|mayWrite, 0))
	for _, n := range []int{1, 4097, verbsMessage} {
		data := random(n)
		copy(want[someOffset:], data)
		must(p.T, p.conn.Write(p.ctx, key, someOffset, data))
		wantBytes(p.T, "the region after a write", p.c.get(region), want)

		got := make([]byte, n)
		must(p.T, p.conn.Read(p.ctx, key, 1, got))
		wantBytes(p.T, "a read", got, want[1:][:n])
	}
	return key
}

// pipelines posts many writes and then many reads at once, from a region.
func (p *pair) pipelines(key fabric.Key) {
	const n, size = 100, 2000
	memory, _ := p.expose(2*n*size, fabric.RegionOptions{})
	for half, kind := range []fabric.Kind{fabric.Write, fabric.Read} {
		ops := make([]fabric.Op, n)
		for i := range ops {
			ops[i] = fabric.Op{Kind: kind, Conn: p.conn, Key: key, Offset: uint64(i * size), Buf: memory[(half*n+i)*size:][:size]}
		}
		_, err := p.events.Post(ops...)
		must(p.T, err)
		for range ops {
			must(p.T, p.event(kind).Err)
		}
	}
	wantBytes(p.T, "what was written and read back", memory[n*size:], memory[:n*size])
}

// grantWorks has C write and read our memory.
func (p *pair) grantWorks() (fabric.Key, *fabric.Region) {
	const size = 100_000
	memory, region := p.expose(size+2*someOffset, fabric.RegionOptions{})
	want := slices.Clone(memory)
	grant, err := region.Grant(p.conn, memory[someOffset:], readWrite)
	must(p.T, err)
	for _, n := range []int{1, size} {
		data, buf := random(n), p.c.room(n)
		copy(want[2*someOffset:], data)
		p.c.rma("write", p.c.put(data), 0, 0, partOf(grant, someOffset, n))
		p.c.completes("write")
		p.c.rma("read", buf, 0, 0, partOf(grant, 1, n)) // it cannot overtake the write
		p.c.completes("read")
		wantBytes(p.T, "the region after a write", memory, want)
		wantBytes(p.T, "a read", p.c.get(buf), want[someOffset+1:][:n])
	}
	return grant, region
}

func (p *pair) cNotifies(grant fabric.Key) {
	const size = 100
	p.c.rma("write", p.c.put(random(size)), withData, immediate, partOf(grant, 0, size))
	p.c.completes("write")
	if got := p.event(fabric.Notified); got.Data != immediate || got.N != size {
		p.Fatalf("got %+v; want the data %#x and %d bytes", got, immediate, size)
	}
}

func (p *pair) immediatesWork(key fabric.Key) {
	p.c.recv(1, 0, 0)
	_, err := p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: immediate, Buf: random(1)})
	must(p.T, err)
	p.c.completes(fmt.Sprintf("recv len=1 data=%#x", immediate))

	p.c.send(random(1), withData, immediate, 0)
	p.c.completes("send")
	got, err := p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 1)})
	if err != nil || got.Flags&fabric.WithData == 0 || got.Data != immediate {
		p.Fatalf("got %+v; want the data %#x", got, immediate)
	}

	p.c.recv(1, 0, 0) // a write with data consumes one
	must(p.T, p.conn.WriteNotify(p.ctx, key, 0, random(100), immediate))
	if got := p.c.completion(); !strings.HasPrefix(got, "notified") || !strings.HasSuffix(got, fmt.Sprintf("data=%#x", immediate)) {
		p.Fatalf("C's completion is %q; want a notification with %#x", got, immediate)
	}
}
