package fabric

import (
	"context"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/loop"
	"github.com/fabric/fabric/verbs"
)

// A Fabric owns a program's listeners, connections, queues and regions.
type Fabric struct {
	group       *loop.Group
	sys         core.Sys
	rdma        *verbs.Stack // nil if it is off
	runtime     core.Runtime
	config      core.Config
	incarnation uint64
}

// Open starts a Fabric. The zero Config works.
func Open(cfg Config) (*Fabric, error) {
	host, err := cfg.host()
	if err != nil {
		return nil, newError("open", "", err)
	}
	resolved, err := cfg.resolve(host)
	if err != nil {
		return nil, newError("open", "", err)
	}
	group, err := loop.Start(host, resolved)
	if err != nil {
		return nil, newError("open", "", err)
	}
	return &Fabric{group: group, sys: host.Sys, rdma: resolved.RDMA, runtime: host.Runtime, config: resolved.Engine, incarnation: group.Incarnation()}, nil
}

// Close aborts everything that f owns. Blocked calls and posted operations end
// with [ErrClosed]. A second Close does nothing.
//
// First it gives each [Stream] that has been closed up to [Config.PeerTimeout] to
// deliver what was written to it.
func (f *Fabric) Close() error {
	f.group.Linger(f.config.PeerTimeout)
	f.group.Close()
	return nil
}

// Go runs task in a new goroutine. Under the simulator the goroutine starts in a
// reproducible order, which a go statement's does not.
func (f *Fabric) Go(ctx context.Context, task func(context.Context)) {
	f.runtime.Go(func() { task(ctx) })
}
