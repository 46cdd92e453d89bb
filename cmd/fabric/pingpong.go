package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/pingpong"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

type pingpongFlags struct {
	pingpong.Options
	provider, mode, size string
	verbose              bool
}

func pingpongCommand() *cobra.Command {
	flags := pingpongFlags{Options: pingpong.Options{Endpoint: pingpong.Dgram}, mode: "msg"}
	cmd := &cobra.Command{
		Use:   "pingpong [HOST]",
		Short: "Be a client or server for libfabric's fi_pingpong",
		Long: `Be a client of the fi_pingpong at HOST, or with no HOST its server. The far end may
be libfabric's or this one. Like libfabric's, this one busy-polls.

Nothing is negotiated: give both sides the same -e, -m, -S, -I and -c. With -p shm both
ends must be this command, and -e defaults to rdm.`,
		Example: `  fi_pingpong -p tcp -e msg -c -S all               # on one machine,
  fabric pingpong -p tcp -e msg -c -S all server    # and then from another
  fabric pingpong -p verbs -e msg -d mlx5_0 -c server
  fabric pingpong -p shm -I 100000 localhost`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if flags.provider == "shm" && !cmd.Flags().Changed("endpoint") {
				flags.Endpoint = pingpong.RDM
			}
			return flags.resolve(args)
		},
		RunE: action(func(ctx context.Context, _ []string) error { return pingpong.Run(ctx, flags.Options, os.Stdout) }),
	}
	set := cmd.Flags()
	set.VarP(oneOf(&flags.provider, "tcp", "net", "udp", "verbs", "shm"), "provider", "p", "libfabric's name for the transport (default the one that suits -e)")
	set.VarP(oneOf(&flags.Endpoint, pingpong.Msg, pingpong.RDM, pingpong.Dgram), "endpoint", "e", "the kind of endpoint")
	set.VarP(oneOf(&flags.mode, "msg", "tagged"), "mode", "m", "the kind of message")
	set.StringVarP(&flags.size, "size", "S", "", "one `size`, or 'all' (default six from 64 to 1MiB)")
	set.IntVarP(&flags.Iterations, "iterations", "I", 10, "round trips at each size")
	set.BoolVarP(&flags.Verify, "check", "c", false, "verify every byte")
	set.Uint16VarP(&flags.SourcePort, "source-port", "B", 0, fmt.Sprintf("this side's control `port` (default %d for a server, any for a client)", pingpong.DefaultPort))
	set.Uint16VarP(&flags.DestPort, "dest-port", "P", pingpong.DefaultPort, "the server's control `port`")
	set.StringVarP(&flags.Domain, "domain", "d", "", "the `interface` to take data on, or with -p verbs the device (default that of the control connection)")
	set.BoolVarP(&flags.IPv6, "ipv6", "6", false, "reach HOST by IPv6")
	set.BoolVarP(&flags.verbose, "verbose", "v", false, "log each step")
	registerPeerTimeout(cmd, &flags.PeerTimeout)
	return cmd
}

// resolve checks the flags, and completes p.Options from them.
func (p *pingpongFlags) resolve(args []string) (err error) {
	if len(args) > 0 {
		if p.Host = strings.Trim(args[0], "[] "); p.Host == "" {
			return errors.New("HOST is empty")
		}
	}
	p.Tagged, p.Verbs, p.SharedMemory = p.mode == "tagged", p.provider == "verbs", p.provider == "shm"
	p.Log = log.New(io.Discard, "", 0)
	if p.verbose {
		p.Log = log.Default()
	}
	switch dgram := p.Endpoint == pingpong.Dgram; {
	case p.Verbs && p.Endpoint != pingpong.Msg:
		return errors.New("-p verbs needs -e msg")
	case dgram && p.provider != "" && p.provider != "udp":
		return fmt.Errorf("-p %s needs -e msg or -e rdm", p.provider)
	case !dgram && p.provider == "udp":
		return errors.New("-p udp needs -e dgram")
	case dgram && p.Tagged:
		return errors.New("-m tagged needs -e msg or -e rdm, because datagrams have no tags")
	case p.Iterations < 0 || p.Iterations > math.MaxInt32:
		return fmt.Errorf("-I must be from 0 to %d", math.MaxInt32)
	}
	p.Sizes, err = p.sizes()
	return err
}

func (p *pingpongFlags) sizes() ([]int, error) {
	switch strings.ToLower(p.size) {
	case "":
		return pingpong.DefaultSizes(p.Endpoint), nil
	case "all":
		return pingpong.AllSizes(p.Endpoint), nil
	}
	n, err := size.Parse(p.size)
	if err != nil {
		return nil, fmt.Errorf("-S: %w", err)
	}
	if most := p.Endpoint.MaxSize(); int(n) > most {
		return nil, fmt.Errorf("-S: -e %s takes at most %d bytes", p.Endpoint, most)
	}
	if p.Verbs && n > pingpong.MaxVerbsSize {
		return nil, fmt.Errorf("-S: -p verbs takes at most %d bytes", pingpong.MaxVerbsSize)
	}
	return []int{int(n)}, nil
}
