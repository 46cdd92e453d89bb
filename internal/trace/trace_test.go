package trace

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/fabric/fabric/internal/core"
)

// sample has every kind, state and field.
func sample() []Record {
	records := []Record{
		{Time: 1, Host: "a", Kind: Call, Name: "socket", FD: -1, N: -1, Error: "EMFILE"},
		{Time: 2, Host: "b", Kind: Packet, Name: "data", Peer: "a", N: 96},
		{Time: 3, Host: "a", Kind: Fault, Name: "partition", Peer: "b"},
		{Time: 4, Kind: Note, Text: "\"quoted\" \\ tab\t é </script>"},
		{Time: 5, Host: "a", Kind: Dropped, N: 7},
	}
	local, peer := netip.MustParseAddrPort("10.0.0.1:4000"), netip.MustParseAddrPort("[fd00::2]:7471")
	reset := &core.Error{Code: core.Reset, Errno: core.ECONNRESET, Detail: "why", Data: []byte("private")}
	for _, o := range []core.Observation{
		{Step: core.Listening, Local: local},
		{Step: core.AcceptFailed, Local: local, Err: &core.Error{Code: core.Limit, Errno: core.EMFILE}},
		{Step: core.PollFailed, Err: &core.Error{Detail: "poll"}},
		{Step: core.Dialing, Peer: peer, N: 1},
		{Step: core.DialFailed, Peer: peer, N: 1, Err: reset},
		{Step: core.Refusing, Peer: peer, Err: &core.Error{Code: core.Auth}},
		{Step: core.HandshakeSent, Name: "request", Peer: peer},
		{Step: core.HandshakeReceived, Name: "accept", Peer: peer, Link: math.MaxUint32},
		{Step: core.Connected, Name: "tcp", Conn: 1, Link: 9, Local: local, Peer: peer},
		{Step: core.Posted, Name: "send", Conn: 1, Seq: 1, ID: math.MaxUint64, Tag: 5, N: 64},
		{Step: core.FrameSent, Name: "message", Conn: 1, Link: 9, Seq: 1, Tag: 5, N: 64},
		{Step: core.FrameReceived, Name: "reply", Conn: 1, Link: 9, Seq: 1, ID: 3},
		{Step: core.Completed, Name: "send", Conn: 1, Seq: 1, Err: reset, NotExecuted: true},
		{Step: core.LinkLost, Conn: 1, Link: 9, Err: reset},
		{Step: core.ConnEnded, Conn: 1, Err: &core.Error{Code: core.Shutdown}},
	} {
		records = append(records, Observed(6, "a", &o))
	}
	return append(records, Record{Time: math.MaxInt64, Host: "b", Kind: Violation, Text: "two\nlines"})
}

// The file is version 1, which every later release must read.
func TestGolden(t *testing.T) {
	golden, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var written bytes.Buffer
	w := NewWriter(&written)
	w.Header()
	for _, r := range sample() {
		w.Record(r)
	}
	if !bytes.Equal(written.Bytes(), golden) {
		t.Errorf("wrote:\n%s", &written)
	}
	if read, err := Read(bytes.NewReader(golden)); err != nil || !slices.Equal(read, sample()) {
		t.Errorf("read %+v: %v", read, err)
	}
}

func TestEverythingHasAName(t *testing.T) {
	for step, names := range steps {
		if names.kind == "" || (names.kind == State) != (names.state != "") {
			t.Errorf("step %d is %+v", step, names)
		}
	}
	for code := range core.NumCodes {
		if code.String() == "" {
			t.Errorf("error code %d has no name", code)
		}
	}
}

func TestRead(t *testing.T) {
	header, note := string(AppendHeader(nil)), `{"t":1,"kind":"note"}`+"\n"
	for _, c := range []struct {
		name, input string
		records     int
		err         string
	}{
		{"only a header", header, 0, ""},
		{"CRLF, a BOM and blank lines", "\uFEFF" + strings.ReplaceAll(header+"\n"+note, "\n", "\r\n"), 1, ""},
		{"no last newline", header + strings.TrimSpace(note), 1, ""},
		{"two traces", header + note + header + note, 2, ""},
		{"a later release's additions", header + `{"kind":"weather","wind":3}`, 1, ""},
		{"empty", "", 0, "line 1: the trace is empty"},
		{"text", "hello\n", 0, "line 1: this is no trace"},
		{"no header", note, 0, "line 1: this is no trace"},
		{"another format", header + `{"format":"qlog"}` + "\n", 0, "line 2: this is no trace"},
		{"a later version", `{"format":"fabric-trace","version":2}`, 0, "line 1: the trace has version 2"},
		{"damaged", header + note + "{\"t\":\n" + note, 1, "line 3: it is no JSON object"},
		{"an array", header + "[1]\n", 0, "line 2: it is no JSON object"},
		{"a wrong type", header + `{"kind":"note","conn":-1}` + "\n", 0, `line 2: the field "conn" cannot hold this number -1`},
		{"no kind", header + "{}\n", 0, `line 2: the record has no "kind"`},
		{"before time", header + `{"t":-1,"kind":"note"}`, 0, `line 2: the time "t" is negative`},
		{"cut", header + note + note[:9], 1, "line 3: " + ErrCut.Error()},
		{"endless", header + strings.Repeat(" ", 2*maxLine), 0, "line 2: it is longer"},
	} {
		records, err := Read(strings.NewReader(c.input))
		if len(records) != c.records || (err == nil) != (c.err == "") || err != nil && !strings.HasPrefix(err.Error(), c.err) {
			t.Errorf("%s: %d records and %v, want %d and %q", c.name, len(records), err, c.records, c.err)
		}
	}
	broken := errors.New("broken")
	if _, err := Read(io.MultiReader(strings.NewReader(header), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("a failing reader gave %v", err)
	}
}

func TestTheLongestLineCanBeRead(t *testing.T) {
	long := strings.Repeat("\x01", maxLine)
	r := Record{Host: long, Kind: Kind(long), Name: long, Local: long, Peer: long, Error: long, Text: long}
	read, err := Read(bytes.NewReader(r.Append(AppendHeader(nil))))
	if err != nil || len(read) != 1 || read[0].Text != long[:maxString] {
		t.Errorf("%d records: %v", len(read), err)
	}
}
