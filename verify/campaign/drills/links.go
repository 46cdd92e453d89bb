package drills

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/workload"
)

// socketCalls requires what docs/architecture.md says of the calls that move bytes: a batch shares one, long payloads are
// not copied, turns are short, and chunks are long only while the link is fast.
func (d *drill) socketCalls() {
	const eager = 80 << 10
	noResume := d.dice.OneIn(2)
	k := d.conduitBench(fabric.Config{EagerLimit: eager, NoResume: noResume}).reconnect()
	text, memory := workload.Noise(d.Jitter, eager+1), make([]byte, eager)
	k.markBuffers()
	key := must(k.b.Register(memory, fabric.RegionOptions{Access: readWrite})).Key()
	k.sharesWrites()
	k.mostReads()

	// Only what comes along with a header is copied, once the link has seen that frames are long.
	k.out.watched, k.in.watched = text, memory
	const sentInPlace, readInPlace, staged, withHeader = 1<<10 + 1, 16 << 10, 64 << 10, 512
	write := func(size int) fabric.Op { return fabric.Op{Kind: fabric.Write, Key: key, Buf: text[:size]} }
	afterLongFrames := func() {
		k.passTick()
		k.backlog(write(eager), write(eager))
		k.completed(2)
		k.forgetCalls()
	}
	afterLongFrames()
	for _, size := range []int{readInPlace, withHeader / 2, readInPlace, readInPlace - 1, sentInPlace, sentInPlace - 1} {
		k.forgetCalls()
		k.post(write(size))
		k.completed(1)
		wrote, _ := sumCalls(k.out.writes)
		read, _ := sumCalls(k.in.reads)
		require((wrote.placed == size) == (size >= sentInPlace) && (read.placed > size-withHeader) == (size >= readInPlace) || size < withHeader,
			"of %d bytes, %d were written and %d read in place", size, wrote.placed, read.placed)
	}
	for _, send := range []fabric.Op{{Buf: text[:staged+1]}, {Buf: text[:staged]}, {Buf: text[:readInPlace], Flags: fabric.WithData}} {
		afterLongFrames()
		send.Kind = fabric.Send
		k.post(send)
		wrote, _ := sumCalls(k.out.writes)
		read, _ := sumCalls(k.in.reads)
		require((wrote.placed > 0) == noResume && (read.placed > 0) == (len(send.Buf) > staged),
			"of a message of %d bytes, %d were written and %d read in place", len(send.Buf), wrote.placed, read.placed)
		require(bytes.Equal(memory[:must(k.far.Recv(d.within(moment), memory))], send.Buf), "a message has arrived damaged")
		k.completed(1)
	}

	// A list may have more buffers than one call takes.
	k.passTick()
	const piece = 600
	k.out.watched = make([]byte, 70*piece)
	for _, pieces := range []int{63, 64, 65, 70} {
		into := k.out.watched[:pieces*piece]
		clear(into)
		k.forgetCalls()
		k.post(fabric.Op{Kind: fabric.Read, Key: key, Bufs: slices.Collect(slices.Chunk(into, piece))})
		k.completed(1)
		read, _ := sumCalls(k.out.reads)
		require(bytes.HasPrefix(memory, into) && (pieces == 63 || read.placed > len(into)-withHeader), "a read into %d buffers has placed %d bytes", pieces, read.placed)
	}

	// A read into place can fault, and the link goes on.
	afterLongFrames()
	k.post(fabric.Op{Kind: fabric.Send, Buf: text})
	fails(errOf(k.far.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Buf: memory[:piece], Bufs: [][]byte{workload.Inaccessible(eager)}})), fabric.ErrFault)
	k.next(k.q)

	afterLongFrames()
	k.backlog(slices.Repeat([]fabric.Op{write(readInPlace)}, 10)...)
	k.completed(10)
	require(k.mostReads() == 8, "a turn has had %d reads", k.mostReads())
	k.rests()
	k.chunks()
	k.letsGo()
}

