package mark

// The marks. Each is explained where it is hit.
const (
	PollInterrupted Mark = iota
	StaleEvent
	ConnectUnderWay
	AcceptAborted

	ResetRetried
	ResetsExhausted
	DialCrossed
	NextAddress
	ListenerAwaited
	SilenceRedialed
	ListenerFull
	AcceptOutOfDescriptors
	HandshakeEvicted
	AnswerRepeated
	DatagramTooLate
	RequestMoved
	RequestParked
	DialWithdrawn
	AcceptResumed

	DrainAfterFailedWrite
	HangUpWhilePaused
	WriteTookTheError
	InputPaused
	HeaderCut
	ReadPaced
	ReclaimInMidWrite
	FrameSalvaged
	FrameVoided
	OutputReplayed
	VoidInMidFrame

	WindowCapped
	CreditYielded
	CreditWithheld
	SendOffered
	OffersInvited
	JournalFull
	ResumedInMidFrame
	ResumedBesideOldLink
	ResumedToClose
	VoidTaken
	OwnPause
	ReceivePutBack
	PeekedOfferWithdrawn
	ClosesCrossed
	ChunkCrossedRefusal
	AbortCrossedEnd
	PeerIsTaking
	CancelInMidTransfer
	CTSAfterCancel
	DataAfterCancel
	AtomicAskedAgain
	RevokeInMidWrite
	RevokeInLastFrame
	MatchedReceiveCanceled
	MessageOutlivesLink
	MultiTooShort
	PeekTook
	MessageHeld
	AckHeld
	CanceledSendCopied
	FileOrphaned
	FileWritesOverlap
	FilePausesInput

	CancelWaitsForNIC
	LinkFailedUnderNIC
	MRGoneBeforePull
	RecallUnderTransfer
	LeaseDenied
	CloseWhileRegistering
	RevokeForced
	RetriesExceeded
	CloseLingers
	DAPLConnected
	GrantedToC
	CancelWaitsForC
	PipelineFull
	ReceivesGrown
	MovedToFrames
	OfferForwarded
	SharedReceivesGrown
	SharedReceiveCopied
	WindowReused
	BindWaitsForSends
	LeasedInPart
	ReceivesDeepened
	SendsDeepened
	OfferedBufferMoved

	GoodbyeAnswered
	PeerSilent
	LibfabricPeerDead
	PeerStuck
	FinalEventHeld
	ChainBroken
	SocketLeftPoller

	CrossedRequestRefused
	OwnDialDropped
	LinkSuperseded
	PeerRestarted
	RestartProbed
	DialedItself
	ClaimVerified
	LossTold
	GapInherited

	TLSRefused
	ResumedUnderTLS
	CalloutWaited
	RecordsWaited
	RecordsBacklogged
	RecordRefused

	RingFull
	RingSkipped
	HeaderInTwoRecords
	RangForRoom
	DoorbellRetried
	DoorbellUnwatched
	SharedMemoryUsedUp
	WriteSentAtOnce

	PollFailed
	OutputHeld
	ResultCrossedTimeout

	count
)

