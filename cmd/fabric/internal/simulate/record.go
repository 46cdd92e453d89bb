package simulate

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/fabric/fabric/cmd/fabric/internal/view"
	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/verify/campaign"
)

// maxTail bounds the bytes of trace that are held for a page, which cannot show more.
const maxTail = 128 << 20

// checkFiles finds, before a long search, an output that could not be written or that
// would overwrite another file of the command. It changes nothing.
func (s *session) checkFiles() error {
	var taken []os.FileInfo
	if info, err := os.Stat(s.Replay); err == nil {
		taken = append(taken, info)
	}
	for _, path := range []string{s.Trace, s.HTML} {
		info, err := os.Stat(path)
		if path == "" || err == nil && !info.Mode().IsRegular() && !info.IsDir() { // to open a pipe twice would end it
			continue
		}
		file, openErr := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if openErr != nil {
			return openErr
		}
		if err != nil {
			defer os.Remove(path) //nolint:errcheck // at worst an empty file stays
		}
		if info, err = file.Stat(); errors.Join(err, file.Close()) != nil {
			return fmt.Errorf("%s cannot be written", path)
		}
		for _, other := range taken {
			if os.SameFile(info, other) {
				return fmt.Errorf("%s is given twice, and would be overwritten", path)
			}
		}
		taken = append(taken, info)
	}
	return nil
}

// record runs a scenario once more, for its trace and its page.
func (s *session) record(ctx context.Context, title string, scenario campaign.Scenario) (err error) {
	if s.Trace == "" && s.HTML == "" || ctx.Err() != nil {
		return nil
	}
	r := &recorder{file: bufio.NewWriter(io.Discard)}
	opts := campaign.Options{HTML: os.DevNull, TraceJSON: r, Title: title}
	if s.Trace != "" {
		file, createErr := os.Create(s.Trace)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		r.file.Reset(file)
	}
	if s.HTML != "" {
		r.limit, opts.HTML = maxTail, strings.TrimSuffix(s.HTML, filepath.Ext(s.HTML))+".history.html"
	}
	_, failure := campaign.Guard(ctx, func() (campaign.Result, error) { return s.run(scenario, opts) })
	if err := errors.Join(r.stop(), ctx.Err()); err != nil {
		return err
	}
	if s.Trace != "" {
		say(s.Out, "trace   %s, of %s\n", s.Trace, title)
	}
	if s.HTML == "" {
		return nil
	}
	if err := r.writePage(s.HTML, title); err != nil {
		return err
	}
	say(s.Out, "page    %s, of %s\n", s.HTML, title)
	if failure != nil && strings.Contains(failure.Error(), opts.HTML) {
		say(s.Out, "page    %s, of the history that is not linearizable\n", opts.HTML)
	}
	return nil
}

// A recorder takes a trace line by line. It never fails, as that would fail the run.
type recorder struct {
	mu      sync.Mutex // a run that is stuck or interrupted goes on after stop
	stopped bool
	file    *bufio.Writer

	limit   int // of the tail; zero to keep none
	tail    []byte
	dropped int // lines before the tail
}

func (r *recorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return len(line), nil
	}
	_, _ = r.file.Write(line) // Flush repeats the error
	if r.limit == 0 {
		return len(line), nil
	}
	if len(r.tail) > r.limit {
		cut := bytes.LastIndexByte(r.tail[:r.limit/2], '\n') + 1
		r.dropped += bytes.Count(r.tail[:cut], []byte("\n"))
		r.tail = append(r.tail[:0], r.tail[cut:]...)
	}
	r.tail = append(r.tail, line...)
	return len(line), nil
}

func (r *recorder) stop() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	return r.file.Flush()
}

// scan calls each for every record that was kept. If earlier ones were dropped, a record that
// counts them comes first.
func (r *recorder) scan(each func(trace.Record)) error {
	gap := r.dropped > 0
	return trace.Scan(io.MultiReader(bytes.NewReader(trace.AppendHeader(nil)), bytes.NewReader(r.tail)), func(record trace.Record) {
		if gap {
			gap = false
			each(trace.Record{Kind: trace.Dropped, Time: record.Time, N: int64(r.dropped - 1)}) // one was the header
		}
		each(record)
	})
}

func (r *recorder) writePage(path, title string) error {
	excerpt := view.NewExcerpt()
	err := r.scan(excerpt.Add)
	if err == nil && excerpt.Missed() {
		excerpt.Rewind()
		err = r.scan(excerpt.Add)
	}
	if err != nil {
		return err
	}
	return excerpt.Save(path, title)
}
