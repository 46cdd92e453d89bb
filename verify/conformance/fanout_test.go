package conformance

import (
	"runtime"
	"testing"

	"github.com/fabric/fabric"
)

// A link holds its batch from a send on the short path until the flush, and a batch is 32 KiB.
func TestPostToManyConnectionsTakesFewBatches(t *testing.T) {
	const conns, mostPerSend = 128, 8 << 10
	senders, receivers := open(t, fabric.Config{Loops: 1}), open(t, fabric.Config{Loops: 1})
	queue := must(senders.NewQueue(fabric.QueueOptions{}))
	ops := make([]fabric.Op, conns)
	for i := range ops {
		c, _ := join(t, sideOn(senders), sideOn(receivers))
		ops[i] = fabric.Op{Kind: fabric.Send, Conn: c.Conn, Buf: make([]byte, 64)}
	}
	done := make([]fabric.Completion, conns)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(queue.Post(ops...))
	must(queue.Wait(testContext(t), done, conns))
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / conns; each > mostPerSend {
		t.Errorf("each send has allocated %d bytes, want at most %d", each, mostPerSend)
	}
}
