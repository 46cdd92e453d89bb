package linktest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// One copy takes a short message into the journal, and the session makes the other.
func TestAShortMessageOnAQueuePairIsCopiedTwice(t *testing.T) {
	p := newPair(t, func(p *pair) {
		p.a.nic.info.Inline, p.a.nic.info.Gathers = 96, true
		byOffer(p)
	}, false)
	p.a.Info().Framing.Keep()
	if !p.a.SendCopy(pattern(64), false, 0) || p.a.Flush().Blocked {
		t.Fatal("the message was not taken")
	}
	if posted := p.a.nic.lastPosted; !p.a.Info().Framing.Owns(posted) || !bytes.HasSuffix(posted, pattern(64)) {
		t.Errorf("the NIC was given %x, from outside the journal", posted)
	}
	p.run()
	p.b.BeginInput(link.Read, 0)
	payload, _ := p.b.Next(new(wire.Frame))
	landed := slices.ContainsFunc(p.b.nic.regions, func(r region) bool { return core.Within(payload, r.memory) })
	if !landed || !bytes.Equal(payload, pattern(64)) {
		t.Errorf("the session was given %x, from outside the receive", payload)
	}
	p.b.EndInput()
}
