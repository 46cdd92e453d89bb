package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

const (
	defaultServeAddr  = "127.0.0.1:" + defaultPort
	defaultMaxSize    = 256 << 20
	defaultMaxClients = 1024

	minMemory = 1 << 20
	// ownMemory is the allowance for the process itself. The garbage collector's limit is
	// --max-memory plus this.
	ownMemory = 32 << 20
)

func serveCommand() *cobra.Command {
	var link linkFlags
	var out *serveOutput
	server := service.Server{MaxSize: defaultMaxSize, Log: log.Default()}
	cmd := &cobra.Command{
		Use:   "serve [ADDR]",
		Short: "Be the far end for check and bench",
		Long: `Be the far end for check and bench, for many clients at once, until Ctrl-C.
Any other client, such as a C program, gets its messages echoed.
When it is full, idle clients are dropped to admit new ones.
SIGUSR1 prints a table of the connections.

ADDR is host:port, and ` + defaultServeAddr + ` by default. Port 0 picks a free port.
On InfiniBand and RoCE it takes rdma:// clients on the same port. On iWARP they need
a server of their own, at rdma://host:port.`,
		Example: `  fabric serve                               # for this machine only
  fabric serve :7471 --secret-file secret    # on every address
  fabric serve rdma://10.0.0.1:7471          # only through rdma_cm`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if server.MaxClients < 1 {
				return errors.New("--max-clients must be at least 1")
			}
			if !cmd.Flags().Changed("max-memory") {
				server.MaxMemory = service.DefaultMemory(server.MaxSize)
			}
			if server.MaxMemory < minMemory {
				return fmt.Errorf("--max-memory is %v, and must be at least %v", server.MaxMemory, size.Bytes(minMemory))
			}
			if err := link.tls.check(true); err != nil {
				return err
			}
			out = spoolOutput(cmd)
			link.observe.spooled = out.stderr
			return nil
		},
		RunE: action(func(ctx context.Context, args []string) error {
			defer out.flush()
			addr := defaultServeAddr
			if len(args) > 0 {
				addr = withPort(args[0])
			}
			link.rdma.warnIfIgnored(addr)
			cfg, err := link.config(ctx)
			if err != nil {
				return err
			}
			cfg.MaxBuffered = server.MaxBuffered()
			// Garbage takes memory too, so the collector is given the limit, unless GOMEMLIMIT
			// is already lower.
			debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), int64(server.MaxMemory)+ownMemory))
			return link.observe.with(cfg, func(f *fabric.Fabric) error {
				server.Fabric = f
				return serve(ctx, &server, addr, out.stdout)
			})
		}),
	}
	link.register(cmd)
	cmd.Flags().Var(&server.MaxSize, "max-size", "the longest message, and the most memory, of one client")
	cmd.Flags().Var(&server.MaxMemory, "max-memory", "the most memory of all clients together (default 1GiB, or twice --max-size if that is more)")
	cmd.Flags().Lookup("max-memory").DefValue = "0"
	cmd.Flags().IntVar(&server.MaxClients, "max-clients", defaultMaxClients, "the most connections at once")
	return cmd
}

func serve(ctx context.Context, server *service.Server, addr string, stdout io.Writer) error {
	asked := make(chan os.Signal, 1)
	notifyTable(asked)
	l, err := server.Fabric.Listen(ctx, addr, fabric.ListenOptions{})
	if err != nil {
		return err
	}
	listeners, name := []*fabric.Listener{l}, l.Addr().String()
	switch service.Scheme(addr) {
	case "":
		listeners = append(listeners, listenBeside(ctx, server, l.Addr())...)
	case service.RDMAScheme:
		name = service.RDMAScheme + name
	}
	go printConnsWhenAsked(ctx, server.Fabric, asked, stdout)
	_, _ = fmt.Fprintln(stdout, "listening on", name) // the clients matter more than the line
	return server.Serve(ctx, listeners...)
}

func printConnsWhenAsked(ctx context.Context, f *fabric.Fabric, asked <-chan os.Signal, stdout io.Writer) {
	for {
		select {
		case <-asked:
			_ = printConns(stdout, f.Conns()) // the clients matter more than the table
		case <-ctx.Done():
			return
		}
	}
}

// listenBeside listens through rdma_cm on a TCP listener's address, if a device has
// that address and a port space of its own.
func listenBeside(ctx context.Context, server *service.Server, addr fabric.Addr) []*fabric.Listener {
	ip := addr.AddrPort().Addr().WithZone("")
	devices := slices.DeleteFunc(service.Devices(server.Fabric), func(in fabric.Info) bool {
		return !ip.IsUnspecified() && !slices.Contains(in.Addrs, ip)
	})
	if len(devices) == 0 {
		return nil
	}
	if slices.ContainsFunc(devices, func(in fabric.Info) bool { return in.Protocol == "iWARP" }) {
		server.Log.Print("rdma:// clients are not served: on iWARP their port is the TCP port; for them, run 'fabric serve rdma://HOST:PORT' on another port")
		return nil
	}
	l, err := server.Fabric.Listen(ctx, service.RDMAScheme+addr.String(), fabric.ListenOptions{})
	if err != nil {
		server.Log.Printf("rdma:// clients are not served: %v", err)
		return nil
	}
	server.Log.Print("rdma:// clients are served on the same port")
	return []*fabric.Listener{l}
}
