//go:build linux

package conformance

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

type suite []func(*testing.T)

// run makes each test a subtest of t, apart from those that are named.
func (s suite) run(t *testing.T, except ...string) {
	for _, test := range s {
		if name := nameOf(test); !slices.Contains(except, name) {
			t.Run(name, test)
		}
	}
}

// The conformance suite is every test that holds on any transport. Each runs on TCP by
// itself. TestConformanceOnSharedMemory runs them again, and so does TestConformanceOnVerbs on each RDMA carrier.
var (
	// These are about how a connection begins and ends.
	lifeSuite = suite{
		TestDialPrivateData, TestSharedSecret, TestConnectionEvents, TestCloseStraightAfterOpen, TestListenOnABusyPort,
		TestMessagesArriveInOrder, TestEagerLimitIsTheLowerOfTheTwo, TestLargestLimitsWork, TestSharedContextOfADialer,
		TestShutdownDeliversWhatWasAccepted, TestMessagesOutliveTheirConnection, TestShutdownRefusesNewWorkAndAbortsWithItsContext,
		TestAbortIsNoGoodbye, TestCloseUnderLoad, TestKeyOutlivesItsServer, TestTargetIsKilledWithAFullQueue, TestConnsListsEachState,
		TestStreamHalfClose, TestStreamCloseDelivers, TestStreamAbortIsNoEOF,
	}
	connectionSuite = slices.Concat(lifeSuite, suite{
		TestBatchIsCoalescedAndMatchesInPostingOrder, TestMessageWithData,
		TestDeliveredWaitsForTheReceive, TestGatherAndScatter, TestTimedOutReceiveConsumesNothing,
		TestEndedContextStartsNothing,
		TestTruncationTellsTheLengthAndKeepsTheConnection,
		TestLoneMessageNeedsNoFurtherCall, TestEveryEdgeSize,

		TestTagsPickTheirMessage, TestOldestMatchingReceiveWins, TestOldestMatchingMessageWins, TestTaggedAndUntaggedNeverMatch,
		TestPeekLeavesTheMessage, TestPeekByTagSkipsMatchedMessages, TestNoWait, TestExpectedIsDroppedWithoutAReceive,
		TestMultiPacksMessages, TestMultiTakesKeptMessagesUntilCanceled, TestMultiTruncatesWhatCouldNeverFit,
		TestSharedContextOutlivesItsConnections,

		TestWaitThreshold, TestWaitLeavesWhatDoesNotFit, TestOneQueueServesManyConnections, TestCancelEndsOnlyItsID,
		TestQueueCloseEndsItsOperationsOnly, TestPostStopsAtTheFirstRefusal, TestChainStopsAtAFailure, TestChainIsNeverCutForRoom,
		TestWaitAny, TestSyscallConnIsReadableWhileThereAreCompletions, TestCollectingInsideRawConnRead, TestQueueCannotOverflow,
		TestCanceledOfferIsWithdrawn,

		TestRecvBufferTakesAnyLengthInManyGoroutines, TestSecondReleaseLeavesTheNextHolderAlone, TestPooledReceiveIsBounded,
		TestDoneWaitsForTheMessagesOfACleanEnd,

		TestAtomicsFollowTheirModels, TestAtomicMethods, TestAlignmentIsThatOfTheAddress, TestAtomicsRaceWithTheTargetsOwn,

		TestConfigBounds, TestMaxKeys, TestReverseMatchingGoesBeyondTheWindow,
		TestMaxBufferedIsSharedAndStarvesNobody, TestIdleConnectionGivesItsWindowBack, TestFloodOfUnexpectedMessages,
		TestUnreceivedMessagesBlockNothingElse,

		TestBadArgumentsAreNamed, TestMalformedOpsAreRefused, TestEveryCallOnAnEndedConnection, TestArbitraryOpsEndOnce,
		TestManyGoroutinesShareAConnection, TestTimeoutsHarmNobodyElse,
		TestIdlePeerPausesAndThenFallsSilent, TestNoOperationVanishes,
		TestLogAndTraceShowLivesAndNoSecrets,

		TestStreamIsANetConn, TestStreamDeadlinesLoseNothing,
		TestStreamErrors, TestStreamWritesAreNotInterleaved, TestStreamFromMessages,
		TestStreamCarriesHTTP, TestStreamCarriesTLS,

		TestFaultInARegionFailsOneOperation, TestFaultInOwnBufferFailsOneOperation, TestFaultyReceiveLeavesAWholeMessage,
		TestFaultInAStreamLosesNothing, TestFaultInPrivateDataIsRefused,
		TestFileIsFilledAndServed, TestFileErrorFailsOneOperation, TestFileRefusesWhatItCannotDo,
	})
	// The NIC moves some bytes of each of these, if its buffers lie in regions.
	memorySuite = suite{
		TestReadAndWriteAtAnOffset, TestRefusedAccessFailsAloneAndSaysWhy, TestGrantCoversItsPartWithItsOwnRights, TestGrantEnds,
		TestOnceGrantServesOneOperation, TestRawKeys, TestRegionFromMmap, TestNotificationFollowsTheBytes,
		TestNotificationNeedsAQueue, TestWaitWrites, TestChainRunsInOrder, TestTargetMakesNoCalls,
	}
	// A handshake over UDP hears of no refusal and no hang-up.
	hangUpSuite = suite{
		TestDialRefused, TestDialCanceled, TestDialWaitsForListener, TestListenerCloseDropsOnlyRequests, TestSecret,
		TestMaxConns, TestCanceledHandshakesLeaveNothing, TestEveryCallOnAClosedFabric, TestStreamSetUpErrors, TestStreamBacklog,
	}
	// Endpoints have no handshake over UDP.
	endpointSuite = suite{
		TestEndpointMessages, TestEndpointPeeksAndTruncates, TestEndpointMultiReceiveTakesManySenders, TestEndpointRemoteMemory,
		TestEndpointAtomics, TestEndpointDropsAnUnexpectedReply, TestEndpointReceivesFromOneSourceOrAny, TestEndpointLanesMatchApart,
		TestEndpointShutdownDeliversWhatWasPosted, TestEndpointInsertsLooksUpAndRemoves, TestEndpointRedials,
		TestEndpointStartsBeforeItsPeer, TestEndpointsDialEachOther, TestEndpointPeerRestarts, TestEndpointRefusesTheWrongPeer,
		TestEndpointRecvBufferNamesTheSender,
	}
	// These need pages that no NIC has pinned.
	unpinnedSuite = suite{TestProtectedHeapPageFailsOneReceive, TestMappingShrinksUnderReads, TestSlowPageDoesNotHoldUpTheCollector}
	// iWARP has no datagrams.
	datagramSuite = suite{
		TestDatagramTruncationIsReported, TestDatagramReceiveIsCancelled, TestDatagramEndpointRefusesWhatItCannotDo,
		TestFaultInADatagramFailsOneOperation,
	}
)

