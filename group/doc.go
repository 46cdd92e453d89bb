// Package group lets the ranks of a job find each other and act together.
//
//	g, err := group.Join(ctx, f, group.Options{})
//	if err != nil {
//		return err
//	}
//	defer g.Close()
//
// [Join] learns the rank and the size from mpiexec, srun, torchrun or Kubernetes. The
// group uses the Fabric that it is given, and so that Fabric's transports, secret and TLS.
//
// [Group.Barrier], [Broadcast], [AllGather] and [AllReduce] are collective: every rank makes
// the same calls in the same order, one at a time. If the ranks disagree on a call, it
// succeeds on none of them.
//
// A group fails as a whole and for good: when a rank dies or aborts, when a call fails for any
// reason, or when the context of a call ends. Every rank then gets an [Error] that names the rank
// at fault. After an error, the data that the call was to write has any value.
//
// docs/group.md is the manual.
package group
