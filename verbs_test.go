//go:build linux && cgo

package fabric_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/vmtest"
)

type suite []func(*testing.T)

// These tests of the public API hold on every transport. The others are about TCP itself,
// about no connection at all, or too long for an emulated processor.
var (
	messageSuite = suite{
		TestMessagesArriveInOrder, TestBatchIsCoalescedAndMatchesInPostingOrder, TestMessageWithData,
		TestDeliveredWaitsForTheReceive, TestGatherAndScatter, TestTimedOutReceiveConsumesNothing,
		TestEndedContextStartsNothing, TestShutdownDeliversWhatWasAccepted, TestMessagesOutliveTheirConnection,
		TestShutdownRefusesNewWorkAndAbortsWithItsContext, TestCloseIsNoGoodbye, TestTruncationTellsTheLengthAndKeepsTheConnection,

		TestTagsPickTheirMessage, TestOldestMatchingReceiveWins, TestOldestMatchingMessageWins, TestTaggedAndUntaggedNeverMatch,
		TestPeekLeavesTheMessage, TestPeekByTagSkipsMatchedMessages, TestNoWait, TestExpectedIsDroppedWithoutAReceive,
		TestMultiPacksMessages, TestMultiTakesKeptMessagesUntilCanceled, TestMultiTruncatesWhatCouldNeverFit,

		TestWaitThreshold, TestWaitLeavesWhatDoesNotFit, TestOneQueueServesManyConnections, TestCancelEndsOnlyItsID,
		TestQueueCloseEndsItsOperationsOnly, TestPostStopsAtTheFirstRefusal, TestChainStopsAtAFailure, TestChainIsNeverCutForRoom,
		TestWaitAny, TestSyscallConnIsReadableWhileThereAreCompletions, TestQueueCannotOverflow, TestCanceledOfferIsWithdrawn,

		TestAtomicsFollowTheirModels, TestAtomicMethods, TestAlignmentIsThatOfTheAddress, TestEveryCallOnAnEndedConnection,

		TestSharedSecret, TestEagerLimitIsTheLowerOfTheTwo, TestReverseMatchingUpToTheWindow, TestLoneMessageNeedsNoFurtherCall,
	}
	// The NIC moves some bytes of each of these, if its buffers lie in regions.
	memorySuite = suite{
		TestReadAndWriteAtAnOffset, TestRefusedAccessFailsAloneAndSaysWhy, TestGrantCoversItsPartWithItsOwnRights, TestGrantEnds,
		TestOnceGrantServesOneOperation, TestRawKeys, TestRegionFromMmap, TestNotificationFollowsTheBytes,
		TestNotificationNeedsAQueue, TestWaitWrites, TestChainRunsInOrder, TestTargetMakesNoCalls,
	}
	endpointSuite = suite{
		TestEndpointMessages, TestEndpointPeeksAndTruncates, TestEndpointMultiReceiveTakesManySenders, TestEndpointRemoteMemory,
		TestEndpointAtomics, TestEndpointDropsAnUnexpectedReply, TestEndpointReceivesFromOneSourceOrAny, TestEndpointLanesMatchApart,
		TestEndpointShutdownDeliversWhatWasPosted,
	}
	streamSuite = suite{
		TestStreamIsANetConn, TestStreamHalfClose, TestStreamDeadlinesLoseNothing, TestStreamCloseDelivers,
		TestStreamAbortIsNoEOF, TestStreamCarriesHTTP, TestStreamCarriesTLS,
	}
	datagramSuite = suite{
		TestDatagramTruncationIsReported, TestDatagramReceiveIsCancelled, TestDatagramEndpointRefusesWhatItCannotDo,
	}
)

func nameOf(function any) string {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	return strings.TrimPrefix(strings.TrimPrefix(name[strings.LastIndex(name, ".")+1:], "Test"), "test")
}

// conform runs suites over a path.
func conform(t *testing.T, name string, p path, suites ...suite) {
	tidy(t, name, func(t *testing.T) {
		use(t, p)
		for _, tests := range suites {
			for _, test := range tests {
				t.Run(nameOf(test), func(t *testing.T) {
					if test(t); p.registered {
						wantSomeDirect(t)
					}
				})
			}
		}
	})
}

func wantSomeDirect(t *testing.T) {
	var direct uint64
	for f := range registrars.Range {
		direct += f.(*fabric.Fabric).Stats().DirectBytes
	}
	if registrars.Clear(); direct == 0 {
		t.Error("the NIC moved nothing")
	}
}

func (r rig) run(t *testing.T, tests ...func(*testing.T, rig)) {
	for _, test := range tests {
		tidy(t, nameOf(test), func(t *testing.T) { test(t, r) })
	}
}

// TestVerbs boots once for each driver.
func TestVerbs(t *testing.T) {
	for _, driver := range []vmtest.Driver{vmtest.RXE, vmtest.SIW} {
		vmtest.Run(t, driver, func(t *testing.T, ends [2]vmtest.End) {
			r := rig{driver, ends[0], ends[1]}
			// librdmacm keeps each device open from its first use on, which is no leak.
			for _, end := range ends {
				f := open(t, fabric.Config{})
				check(t, errOf(f.Listen(testContext(t), at(end, 0), fabric.ListenOptions{})))
				check(t, f.Close())
			}
			registered := r.called()
			registered.registered = true
			conform(t, "rdma_cm", r.called(), messageSuite, memorySuite, endpointSuite)
			conform(t, "registered", registered, memorySuite)
			conform(t, "streams", r.called(), streamSuite)
			r.run(t, testDiscover, testPrivateData, testPlainPeer, testPulledMessages, testSendsPassReads, testNICAtomics, testCosts,
				testKilledPeer, testStoppedPeer, testRevokeInFlight, testCancelInFlight, testLockedMemoryLimit)
			if driver == vmtest.RXE {
				messages := messageSuite
				if testing.Short() { // past the handshake, these paths are rdma_cm's
					messages = suite{TestMessagesArriveInOrder, TestShutdownDeliversWhatWasAccepted, TestEveryCallOnAnEndedConnection}
				}
				conform(t, "tcp", r.probed(false), messages, memorySuite, endpointSuite)
				conform(t, "udp", r.probed(true), messages, memorySuite) // endpoints have no such handshake
				conform(t, "datagrams", r.called(), datagramSuite)
				r.run(t, testDatagrams, testOverrides, testBlockedRDMA, testUnequalMTUs, testRetriesRunOut, testStalledWrite, testLinkDown)
			} else {
				r.run(t, testIWARPNeedsItsScheme, testSignalsWhileDialing)
			}
		})
	}
}