// outside says why the other tests are not in it. An entry is a test, or a file of them.
var outside = map[string][]string{
	"moves no data between peers": {
		"addr_text_test.go", "encoding_test.go", "discover_test.go", "TestMalformedAddresses",
		"TestEndpointRefusesBadArguments", "TestQueueCloseWakesAPollInsideRawConnControl", "TestLoggerMayCallTheFabric",
		"TestSlowTraceHoldsUpNothingAndCountsWhatItMissed",
	},
	"is about IP addresses, or the bytes of TCP or UDP": {
		"failure_handshake_test.go", "failure_input_test.go", "endpoint_udp_test.go", "endpoint_namespace_test.go",
		"address_namespace_test.go", "handover_test.go",
		"TestDialAddressForms", "TestDialFromALocalAddr", "TestDialTriesEachAddressOfAHost", "TestDialEndsWithItsDeadline", "TestDialVersionMismatch",
		"TestUnansweredRequestExpires", "TestEndpointAdvertisesAnotherAddress", "TestDatagramsHaveNoHeader", "TestDatagramsAreBatched",
	},
	"is about the garbage collector, whatever the transport": {
		"conn_forgotten_test.go", "queue_memory_test.go", "idle_memory_test.go", "endpoint_departed_test.go",
	},
	"is about matching, whatever the transport": {"matching_scale_test.go"},
	"runs on a host of its own making, which has no RDMA": {
		"coarse_clock_test.go",
	},
	"is about TLS": {"tls_suite_test.go", "tls_test.go", "tls_idle_test.go"},
	"is about libfabric's tcp protocol": {
		"TestConnInfoTellsTheProtocol", "TestSecretKeepsPlainPeersOut", "TestMaxPendingHoldsRealClientsBack", "TestStatsCountTraffic",
		"TestPlainRefusesWhatLibfabricLacks", "TestRefusedAccessEndsAPlainConnection", "TestEndpointOfLibfabricHasOnlyLaneZero",
		"plain_backlog_test.go", "TestFaultEndsOnlyAPlainConnection",
	},
	"holds the stream at a chosen byte, through a TCP relay": {
		"TestBufferIsSafeAfterCancelOrClose", "TestMemoryIsSafeAfterRevokeOrClose", "TestEndedTransferPinsNoMemory",
		"TestLateReadSeesNothing", "TestWriteCompletesOnlyOnceApplied", "TestCancelWhileStalled", "TestCloseWakesEveryBlockedCall",
		"TestOneClientsDeathSparesTheOthers", "TestCloseRaces", "TestPlainLinkBreaksAtEveryByte",
		"TestNoLostWakeUp", "TestMaxRequestsMakesTheRestWait", "TestShortOperationsPassBetweenChunks",
	},
	"is about shared memory":                {"shm_test.go", "shm_fallback_test.go", "shm_process_test.go", "transports_test.go"},
	"is too large for an emulated machine":  {"huge_test.go", "endpoint_scale_test.go", "file_stall_test.go", "TestPostToManyConnectionsTakesFewBatches", "TestEndpointOutlastsItsCounters"},
	"is about verbs, or has a twin that is": {"verbs_test.go", "verbs_standin_test.go", "verbs_removal_test.go", "verbs_fallback_test.go"},
}

// A new test joins the suite, or says why not.
func TestEveryTestHasItsPlace(t *testing.T) {
	placed := slices.Concat(slices.Collect(maps.Values(outside))...)
	for _, file := range []string{"conformance_test.go", "conformance_alloc_test.go"} {
		ast.Inspect(must(parser.ParseFile(token.NewFileSet(), file, nil, 0)), func(n ast.Node) bool {
			if name, ok := n.(*ast.Ident); ok {
				placed = append(placed, name.Name)
			}
			return true
		})
	}
	for _, file := range must(filepath.Glob("*_test.go")) {
		for _, test := range testDeclaration.FindAllSubmatch(must(os.ReadFile(file)), -1) {
			if name := string(test[1]); !slices.Contains(placed, name) && !slices.Contains(placed, file) {
				t.Errorf("%s, in %s, is in no suite, and has no reason to be outside", name, file)
			}
		}
	}
}

var testDeclaration = regexp.MustCompile(`(?m)^func (Test\w+)\(t \*testing\.T\)`)

func nameOf(function any) string {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	return strings.TrimPrefix(strings.TrimPrefix(name[strings.LastIndex(name, ".")+1:], "Test"), "test")
}
