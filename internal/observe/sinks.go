package observe

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/trace"
)

// Trace returns a Sink that writes the trace of a host. After an error it writes no more.
func Trace(w io.Writer, host string) Sink {
	lines := trace.AppendHeader(nil)
	var err error
	return func(entries []Entry, dropped int) {
		var r trace.Record
		for i := range entries {
			r = trace.Observed(time.Duration(entries[i].At.UnixNano()), host, &entries[i].Observation)
			lines = r.Append(lines)
		}
		if dropped > 0 {
			lines = (&trace.Record{Time: r.Time, Host: host, Kind: trace.Dropped, N: int64(dropped)}).Append(lines)
		}
		if err == nil && len(lines) > 0 {
			_, err = w.Write(lines)
		}
		lines = lines[:0]
	}
}

var messages = [core.NumSteps]struct {
	level slog.Level
	text  string
}{
	core.HandshakeSent:     {slog.LevelDebug, "handshake message sent"},
	core.HandshakeReceived: {slog.LevelDebug, "handshake message received"},
	core.Dialing:           {slog.LevelDebug, "dialing"},
	core.DialFailed:        {slog.LevelInfo, "dial attempt failed"},
	core.Listening:         {slog.LevelInfo, "listening"},
	core.Connected:         {slog.LevelInfo, "connected"},
	core.ConnEnded:         {slog.LevelInfo, "connection ended"},
	core.LinkLost:          {slog.LevelInfo, "link lost"},
	core.Resumed:           {slog.LevelInfo, "connection resumed"},
	core.Refusing:          {slog.LevelWarn, "handshake refused"},
	core.AccessFailed:      {slog.LevelError, "remote access failed"},
	core.AcceptFailed:      {slog.LevelError, "accept failed"},
	core.PollFailed:        {slog.LevelError, "poll failed"},
}

// Log returns a Sink for the lives of connections. describe puts an error into words.
func Log(logger *slog.Logger, describe func(*core.Error) string) Sink {
	return func(entries []Entry, dropped int) {
		ctx := context.Background()
		for i := range entries {
			e := &entries[i]
			level := messages[e.Step].level
			broke := e.Err != nil && e.Err.Code != core.Closed && e.Err.Code != core.Shutdown
			if broke && (e.Step == core.ConnEnded || e.Step == core.LinkLost) {
				level = slog.LevelWarn
			}
			if logger.Enabled(ctx, level) {
				record := slog.NewRecord(e.At, level, messages[e.Step].text, 0)
				e.addAttrs(&record, describe)
				_ = logger.Handler().Handle(ctx, record) // as the Logger's own methods do
			}
		}
		if dropped > 0 {
			logger.Warn("log records dropped", "count", dropped)
		}
	}
}

func (e *Entry) addAttrs(r *slog.Record, describe func(*core.Error) string) {
	if e.Conn != 0 {
		r.AddAttrs(slog.Uint64("conn", e.Conn))
	}
	if e.Local.IsValid() {
		r.AddAttrs(slog.String("local", e.Local.String()))
	}
	if e.Peer.IsValid() {
		r.AddAttrs(slog.String("peer", e.Peer.String()))
	}
	if e.Step == core.Connected || e.Step == core.Resumed {
		r.AddAttrs(slog.String("transport", e.Name))
	} else if e.Name != "" {
		r.AddAttrs(slog.String("type", e.Name))
	}
	if e.N != 0 {
		r.AddAttrs(slog.Uint64("attempt", e.N))
	}
	if e.Err != nil {
		r.AddAttrs(slog.String("error", describe(e.Err)))
	}
}