// mostReads returns the most of the listener's in one turn. It requires that a turn ends with a read that is not filled.
func (k *linkBench) mostReads() (most int) {
	n := 0
	for i, read := range k.in.reads {
		if i == 0 || k.in.reads[i-1].turn != read.turn {
			n = 0
		} else if last := k.in.reads[i-1]; last.moved > 0 {
			require(last.moved == last.asked, "a read has followed one that found only %d bytes", last.moved)
		}
		n++
		most = max(most, n)
	}
	return most
}

// sharesWrites requires that many short messages take one write and few reads, and that Stats counts those writes.
func (k *linkBench) sharesWrites() {
	const messages, size = 60, 200
	before := k.a.Stats().Flushes
	k.backlog(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Buf: make([]byte, size)}}, messages)...)
	k.completed(messages)
	_, longest := sumCalls(k.out.writes)
	reads := slices.DeleteFunc(slices.Clone(k.in.reads), func(c socketCall) bool { return c.moved == 0 })
	require(longest > messages*size && len(reads) <= 3 && k.out.writes[0].buffers <= 8, "a batch has taken the writes %v, and the reads %v", k.out.writes, reads)
	require(k.a.Stats().Flushes-before == uint64(len(k.out.writes)), "%d writes count as %d", len(k.out.writes), k.a.Stats().Flushes-before)
	k.receiveAll(messages)
}

// chunks writes into the void, at 0.25 GB/s and then with no limit. A batch has one chunk, which is long only at over 1 GB/s.
func (k *linkBench) chunks() {
	const chunk, fastChunk, step, header = 256 << 10, 1 << 20, 1 << 20, 200
	k.out.losing, k.out.room = true, 0
	k.post(fabric.Op{Kind: fabric.Write, Key: fabric.RawKey(0, 1), Bufs: slices.Repeat([][]byte{workload.Noise(0, chunk)}, 40*step/chunk)})
	moves := func(size int, rooms ...int) {
		k.forgetCalls()
		for _, room := range rooms {
			k.out.setRoom(room)
			k.settle()
		}
		longest := slices.MaxFunc(k.out.writes[1:], func(a, b socketCall) int { return a.moved - b.moved }).moved
		require(longest >= size && longest < size+header, "the longest batch has %d bytes, and should have a chunk of %d", longest, size)
	}
	moves(chunk, slices.Repeat([]int{step}, 10)...)
	moves(fastChunk, 12*step)
	k.settle()
	moves(chunk, 3*step)
}

// fullSocket stops a socket at chosen bytes of a batch. Operations end just as far as their frames have gone, a cancel frees
// the buffer at once, and no byte that was withdrawn or has faulted reaches the peer's program.
func (d *drill) fullSocket() {
	const chunk = 32 << 10
	for _, noResume := range []bool{false, true} {
		k := d.conduitBench(fabric.Config{NoResume: noResume, EagerLimit: chunk / 2}).reconnect()
		k.partOfBatch()
		k.cancels(noResume)
		k.fragile(chunk, noResume)
		if noResume {
			k.failedWrites(fabric.ErrReset)
			k.reconnect()
		}
		k.out.room = 100
		k.post(fabric.Op{Kind: fabric.Write, Key: fabric.RawKey(0, 1), Buf: make([]byte, 2<<10)})
		k.letsGo()
	}
	d.towardsLibfabric()
}

