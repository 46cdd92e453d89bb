//go:build linux

package conformance

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fabric/fabric"
)

// Each message can be told by its length, and many are longer than the one before.
func TestRecvBufferTakesAnyLengthInManyGoroutines(t *testing.T) {
	const readers, messages = 8, 64
	size := func(i int) int { return i * i * i }
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		ctx := testContext(t)
		var total atomic.Int64
		var all sync.WaitGroup
		for range readers {
			all.Go(func() {
				for range messages / readers {
					buffer, err := server.RecvBuffer(ctx)
					if got := buffer.Bytes(); err != nil || !bytes.Equal(got, pattern(len(got), len(got))) {
						t.Errorf("a message of %d bytes is damaged, or failed with %v", len(got), err)
					}
					total.Add(int64(len(buffer.Bytes())))
					buffer.Release()
				}
			})
		}
		for i := range messages {
			check(t, client.Send(ctx, pattern(size(i), size(i))))
			total.Add(-int64(size(i)))
		}
		all.Wait()
		wantEqual(t, "bytes not accounted for", total.Load(), 0)
	})
}

func TestSecondReleaseLeavesTheNextHolderAlone(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	ctx := testContext(t)
	receive := func(text string) fabric.Buffer {
		check(t, client.Send(ctx, []byte(text)))
		return must(server.RecvBuffer(ctx))
	}
	first := receive("first")
	first.Release()
	second := receive("second")
	first.Release()
	receive("third")
	wantSame(t, "the released buffer", first.Bytes(), nil)
	wantSame(t, "the one that is held", second.Bytes(), []byte("second"))
}

func TestPooledReceiveIsBounded(t *testing.T) {
	const most = 100 << 10
	client, server := connect(t, fabric.Config{MaxPooledMessage: most})
	for _, size := range []int{most + 1, most} {
		client.post(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: 7, Buf: pattern(1, size)})
	}
	recv := fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged | fabric.Pooled, Tag: 7}
	server.post(t, recv)
	dropped := server.next(t)
	wantNamed(t, dropped.Err, fabric.ErrTruncated, "MaxPooledMessage")
	wantEqual(t, "its length", dropped.Len, most+1)
	wantSame(t, "the next", server.do(t, recv).Buffer.Bytes(), pattern(1, most))

	recv.Buf = make([]byte, 1)
	wantNamed(t, errOf(server.Do(testContext(t), recv)), fabric.ErrInvalid, "Pooled")
}

func TestDoneWaitsForTheMessagesOfACleanEnd(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	done := server.Done()
	check(t, client.Send(testContext(t), []byte("last")))
	check(t, client.Close())
	<-client.Done()
	eventually(t, "the end", func() bool { return server.Info().Err != nil })
	select {
	case <-done:
		t.Fatal("Done came before the last message was received")
	default:
	}
	server.wantMessage(t, []byte("last"))
	<-done
	wantErr(t, server.Info().Err, fabric.ErrShutdown)
}
