package nic_test

import (
	"slices"

	"github.com/fabric/fabric/sim"
)

var (
	onAll = []sim.NICKind{sim.RoCE, sim.InfiniBand, sim.IWARP}
	onIB  = []sim.NICKind{sim.RoCE, sim.InfiniBand}
)

// The scripts run on the model and on the kernel's drivers. Where a script allows
// two results, the model has that of hardware and a comment names the other.
var scripts = []struct {
	name  string
	kinds []sim.NICKind
	run   func(*bench)
}{
	{"describes", onAll, describes},
	{"gathers and scatters", onAll, gathersAndScatters},
	{"copies inline", onAll, copiesInline},
	{"writes and reads", onAll, writesAndReads},
	{"needs no key for nothing", onAll, needsNoKeyForNothing},
	{"carries immediates", onAll, carriesImmediates},
	{"applies atomics", onIB, appliesAtomics},
	{"notifies once", onAll, notifiesOnce},
	{"fills its queues", onAll, fillsItsQueues},
	{"allocates nothing", onAll, allocatesNothing},
	{"carries datagrams", onAll, carriesDatagrams},
	{"refuses long datagrams", onIB, refusesLongDatagrams},
	{"datagram overflows receive", onIB, datagramOverflowsReceive},

	{"shares receives", onIB, sharesReceives},
	{"resizes CQ", onIB, resizesCQ},
	{"window on another QP", onIB, windowRefuses(onAnotherQP)},
	{"beyond the window", onIB, beyondTheWindow},
	{"window invalidated", onIB, windowRefuses(invalidated)},
	{"window closed", onIB, windowRefuses(windowClosed)},

	{"follows states", onIB, followsStates},
	{"flushes", onAll, flushes},
	{"wrong key", onAll, refused(wrongKey)},
	{"past the end", onAll, refused(pastTheEnd)},
	{"no right", onAll, refused(noRight)},
	{"deregistered", onAll, refused(deregistered)},
	{"refused write", onAll, refusedWrite},
	{"misaligned atomic", onIB, misalignedAtomic},
	{"wrong local key", onAll, wrongLocalKey},
	{"short receive", onAll, shortReceive},
	{"no receive", onAll, noReceive},
	{"receiver never ready", onIB, receiverNeverReady},
	{"rides out loss", onAll, ridesOutLoss},
	{"applies what it reports failed", onIB, appliesWhatItReportsFailed},
	{"peer is gone", onAll, peerIsGone},
	{"mismatched MTUs", onIB, mismatchedMTUs},
	{"overruns CQ", onAll, overrunsCQ},

	{"connects", onAll, connects},
	{"listens everywhere", onAll, listensEverywhere},
	{"rejects", onAll, rejects},
	{"drops request", onAll, dropsRequest},
	{"nobody listens", onAll, nobodyListens},
	{"caller gives up", onIB, callerGivesUp},
	{"caller gives up late", onIB, callerGivesUpLate},
	{"disconnects", onAll, disconnects},
	{"close disconnects", onAll, closeDisconnects},
	{"refuses calls out of turn", onAll, refusesCallsOutOfTurn},
	{"shares ports with TCP", onAll, sharesPorts},
	{"migrates", onAll, migrates},

	// These leave a real machine changed, so they come last.
	{"limits locked memory", onAll, limitsLockedMemory},
	{"port goes down", onAll, portGoesDown},
}

// eachScript visits those that apply to a kind of NIC.
func eachScript(kind sim.NICKind, visit func(name string, run func(*bench))) {
	for _, script := range scripts {
		if slices.Contains(script.kinds, kind) {
			visit(script.name, script.run)
		}
	}
}
