// Command fabric checks and measures the links of package fabric.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/child"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/spool"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills

	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	if ctx.Err() != nil {
		err = interrupted(err)
	}
	stderr := cmd.ErrOrStderr()
	status := complain(stderr, cmd.CommandPath(), err)
	if spooled, ok := stderr.(*spool.Writer); ok {
		spooled.Flush()
	}
	os.Exit(status)
}

// complain tells why a command has failed, and returns the exit status.
func complain(stderr io.Writer, command string, err error) int {
	status, advice := exitUsage, fmt.Sprintf("Run '%s --help' for usage.", command)
	if errors.As(err, new(failure)) {
		status, advice = exitFailure, advise(err)
	}
	// The library's errors begin with its name, which the command's path repeats.
	text := command + ": " + strings.Replace(err.Error(), "fabric: ", "", 1) + "\n"
	if advice != "" {
		text += advice + "\n"
	}
	_, _ = io.WriteString(stderr, text) // there is nowhere else to tell
	return status
}

// interrupted replaces the error that an interruption caused by a plain "interrupted". An
// error about a file is kept, since the user must learn that output was lost.
func interrupted(err error) failure {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return failure{fmt.Errorf("interrupted; %w", file)}
	}
	return failure{errors.New("interrupted")}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fabric",
		Short: "Check and measure fabric links",
		Long: `Check and measure fabric links, to another fabric or to C libfabric.

The exit status is 0 on success, 1 on failure and 2 on bad usage.`,
		Example: `  fabric check            # try everything on this machine
  fabric serve :7471      # on one machine,
  fabric check server     # and then from another`,
		RunE:          func(*cobra.Command, []string) error { return errors.New("a command is needed, such as 'fabric check'") },
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), checkCommand(), benchCommand(), pingpongCommand(), infoCommand(), viewCommand(), simCommand(), testCommand(), versionCommand(), &cobra.Command{
		Use:    child.Command,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   action(func(context.Context, []string) error { return child.Serve() }),
	})
	root.SetVersionTemplate("fabric {{.Version}}\n")
	completeChoices(root)
	readIntegersAsDecimal(root)
	root.InitDefaultCompletionCmd()
	if shells, _, err := root.Find([]string{"completion"}); err == nil {
		shells.RunE = func(*cobra.Command, []string) error {
			return errors.New("a shell is needed: bash, fish, powershell or zsh")
		}
	}
	return root
}

// A failure is an error of a command that was used rightly. Every other error,
// cobra's included, is bad usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// action makes a command's body, which runs after PreRunE has checked the flags. An
// argument that only the library can judge, such as an address, is still bad usage.
func action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd.Context(), args)
		if err == nil || errors.Is(err, fabric.ErrInvalid) {
			return err
		}
		return failure{err}
	}
}

// advise returns what to try about err, if anything.
func advise(err error) string {
	switch {
	case errors.Is(err, fabric.ErrRefused) && strings.Contains(err.Error(), service.RDMAScheme):
		return "Is the server running, on an address of its RDMA device? On iWARP it needs 'fabric serve rdma://HOST:PORT'."
	case errors.Is(err, fabric.ErrRefused):
		return "Is the server running? By default 'fabric serve' listens only on loopback; 'fabric serve :" + defaultPort + "' listens everywhere."
	case errors.Is(err, fabric.ErrAuth) && strings.Contains(err.Error(), "secret"):
		return "Give both sides the same secret, with --secret-file or " + secretVariable + "."
	case errors.Is(err, fabric.ErrAuth):
		return "Use TLS on both sides or on neither. Each side's --tls-ca must have issued the other's --tls-cert, and the server's must name its host."
	case errors.Is(err, fabric.ErrUnreachable), errors.Is(err, fabric.ErrTimeout):
		return "The peer did not answer. Check the address, the network and any firewall; if the peer is only slow, raise --peer-timeout."
	default:
		return ""
	}
}
