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

	DrainAfterFailedWrite
	HangUpWhilePaused
	WriteTookTheError
	InputPaused
	HeaderCut
	ReadPaced
	ReleaseInMidWrite
	FrameSalvaged

	WindowCapped
	CreditYielded
	ChunkCrossedRefusal
	AbortCrossedEnd
	PeerIsTaking
	CancelInMidTransfer
	ProceedAfterCancel
	DataAfterCancel
	AtomicAskedAgain
	RevokeInMidWrite
	RevokeInLastFrame
	MatchedReceiveCanceled
	MessageOutlivesLink
	MultiTooShort
	MessageParked
	AckHeld
	OfferCopied
	FileOrphaned
	FileWritesOverlap
	FilePausesInput

	CancelWaitsForNIC
	LinkFailedUnderNIC
	PinGoneBeforePull
	RecallUnderTransfer
	LeaseDenied
	CloseWhileRegistering
	RevokeForced
	RetriesExceeded
	CloseLingers

	GoodbyeAnswered
	PeerSilent
	PlainPeerDead
	PeerStuck
	FinalEventHeld
	ChainBroken
	SocketLeftPoller

	CrossedRequestRefused
	OwnDialDropped
	LinkSuperseded
	PeerRestarted
	InquestOpened
	DialedItself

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

	DrainAfterFailedWrite: "stream/drain-after-failed-write",
	HangUpWhilePaused:     "stream/hang-up-while-paused",
	WriteTookTheError:     "stream/write-took-the-error",
	InputPaused:           "stream/input-paused",
	HeaderCut:             "stream/header-cut",
	ReadPaced:             "stream/read-paced",
	ReleaseInMidWrite:     "stream/release-in-mid-write",
	FrameSalvaged:         "stream/frame-salvaged",

	WindowCapped:           "data/window-capped",
	CreditYielded:          "data/credit-yielded",
	ChunkCrossedRefusal:    "data/chunk-crossed-refusal",
	AbortCrossedEnd:        "data/abort-crossed-end",
	PeerIsTaking:           "data/peer-is-taking",
	CancelInMidTransfer:    "data/cancel-in-mid-transfer",
	ProceedAfterCancel:     "data/proceed-after-cancel",
	DataAfterCancel:        "data/data-after-cancel",
	AtomicAskedAgain:       "data/atomic-asked-again",
	RevokeInMidWrite:       "data/revoke-in-mid-write",
	RevokeInLastFrame:      "data/revoke-in-last-frame",
	MatchedReceiveCanceled: "data/matched-receive-canceled",
	MessageOutlivesLink:    "data/message-outlives-link",
	MultiTooShort:          "data/multi-too-short",
	MessageParked:          "data/message-parked",
	AckHeld:                "data/ack-held",
	OfferCopied:            "data/offer-copied",
	FileOrphaned:           "data/file-orphaned",
	FileWritesOverlap:      "data/file-writes-overlap",
	FilePausesInput:        "data/file-pauses-input",

	CancelWaitsForNIC:     "nic/cancel-waits-for-nic",
	LinkFailedUnderNIC:    "nic/link-failed-under-nic",
	PinGoneBeforePull:     "nic/pin-gone-before-pull",
	RecallUnderTransfer:   "nic/recall-under-transfer",
	LeaseDenied:           "nic/lease-denied",
	CloseWhileRegistering: "nic/close-while-registering",
	RevokeForced:          "nic/revoke-forced",
	RetriesExceeded:       "nic/retries-exceeded",
	CloseLingers:          "nic/close-lingers",

	GoodbyeAnswered:  "engine/goodbye-answered",
	PeerSilent:       "engine/peer-silent",
	PlainPeerDead:    "engine/plain-peer-dead",
	PeerStuck:        "engine/peer-stuck",
	FinalEventHeld:   "engine/final-event-held",
	ChainBroken:      "engine/chain-broken",
	SocketLeftPoller: "engine/socket-left-poller",

	CrossedRequestRefused: "endpoint/crossed-request-refused",
	OwnDialDropped:        "endpoint/own-dial-dropped",
	LinkSuperseded:        "endpoint/link-superseded",
	PeerRestarted:         "endpoint/peer-restarted",
	InquestOpened:         "endpoint/inquest-opened",
	DialedItself:          "endpoint/dialed-itself",

	PollFailed:           "loop/poll-failed",
	OutputHeld:           "loop/output-held",
	ResultCrossedTimeout: "loop/result-crossed-timeout",
}
