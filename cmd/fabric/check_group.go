package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/mesh"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/group"
)

const defaultJoinTimeout = 15 * time.Minute

// groupFlags make check one rank of a job.
type groupFlags struct {
	on, json    bool
	joinTimeout time.Duration
}

func (g *groupFlags) register(cmd *cobra.Command) {
	g.joinTimeout = defaultJoinTimeout
	set := cmd.Flags()
	set.BoolVar(&g.on, "group", false, "be one rank of a job, and prove the link between every pair of ranks")
	set.BoolVar(&g.json, "json", false, "with --group, print one JSON object a line")
	set.Var((*positiveDuration)(&g.joinTimeout), "join-timeout", "with --group, how long to wait for all ranks to start")
}

// check finds bad usage.
func (g *groupFlags) check(cmd *cobra.Command, args []string) error {
	switch given := cmd.Flags().Changed; {
	case !g.on && (given("json") || given("join-timeout")):
		return errors.New("--json and --join-timeout need --group")
	case g.on && len(args) > 0:
		return errors.New("--group takes no ADDR; where the launcher gives the ranks no way to meet, set FABRIC_MEET")
	case g.on && given("trace"):
		return errors.New("--group takes no --trace, since the ranks would write over each other")
	}
	return nil
}

func (g *groupFlags) run(ctx context.Context, link *linkFlags) error {
	cfg, err := link.config(ctx)
	if err != nil {
		return err
	}
	if cfg.TLS != nil && len(cfg.TLS.Certificates[0].Leaf.IPAddresses) == 0 {
		expectOwn(cfg.TLS) // the ranks dial IP addresses, so this can only be a certificate for the whole job
	}
	return link.observe.with(cfg, func(f *fabric.Fabric) error {
		roster, err := g.meet(ctx, f)
		if err != nil {
			return err
		}
		host, _ := os.Hostname() // without it, the table shows the address
		rank := mesh.Rank{
			Fabric: f, Roster: roster, Host: host, PeerTimeout: link.peerTimeout,
			Fallback: service.Remote{Fabric: f, WantsVerbs: link.rdma.given()}.Fallback,
		}
		return rank.Run(ctx, func(r *mesh.Report) error {
			if g.json {
				return r.WriteJSON(os.Stdout)
			}
			return r.WriteTable(os.Stdout)
		})
	})
}

func (g *groupFlags) meet(ctx context.Context, f *fabric.Fabric) (*group.Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, g.joinTimeout)
	defer cancel()
	roster, err := group.Meet(ctx, f, group.Options{})
	switch {
	case err == nil, errors.Is(err, fabric.ErrInvalid):
		return roster, err
	case errors.Is(err, fabric.ErrAuth):
		return nil, fmt.Errorf("FAIL: %w", err)
	}
	return nil, errors.New("FAIL: " + err.Error()) // the advice for other kinds is about 'fabric serve'
}
