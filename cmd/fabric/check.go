package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/check"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

func checkCommand() *cobra.Command {
	var link linkFlags
	cmd := &cobra.Command{
		Use:   "check [ADDR]",
		Short: "Prove that a link works",
		Long: `Prove in a few seconds that the link to 'fabric serve' at ADDR works: accept and
reject, verified transfers of many sizes, and concurrent reads, writes and atomics
whose history must be linearizable. Then measure latency and bandwidth.

With no ADDR, check starts its own peer process on loopback.`,
		Example: `  fabric check
  fabric check server:7471           # over shared memory or RDMA if that works, and else over TCP
  fabric check rdma://server:7471    # through rdma_cm`,
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error { return link.tls.check(len(args) == 0) },
		RunE: action(func(ctx context.Context, args []string) error {
			return link.withRemote(ctx, args, check.MaxSize, func(remote service.Remote) error {
				return check.Run(ctx, remote, os.Stdout)
			})
		}),
	}
	link.register(cmd)
	return cmd
}
