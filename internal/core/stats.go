package core

// Stats are one engine's figures. Package fabric documents them, and converts this type to its own.
type Stats struct {
	Conns, PendingHandshakes, BufferedBytes int64

	Operations, FailedOperations, BytesSent, BytesReceived, Flushes uint64
	DialRetries, RefusedHandshakes, AcceptErrors, PollErrors        uint64
	CreditStalls, DroppedMessages, Resumptions                      uint64
	Doorbells, DirectBytes, FailedRegistrations                     uint64
}
