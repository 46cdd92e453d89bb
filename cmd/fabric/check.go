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
	var job groupFlags
	cmd := &cobra.Command{
		Use:   "check [ADDR]",
		Short: "Prove that a link works",
		Long: `Prove in a few seconds that the link to 'fabric serve' at ADDR works: accept and
reject, verified transfers of many sizes, and concurrent reads, writes and atomics
whose history must be linearizable. Then measure latency and bandwidth.

With no ADDR, check starts its own peer process on loopback.

With --group, each rank of a job runs check, and rank 0 prints a table of the links
between all of them. The rank and the size come from mpiexec, srun, torchrun or
Kubernetes, or from FABRIC_RANK and FABRIC_SIZE. Unless the launcher has PMI or
MASTER_ADDR, set FABRIC_MEET to rank 0's host and a free port.`,
		Example: `  fabric check
  fabric check server:7471           # over shared memory or RDMA if that works, and else over TCP
  fabric check rdma://server:7471    # through rdma_cm
  mpiexec -n 8 fabric check --group  # between every pair of ranks`,
		Args:    cobra.MatchAll(cobra.MaximumNArgs(1), job.check),
		PreRunE: func(_ *cobra.Command, args []string) error { return link.tls.check(len(args) == 0) },
		RunE: action(func(ctx context.Context, args []string) error {
			if job.on {
				return job.run(ctx, &link)
			}
			return link.withRemote(ctx, args, check.MaxSize, func(remote service.Remote) error {
				return check.Run(ctx, remote, os.Stdout)
			})
		}),
	}
	link.register(cmd)
	job.register(cmd)
	return cmd
}
