package rdm

import (
	"net/netip"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

// A request whose claim had to be checked can be admitted in the very turn in which our own dial succeeds.
func TestRequestNeverReplacesADialThatHasSucceeded(t *testing.T) {
	low, high := core.Addr{IP: netip.MustParseAddrPort("10.0.0.1:1")}, core.Addr{IP: netip.MustParseAddrPort("10.0.0.2:1")}
	for _, r := range []Request{{From: low, To: high, Instance: 1}, {From: high, To: low, Instance: 1}} {
		if got, want := Accepts(State{Dialing: true}, r), r.From == high; got != want {
			t.Errorf("while we dial, accepting %v is %v", r.From.IP, got)
		}
		if Accepts(State{Dialing: true, Answered: true}, r) {
			t.Errorf("%v is accepted in place of a session that the peer already has", r.From.IP)
		}
	}
}
