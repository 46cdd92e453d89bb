package campaign

import (
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

const (
	// tlsOdds keeps TLS to few seeds, since its handshakes cost more than all the rest of a run.
	tlsOdds = 5
	// tlsBytes is about what each side says in a TLS handshake.
	tlsBytes = 800
)

// drawTLS comes late, so that it changes no scenario that stays without TLS.
func drawTLS(s workload.Source, sc *Scenario) {
	if !s.OneIn(tlsOdds) {
		return
	}
	sc.Plan.DrawTLS(s)
	if !sc.Plan.TLS {
		return
	}
	if rate := sc.Rates[sim.Reset]; rate > 0 {
		sc.Rates[sim.Tamper] = rate
	}
	for i := range sc.Faults {
		f := &sc.Faults[i]
		counts := f.Kind == ResetAfter || f.Kind == ResetEvery || f.Kind == BlockAfter
		if counts && f.Cue.Nth == 0 && s.OneIn(2) { // or most would strike before our own handshake
			f.N += tlsBytes
		}
	}
}
