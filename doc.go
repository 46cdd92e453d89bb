// Package fabric moves messages, tagged messages, remote memory and atomics between
// programs, over TCP, UDP, shared memory and RDMA verbs, and talks to C libfabric and DAPL on the wire.
//
// A program gets one [Fabric] from [Open], and then listens or dials:
//
//	conn, err := f.Dial(ctx, server, fabric.DialOptions{})
//	if err != nil {
//		return 0, err
//	}
//	defer conn.Close()
//
// Each operation can be a blocking call on a [Conn], or an [Op] posted on a
// [Queue]. Every method is safe for concurrent use.
//
// # Promises
//
// These hold between Go peers, with the default settings.
//
//  1. One ending. Every accepted operation has exactly one final completion, and
//     every connection one final event.
//  2. Your memory comes back. After an operation ends, nothing touches its buffer.
//     After [Region.Revoke], [Region.Close] or the closing of a grant's connection
//     returns, no peer touches that memory through that key.
//  3. Honest outcomes. [ErrNotExecuted] means that the operation had no effect.
//     After any other error it may have applied, partly or late. Nothing is applied
//     twice. A message whose send succeeded arrives once and in order, or a later
//     call, such as [Conn.Close], tells the sender that it may not have.
//  4. Done means done. A write completes once applied at the target. Aligned
//     64-bit atomics are linearizable.
//  5. No endless wait. A dead peer is noticed within [Config.PeerTimeout], also on
//     an idle link. A message whose receive is posted gets past 16,000 unreceived ones.
//  6. Bounded and isolated. Memory stays within stated budgets whatever peers do, and
//     no connection can keep another from its fair share.
//  7. No polling duty. Connects, remote memory access and acknowledgments progress
//     while the target's program makes no calls.
//  8. A broken link is not a broken connection. A reset, or an outage shorter than
//     0.8 of PeerTimeout, is survived unseen while the listener is open.
//
// The manual, in the docs directory, gives the limits of each.
package fabric
