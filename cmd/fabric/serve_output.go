package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/spool"
	"github.com/fabric/fabric/internal/trace"
)

// How many bytes wait for a slow reader.
const (
	maxUnreadLog   = 256 << 10
	maxUnreadTrace = 8 << 20
)

// serveOutput stands between a server and its standard streams, so that a reader that
// stalls or leaves cannot stop it.
type serveOutput struct {
	stdout, stderr *spool.Writer
}

// spoolOutput puts buffers before standard output and standard error. The standard logger and
// cmd's final error message go through them too.
func spoolOutput(cmd *cobra.Command) *serveOutput {
	signal.Ignore(syscall.SIGPIPE)
	notice := func(dropped int) []byte {
		return fmt.Appendf(nil, "fabric serve: dropped %d lines here, which were not read in time\n", dropped)
	}
	out := &serveOutput{spool.New(os.Stdout, maxUnreadLog, notice), spool.New(os.Stderr, maxUnreadLog, notice)}
	log.SetOutput(out.stderr)
	cmd.SetErr(out.stderr)
	return out
}

// flush must be called before the process exits. If one stream has dropped lines, it says so
// on the other.
func (o *serveOutput) flush() {
	tell := func(on *spool.Writer, lost int, stream string) {
		if lost > 0 {
			_, _ = fmt.Fprintf(on, "fabric serve: dropped %d lines of standard %s, which were not read in time\n", lost, stream)
		}
	}
	tell(o.stdout, o.stderr.Flush(), "error")
	tell(o.stderr, o.stdout.Flush(), "output")
	o.stderr.Flush()
}

// spoolTrace returns a writer that never waits for file, and a function to call in place of
// file.finish.
func spoolTrace(file *traceFile) (io.Writer, func(badUsage bool) error) {
	spooled := spool.New(file, maxUnreadTrace, func(dropped int) []byte {
		gap := trace.Record{Time: time.Duration(time.Now().UnixNano()), Kind: trace.Dropped, N: int64(dropped)}
		return gap.Append(nil)
	})
	return spooled, func(badUsage bool) error {
		if lost := spooled.Flush(); lost > 0 {
			log.Printf("--trace: dropped %d lines, which were not read in time", lost)
			return nil // the file is still being written to, and closes with the process
		}
		return file.finish(badUsage)
	}
}