var names = [count]string{
	PollInterrupted: "netio/poll-interrupted",
	StaleEvent:      "netio/stale-event",
	ConnectUnderWay: "netio/connect-under-way",
	AcceptAborted:   "netio/accept-aborted",

	ResetRetried:           "cm/reset-retried",
	ResetsExhausted:        "cm/resets-exhausted",
	DialCrossed:            "cm/dial-crossed",
	NextAddress:            "cm/next-address",
	ListenerAwaited:        "cm/listener-awaited",
	SilenceRedialed:        "cm/silence-redialed",
	ListenerFull:           "cm/listener-full",
	AcceptOutOfDescriptors: "cm/accept-out-of-descriptors",
	HandshakeEvicted:       "cm/handshake-evicted",
	AnswerRepeated:         "cm/answer-repeated",
	DatagramTooLate:        "cm/datagram-too-late",
	RequestMoved:           "cm/request-moved",
	RequestParked:          "cm/request-parked",
	DialWithdrawn:          "cm/dial-withdrawn",
	AcceptResumed:          "cm/accept-resumed",

	DrainAfterFailedWrite: "session/drain-after-failed-write",
	HangUpWhilePaused:     "session/hang-up-while-paused",
	WriteTookTheError:     "link/write-took-the-error",
	InputPaused:           "session/input-paused",
	HeaderCut:             "link/header-cut",
	ReadPaced:             "link/read-paced",
	ReclaimInMidWrite:     "link/reclaim-in-mid-write",
	FrameSalvaged:         "link/frame-salvaged",
	FrameVoided:           "link/frame-voided",
	OutputReplayed:        "link/output-replayed",
	VoidInMidFrame:        "link/void-in-mid-frame",

	WindowCapped:           "session/window-capped",
	CreditYielded:          "session/credit-yielded",
	CreditWithheld:         "session/credit-withheld",
	SendOffered:            "session/send-offered",
	OffersInvited:          "session/offers-invited",
	JournalFull:            "session/journal-full",
	ResumedInMidFrame:      "session/resumed-in-mid-frame",
	ResumedBesideOldLink:   "session/resumed-beside-old-link",
	ResumedToClose:         "session/resumed-to-close",
	VoidTaken:              "session/void-taken",
	OwnPause:               "session/own-pause",
	ReceivePutBack:         "session/receive-put-back",
	PeekedOfferWithdrawn:   "session/peeked-offer-withdrawn",
	ClosesCrossed:          "session/closes-crossed",
	ChunkCrossedRefusal:    "session/chunk-crossed-refusal",
	AbortCrossedEnd:        "session/abort-crossed-end",
	PeerIsTaking:           "session/peer-is-taking",
	CancelInMidTransfer:    "session/cancel-in-mid-transfer",
	CTSAfterCancel:         "session/cts-after-cancel",
	DataAfterCancel:        "session/data-after-cancel",
	AtomicAskedAgain:       "session/atomic-asked-again",
	RevokeInMidWrite:       "session/revoke-in-mid-write",
	RevokeInLastFrame:      "session/revoke-in-last-frame",
	MatchedReceiveCanceled: "session/matched-receive-canceled",
	MessageOutlivesLink:    "session/message-outlives-link",
	PeekTook:               "session/peek-took",
	MultiTooShort:          "session/multi-too-short",
	MessageHeld:            "session/message-held",
	AckHeld:                "session/ack-held",
	CanceledSendCopied:     "session/canceled-send-copied",
	FileOrphaned:           "session/file-orphaned",
	FileWritesOverlap:      "session/file-writes-overlap",
	FilePausesInput:        "session/file-pauses-input",

	CancelWaitsForNIC:     "nic/cancel-waits-for-nic",
	LinkFailedUnderNIC:    "nic/link-failed-under-nic",
	MRGoneBeforePull:      "nic/mr-gone-before-pull",
	RecallUnderTransfer:   "nic/recall-under-transfer",
	LeaseDenied:           "nic/lease-denied",
	CloseWhileRegistering: "nic/close-while-registering",
	RevokeForced:          "nic/revoke-forced",
	RetriesExceeded:       "nic/retries-exceeded",
	CloseLingers:          "nic/close-lingers",
	DAPLConnected:         "nic/dapl-connected",
	GrantedToC:            "nic/granted-to-c",
	CancelWaitsForC:       "nic/cancel-waits-for-c",
	PipelineFull:          "nic/pipeline-full",
	ReceivesGrown:         "nic/receives-grown",
	MovedToFrames:         "nic/moved-to-frames",
	OfferForwarded:        "nic/offer-forwarded",
	SharedReceivesGrown:   "nic/shared-receives-grown",
	SharedReceiveCopied:   "nic/shared-receive-copied",
	WindowReused:          "nic/window-reused",
	BindWaitsForSends:     "nic/bind-waits-for-sends",
	LeasedInPart:          "nic/leased-in-part",
	ReceivesDeepened:      "nic/receives-deepened",
	SendsDeepened:         "nic/sends-deepened",
	OfferedBufferMoved:    "nic/offered-buffer-moved",

	GoodbyeAnswered:   "engine/goodbye-answered",
	PeerSilent:        "engine/peer-silent",
	LibfabricPeerDead: "engine/libfabric-peer-dead",
	PeerStuck:         "engine/peer-stuck",
	FinalEventHeld:    "engine/final-event-held",
	ChainBroken:       "engine/chain-broken",
	SocketLeftPoller:  "engine/socket-left-poller",

	CrossedRequestRefused: "endpoint/crossed-request-refused",
	OwnDialDropped:        "endpoint/own-dial-dropped",
	LinkSuperseded:        "endpoint/link-superseded",
	PeerRestarted:         "endpoint/peer-restarted",
	RestartProbed:         "endpoint/restart-probed",
	DialedItself:          "endpoint/dialed-itself",
	ClaimVerified:         "endpoint/claim-verified",
	LossTold:              "endpoint/loss-told",
	GapInherited:          "endpoint/gap-inherited",

	TLSRefused:        "tls/handshake-refused",
	ResumedUnderTLS:   "tls/resumed",
	CalloutWaited:     "tls/callout-waited",
	RecordsWaited:     "tls/records-waited",
	RecordsBacklogged: "tls/records-backlogged",
	RecordRefused:     "tls/record-refused",

	RingFull:           "shm/ring-full",
	RingSkipped:        "shm/ring-skipped",
	HeaderInTwoRecords: "shm/header-in-two-records",
	RangForRoom:        "shm/rang-for-room",
	DoorbellRetried:    "shm/doorbell-retried",
	DoorbellUnwatched:  "shm/doorbell-unwatched",
	WriteSentAtOnce:    "shm/write-sent-at-once",
	SharedMemoryUsedUp: "shm/memory-used-up",

	PollFailed:           "loop/poll-failed",
	OutputHeld:           "loop/output-held",
	ResultCrossedTimeout: "loop/result-crossed-timeout",
}
