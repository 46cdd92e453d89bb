package linktest

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
)

// forbidden returns memory that faults.
func (p *pair) forbidden(size int) []byte {
	memory, err := syscall.Mmap(-1, 0, size, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		p.Fatal(err)
	}
	p.Cleanup(func() {
		if err := syscall.Munmap(memory); err != nil {
			p.Error(err)
		}
	})
	return memory
}

func TestALinkGoesOnAfterAFaultInASink(t *testing.T) {
	conform(t, func(p *pair) {
		for _, size := range []int{100, 40 << 10} { // copied, and read into place
			p.arrive(size)
			var r received
			p.b.BeginInput(link.Read, 0)
			p.b.Next(&r.Frame)
			p.b.EndInput()
			// The first bytes may have been read ahead, so the fault comes after those.
			p.b.arriving, p.b.sink = &r, core.NewVec(make([]byte, size/2), [][]byte{p.forbidden(size / 2)})
			p.b.read(link.Drain, 0)
			if len(p.b.got) != 1 || !p.b.sink.Faulted() || p.b.err != nil {
				p.Fatalf("%d bytes gave %d frames, the fault %t and the error %v", size, len(p.b.got), p.b.sink.Faulted(), p.b.err)
			}
			p.b.got = nil
			p.arrive(7)
			p.want(7)
		}
	})
}

func TestAFragilePayloadThatFaultsGoesAsZeros(t *testing.T) {
	const size = 40 << 10
	conform(t, func(p *pair) {
		p.a.Send(message(size), &link.Payload{Bytes: core.NewVec(pattern(size/2), [][]byte{p.forbidden(size / 2)}), Fragile: true})
		if p.a.HasRoom() {
			p.Fatal("there is room behind a fragile frame")
		}
		if last := p.flush(); !last.Spoiled || last.Sent != 1 || last.Err != nil {
			p.Fatalf("the progress is %+v", last)
		}
		p.until("the frame", func() bool { return len(p.b.got) == 1 })
		if payload := p.b.got[0].payload; !bytes.Equal(payload[size/2:], make([]byte, size/2)) {
			p.Fatal("the rest of the payload is not zeros")
		}
		p.b.got = nil
		p.send(7)
		if p.flush().Spoiled {
			p.Fatal("the next frame is spoiled too")
		}
		p.want(7)
	})
}

func TestAnyOtherFaultInAPayloadEndsTheOutput(t *testing.T) {
	conform(t, func(p *pair) {
		if p.a.SendCopy(p.forbidden(64), false, 0) {
			p.Fatal("a payload that faults was copied")
		}
		p.send(7)
		p.flush()
		p.a.Send(message(longest), &link.Payload{Bytes: core.NewVec(p.forbidden(longest), nil)})
		if last := p.flush(); last.Err == nil || last.Err.Code != core.Fault || last.Sent != 1 {
			p.Fatalf("the progress is %+v", last)
		}
		p.want(7)
	})
}
