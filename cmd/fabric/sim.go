package main

import (
	"context"
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/progress"
	"github.com/fabric/fabric/cmd/fabric/internal/simulate"
)

const defaultSeeds = 1000

func simCommand() *cobra.Command {
	opts := simulate.Options{Out: os.Stdout, Progress: progress.Terminal()}
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Search for bugs in the simulator",
		Long: `Run the library on simulated hosts, on all cores, and check its promises. Each seed
draws its own operations, transports, limits and faults. A scenario that fails is shrunk
and saved.

--trace and --html record one run: the first that fails, or else the first.`,
		Example: `  fabric sim                                    # 1000 seeds
  fabric sim --seed 5000 --duration 10m
  fabric sim --seed 7 --html run.html           # one seed, as a page
  fabric sim --replay seed-7-5c0ffee1.yaml`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return settleSim(&opts, cmd.Flags().Changed) },
		RunE:    action(func(ctx context.Context, _ []string) error { return simulate.Run(ctx, opts) }),
	}
	flags := cmd.Flags()
	flags.Uint64Var(&opts.Seed, "seed", 0, "the first seed")
	flags.Uint64Var(&opts.Seeds, "seeds", 0, "how many seeds to run (default 1000; with --seed 1; with --duration no limit)")
	flags.Var((*positiveDuration)(&opts.Duration), "duration", "stop after this much real time")
	flags.Lookup("duration").DefValue = "0"
	flags.IntVar(&opts.Failures, "failures", 1, "stop after this many failing seeds; 0 never does")
	flags.StringVar(&opts.Save, "save", ".", "the `directory` for failing scenarios")
	flags.Var((*fileName)(&opts.Replay), "replay", "run the scenario in this `file`, and no seeds")
	flags.Var((*fileName)(&opts.Trace), "trace", "write a run's events to this `file`, as JSON lines")
	flags.Var((*fileName)(&opts.HTML), "html", "write a run's timeline to this `file`, as a page")
	return cmd
}

// settleSim checks the flags, and chooses the number of seeds if no flag gives it.
func settleSim(opts *simulate.Options, given func(flag string) bool) error {
	for _, flag := range []string{"seed", "seeds", "duration", "failures", "save"} {
		if given("replay") && given(flag) {
			return errors.New("--replay runs one file, so it cannot have --" + flag)
		}
	}
	switch {
	case given("seeds"):
	case given("duration"):
		opts.Seeds = max(math.MaxUint64-opts.Seed, 1)
	case given("seed"):
		opts.Seeds = 1
	default:
		opts.Seeds = defaultSeeds
	}
	switch {
	case opts.Seeds == 0:
		return errors.New("--seeds must be at least 1")
	case opts.Seeds-1 > math.MaxUint64-opts.Seed:
		return errors.New("--seeds goes past the last seed, 2^64-1")
	case opts.Save == "":
		return errors.New("--save needs the name of a directory")
	case opts.Failures < 0:
		return errors.New("--failures must be 0 or more")
	}
	return nil
}