// partOfBatch lets a batch go a frame at a time, and each frame's last byte by itself.
func (k *linkBench) partOfBatch() {
	const header, size = 16, 8
	send := fabric.Op{Kind: fabric.Send, Buf: make([]byte, size)}
	withData, before := send, k.a.Stats().Flushes
	withData.Flags, k.out.room = fabric.WithData, 0
	k.post(send, withData, send)
	for _, frame := range []int{header + size, header + 8 + size, header + size} {
		for done, room := range []int{frame - 1, 1} {
			k.out.setRoom(room)
			k.settle()
			k.completed(done)
			lawful(workload.ViewLink(k.near), "")
		}
		must(k.far.Recv(k.within(moment), send.Buf))
	}
	require(k.a.Stats().Flushes-before == uint64(len(k.out.writes)), "%d writes count as %d", len(k.out.writes), k.a.Stats().Flushes-before)
	k.out.setRoom(math.MaxInt)
}

// cancels withdraws a write of two buffers. One that has begun is finished from a copy. If the session can be resumed, any other is void.
func (k *linkBench) cancels(noResume bool) {
	const header, half, whole = 56, 1500, 56 + 3000
	text, memory := workload.Noise(k.Jitter, 2*half), make([]byte, 2*half)
	key := must(k.b.Register(memory, fabric.RegionOptions{Access: readWrite})).Key()
	for _, room := range []int{0, 1, header, header + 700, header + half, whole - 1, whole} {
		if noResume && room == whole {
			break
		}
		k.passTick()
		lent, link := bytes.Clone(text), workload.ViewLink(k.near)
		clear(memory)
		k.out.room, k.out.losing = room, room == whole
		k.post(fabric.Op{Kind: fabric.Write, ID: 1, Key: key, Buf: lent[:half], Bufs: [][]byte{lent[half:]}})
		if room < whole {
			k.post(fabric.Op{Kind: fabric.Write, ID: 2, Key: key, Buf: []byte{1}})
			k.q.Cancel(2)
			fails(k.next(k.q).Err, fabric.ErrNotExecuted)
		}
		k.q.Cancel(1)
		fails(k.next(k.q).Err, fabric.ErrCanceled)
		clear(lent)
		lawful(link, "")
		if noResume {
			copied := link.Measure("sum(segments, size * (!frame && size > 56))")
			require(copied <= whole-room, "%d bytes were copied for the last %d", copied, whole-room)
		}
		if room == whole {
			k.Reset(k.hosts[0], k.hosts[1])
		}
		k.out.losing = false
		k.out.setRoom(math.MaxInt)
		k.exchange(k.near, k.far)
		want := text
		if !noResume && room%whole == 0 {
			want = lent
		}
		require(bytes.Equal(memory, want), "a write that was cancelled after %d bytes has left the wrong ones", room)
	}
}

// fragile holds up the first chunk of a message from mapped memory, which then goes, faults, or is replayed or cancelled.
func (k *linkBench) fragile(chunk int, noResume bool) {
	const tail = 64 // is always copied
	mapped, unmap := graft.MapMemory(chunk)
	defer unmap()
	copy(mapped, workload.Noise(k.Jitter, chunk))
	q, buf := must(k.b.NewQueue(fabric.QueueOptions{Depth: 1})), make([]byte, chunk+tail)
	for _, c := range []struct {
		reset bool
		want  error
	}{{false, nil}, {false, fabric.ErrFault}, {true, nil}, {true, fabric.ErrFault}, {true, fabric.ErrCanceled}} {
		if c.reset && noResume {
			break
		}
		k.passTick()
		from := mapped
		if errors.Is(c.want, fabric.ErrFault) {
			from = workload.Inaccessible(chunk)
		}
		clear(buf)
		must(q.Post(fabric.Op{Kind: fabric.Recv, ID: 1, Conn: k.far, Buf: buf}))
		k.out.room, k.out.passing = 0, chunk/2
		k.post(fabric.Op{Kind: fabric.Send, ID: 1, Bufs: [][]byte{from, make([]byte, tail)}})
		k.passTick()
		lawful(workload.ViewLink(k.near), "")
		if c.reset {
			k.Reset(k.hosts[0], k.hosts[1])
			k.sleep(moment / 5)
		}
		if errors.Is(c.want, fabric.ErrCanceled) {
			k.q.Cancel(1)
		}
		k.out.passing = 0
		k.out.setRoom(math.MaxInt)
		fails(k.next(k.q).Err, c.want)
		k.settle()
		q.Cancel(1)
		err, zeros := k.next(q).Err, bytes.Count(buf, []byte{0})
		require(c.want == nil && err == nil && bytes.HasPrefix(buf, mapped) || c.want != nil && err != nil && zeros == len(buf),
			"a send has ended with %v, and its receive with %v and %d zeros", c.want, err, zeros)
	}
	k.exchange(k.near, k.far)
}

