// Package service is both ends of what "fabric serve" offers.
//
// A client names one service in the private data of its dial, as in
// "fabric/1 echo 4096". The server accepts with "fabric/1 ok" and what that service
// adds, or rejects with its reason in words. A client that sends any other private
// data, such as a C program, gets that data and then each of its messages echoed.
package service

import (
	"bytes"
	"fmt"

	"github.com/fabric/fabric"
)

// A Name is a service.
type Name string

// The services.
const (
	Echo       Name = "echo" // returns each message, with its tag and data
	TaggedEcho Name = "tagged-echo"
	Sink       Name = "sink" // drops messages and counts them; see [Client.Received]
	TaggedSink Name = "tagged-sink"
	Memory     Name = "memory" // exposes zeroed memory; see [Client.Key]
	Reject     Name = "reject" // rejects with [RejectedAsAsked]
)

// RejectedAsAsked is the private data of the [Reject] service.
const RejectedAsAsked = "rejected as asked"

// Window is how many operations a streaming client and a sink keep posted.
const Window = 64

const (
	family   = "fabric/"
	version  = family + "1"
	accepted = version + " ok"
)

// Flags returns the flags of the service's messages.
func (n Name) Flags() fabric.Flags {
	if n == TaggedEcho || n == TaggedSink {
		return fabric.Tagged
	}
	return 0
}

// receive returns an Op that takes any of the service's messages.
func (n Name) receive(conn *fabric.Conn, buf []byte) fabric.Op {
	op := fabric.Op{Kind: fabric.Recv, Flags: n.Flags(), Conn: conn, Buf: buf}
	if op.Flags == fabric.Tagged {
		op.Ignore = ^uint64(0)
	}
	return op
}

type request struct {
	name Name
	size int // of the longest message, or of the memory
}

func (r request) encode() []byte { return fmt.Appendf(nil, "%s %s %d", version, r.name, r.size) }

func isRequest(data []byte) bool { return bytes.HasPrefix(data, []byte(family)) }

func parseRequest(data []byte) (request, error) {
	var r request
	if _, err := fmt.Sscanf(string(data), version+" %s %d", &r.name, &r.size); err != nil || r.size < 0 {
		return r, fmt.Errorf("the request is not one of %s; use the same release on both sides", version)
	}
	return r, nil
}
