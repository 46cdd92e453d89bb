package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/spool"
)

// observeFlags let the user see inside a command's Fabric.
type observeFlags struct {
	log   string
	trace fileName

	// spooled, if set, stands for standard error in a command that must never wait for a reader.
	spooled *spool.Writer
}

var logLevels = map[string]slog.Level{"error": slog.LevelError, "warn": slog.LevelWarn, "info": slog.LevelInfo, "debug": slog.LevelDebug}

func (o *observeFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var(oneOf(&o.log, "error", "warn", "info", "debug"), "log", "log the lives of connections to standard error")
	cmd.Flags().Var(&o.trace, "trace", "write every frame and operation to this `file`, for 'fabric view'")
}

// with runs work on a Fabric that is observed as the flags ask.
func (o *observeFlags) with(cfg fabric.Config, work func(*fabric.Fabric) error) (err error) {
	var stderr io.Writer = os.Stderr
	if o.spooled != nil {
		stderr = o.spooled
	}
	if o.log != "" {
		cfg.Logger = slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: logLevels[o.log]}))
	}
	if o.trace != "" {
		var file traceFile
		if file.File, err = os.OpenFile(string(o.trace), o.traceMode()|os.O_CREATE, 0o666); err != nil {
			return fmt.Errorf("--trace: %w", err)
		}
		cfg.Trace = &file
		finish := file.finish
		if o.spooled != nil {
			cfg.Trace, finish = spoolTrace(&file)
		}
		defer func() { err = errors.Join(err, finish(errors.Is(err, fabric.ErrInvalid))) }()
	}
	f, err := fabric.Open(cfg)
	if err != nil {
		return err
	}
	defer f.Abort() // what was owed to a peer has been delivered, unless the run has failed
	return work(f)
}

// traceMode returns how to open the trace. To open a named pipe only for writing waits
// for a reader.
func (o *observeFlags) traceMode() int {
	info, err := os.Stat(string(o.trace))
	if o.spooled != nil && err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return os.O_RDWR
	}
	return os.O_WRONLY
}

// A traceFile keeps its error, which the library has nobody to tell. It replaces what
// the file held only once there is a record, so that a mistyped command loses nothing.
type traceFile struct {
	*os.File
	held    []byte
	started bool
	err     error
}

func (f *traceFile) Write(b []byte) (int, error) {
	if f.held = append(f.held, b...); f.started || bytes.Count(f.held, []byte("\n")) > 1 { // the first line is a header
		f.flush()
	}
	return len(b), f.err
}

func (f *traceFile) flush() {
	if !f.started {
		f.started = true
		_ = f.Truncate(0) // a pipe has nothing to cut
	}
	_, err := f.File.Write(f.held)
	f.held, f.err = f.held[:0], cmp.Or(f.err, err)
}

func (f *traceFile) finish(badUsage bool) error {
	if !f.started && !badUsage {
		f.flush()
	}
	return cmp.Or(f.err, f.Close())
}

func printConns(w io.Writer, conns []fabric.ConnInfo) error {
	var text strings.Builder
	text.WriteString("id\tstate\ttransport\tlocal\tremote\tbuffered\tresumed\twaiting for\n")
	for _, c := range conns {
		fmt.Fprintf(&text, "%d\t%s\t%s\t%v\t%v\t%d\t%d\t%s\n", c.ID, c.State, c.Transport, c.Local, c.Remote, c.Buffered, c.Resumptions, waitingFor(c))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return cmp.Or(err, table.Flush())
}

func waitingFor(c fabric.ConnInfo) string {
	switch {
	case c.Err != nil:
		return "its messages to be received; " + strings.TrimPrefix(c.Err.Error(), "fabric: ")
	case c.Waiting != "":
		return c.Waiting
	case c.Sending > 0:
		return fmt.Sprintf("operations to end (%d)", c.Sending)
	case c.Receiving > 0:
		return fmt.Sprintf("messages (%d)", c.Receiving)
	}
	return "nothing"
}
