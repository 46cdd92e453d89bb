package main

import (
	"context"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/simulate"
)

const defaultSeeds = 1000

func simCommand() *cobra.Command {
	var opts simulate.Options
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Search for bugs in the simulator",
		Args:  cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed; {
			case given("seeds"):
			case given("duration"):
				opts.Seeds = math.MaxUint64 - opts.Seed
			case given("seed"):
				opts.Seeds = 1
			default:
				opts.Seeds = defaultSeeds
			}
			return nil
		},
		RunE: action(func(ctx context.Context, _ []string) error { return simulate.Run(ctx, opts, os.Stdout) }),
	}
	flags := cmd.Flags()
	flags.Uint64Var(&opts.Seed, "seed", 0, "the first seed")
	flags.Uint64Var(&opts.Seeds, "seeds", 0, "how many seeds to run")
	flags.Var((*positiveDuration)(&opts.Duration), "duration", "stop after this much real time")
	flags.IntVar(&opts.Failures, "failures", 1, "stop after this many failing seeds; 0 never does")
	return cmd
}
