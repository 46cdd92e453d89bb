package core

// ConnInfo describes a connection.
type ConnInfo struct {
	ID                 uint64
	State              string
	Sending, Receiving int
	NIC                Place  // that carries it, if one does
	Fallback           *Error // otherwise why not, if verbs could have
	OnlyRDMA           bool   // it is a peer of an rdma:// endpoint, so verbs will carry it
	Local, Remote      Addr
	Data               []byte
	Tags, Atomics      bool // the peer has them
	Version            int
	EagerLimit         int
	MaxRequests        int
	Buffered           int    // bytes of credit that unreceived messages hold
	Accesses           uint64 // reads, writes and atomics that the peer has begun
	Waiting            string // what holds up traffic, if anything
	Err                *Error // why it ended
	Lost               *Error // why an earlier session ended that had unconfirmed sends
}

// Transport names what carries the connection.
func (in *ConnInfo) Transport() string {
	if in.NIC.Device != "" || in.OnlyRDMA {
		return "verbs"
	}
	return "tcp"
}

// Stats are counters. Package fabric documents them.
type Stats struct {
	Conns, PendingHandshakes, BufferedBytes int64

	Operations, FailedOperations, BytesSent, BytesReceived, Flushes uint64
	DialRetries, RefusedHandshakes, AcceptErrors, PollErrors        uint64
	CreditStalls, DroppedMessages                                   uint64
	Doorbells, DirectBytes, FailedRegistrations                     uint64
}

// Add adds the figures of t to s.
func (s *Stats) Add(t *Stats) {
	s.Conns += t.Conns
	s.PendingHandshakes += t.PendingHandshakes
	s.BufferedBytes += t.BufferedBytes
	s.Operations += t.Operations
	s.FailedOperations += t.FailedOperations
	s.BytesSent += t.BytesSent
	s.BytesReceived += t.BytesReceived
	s.Flushes += t.Flushes
	s.DialRetries += t.DialRetries
	s.RefusedHandshakes += t.RefusedHandshakes
	s.AcceptErrors += t.AcceptErrors
	s.PollErrors += t.PollErrors
	s.CreditStalls += t.CreditStalls
	s.DroppedMessages += t.DroppedMessages
	s.Doorbells += t.Doorbells
	s.DirectBytes += t.DirectBytes
	s.FailedRegistrations += t.FailedRegistrations
}
