package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

const (
	defaultServeAddr  = "127.0.0.1:" + defaultPort
	defaultMaxSize    = 256 << 20
	defaultMaxClients = 1024
)

func serveCommand() *cobra.Command {
	var link linkFlags
	server := service.Server{MaxSize: defaultMaxSize, Log: log.Default()}
	cmd := &cobra.Command{
		Use:   "serve [ADDR]",
		Short: "Be the far end for check and bench",
		Long: `Be the far end for check and bench, for many clients at once, until Ctrl-C.
Any other client, such as a C program, gets its messages echoed.

ADDR is host:port, and ` + defaultServeAddr + ` by default. Port 0 picks a free port.`,
		Example: `  fabric serve                               # for this machine only
  fabric serve :7471 --secret-file secret    # on every address`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if server.MaxClients < 1 {
				return errors.New("--max-clients must be at least 1")
			}
			return nil
		},
		RunE: action(func(ctx context.Context, args []string) error {
			addr := defaultServeAddr
			if len(args) > 0 {
				addr = withPort(args[0])
			}
			cfg, err := link.config()
			if err != nil {
				return err
			}
			if server.Fabric, err = fabric.Open(cfg); err != nil {
				return err
			}
			defer server.Fabric.Close()
			l, err := server.Fabric.Listen(ctx, addr, fabric.ListenOptions{})
			if err != nil {
				return err
			}
			fmt.Println("listening on", l.Addr())
			return server.Serve(ctx, l)
		}),
	}
	link.register(cmd)
	cmd.Flags().Var(&server.MaxSize, "max-size", "the longest message, and the most memory, of one client")
	cmd.Flags().IntVar(&server.MaxClients, "max-clients", defaultMaxClients, "the most connections at once")
	return cmd
}