// failedWrites requires that a reset which the kernel has reported to a write is not taken for the clean end that a read then
// finds. EPIPE follows a true end, which must be reported as cleanEnd.
func (k *linkBench) failedWrites(cleanEnd error) {
	for i, errno := range []core.Errno{core.ECONNRESET, core.EPIPE} {
		k.reconnect().out.writeError = errno
		link := workload.ViewLink(k.near)
		k.post(fabric.Op{Kind: fabric.Send})
		lawful(link, "")
		_ = k.far.Send(k.ctx, nil) // it makes the dialer read, unless that has already hung up
		require(k.next(k.q).Err != nil, "a send has succeeded whose write has failed")
		k.settle()
		err := k.near.Info().Err
		fails(err, []error{syscall.ECONNRESET, cleanEnd}[i])
		require(!errors.Is(err, syscall.EPIPE), "a connection has ended with: %v", err)
	}
}

// towardsLibfabric has what only the link to a C peer does.
func (d *drill) towardsLibfabric() {
	const mostCopied = 3 << 19
	k := d.conduitBench(fabric.Config{Plain: true, EagerLimit: 8}).reconnect()
	k.passTick()
	require(k.out.options == 2, "keep-alives were set %d times", k.out.options)
	k.failedWrites(fabric.ErrShutdown)

	// A frame cannot be left unfinished, and one of over 1 MiB is not copied first.
	k.reconnect().post(fabric.Op{Kind: fabric.Send, Bufs: slices.Repeat([][]byte{workload.Inaccessible(mostCopied / 6)}, 5)})
	fails(k.next(k.q).Err, fabric.ErrFault)
	fails(k.near.Info().Err, fabric.ErrFault, "in the middle of a frame")
	k.reconnect().out.room = 16
	k.post(fabric.Op{Kind: fabric.Send, ID: 1, Buf: []byte{1}, Bufs: slices.Repeat([][]byte{workload.Noise(0, mostCopied/6)}, 6)})
	k.q.Cancel(1)
	require(k.next(k.q).Err != nil, "a send has succeeded that was cut off")
	fails(k.near.Info().Err, fabric.ErrReset, "cut off half-way")

	// The goodbye waits for the batch before it.
	k.reconnect().out.room = 1
	k.post(fabric.Op{Kind: fabric.Send})
	link, before := workload.ViewLink(k.near), k.out.halfCloses
	wait := d.beside(func() { succeeds(k.near.Shutdown(d.ctx)) })
	k.settle()
	k.out.setRoom(math.MaxInt)
	wait()
	k.completed(1)
	require(k.out.halfCloses == before+1 && link.Measure("leaving") == 0, "a goodbye has ended the stream %d times", k.out.halfCloses-before)

	// An index of one byte names each RTS, so it must be used again.
	ours, theirs := must(k.a.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{})), must(k.b.Endpoint(d.ctx, d.at(1, 0), fabric.EndpointOptions{}))
	long := fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Endpoint: ours, Addr: theirs.Addr(), Buf: make([]byte, 9)}
	for range 2 {
		must(k.q.Post(long))
		must(theirs.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Buf: make([]byte, 9)}))
		succeeds(k.next(k.q).Err)
	}
	require(workload.ViewLink(must(ours.Peer(theirs.Addr()))).Measure("openRTS") == 1, "an RTS has taken a new index, though one was free")
}
