package conformance

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/observe"
	"github.com/fabric/fabric/internal/trace"
)

func TestLogAndTraceShowLivesAndNoSecrets(t *testing.T) {
	const secret, payload, private = "the-secret", "the-payload", "the-private-data"
	var logged, traced bytes.Buffer
	ctx := testContext(t)
	server := newSide(t, fabric.Config{
		Secret: []byte(secret), Trace: &traced,
		Logger: slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	l := listen(t, server.fabric, fabric.ListenOptions{})
	wantErr(t, errOf(dial(ctx, open(t, fabric.Config{Secret: []byte("another")}), l.Addr().String(), fabric.DialOptions{})), fabric.ErrAuth)

	accepted := acceptNext(t, l, fabric.AcceptOptions{Data: []byte(private)})
	client := must(dial(ctx, open(t, fabric.Config{Secret: []byte(secret)}), l.Addr().String(), fabric.DialOptions{Data: []byte(private)}))
	server.Conn = accepted()
	key := must(server.fabric.Register(make([]byte, 64), fabric.RegionOptions{Access: fabric.RemoteWrite})).Key()
	check(t, client.Write(ctx, key, 0, []byte(payload)))
	check(t, client.SendTagged(ctx, 77, []byte(payload)))
	must(server.RecvTagged(ctx, 77, make([]byte, 64)))
	id, peer := server.Info().ID, server.RemoteAddr()
	client.Abort()
	wantErr(t, errOf(server.Recv(ctx, nil)), fabric.ErrReset)
	check(t, server.fabric.Close())

	for _, line := range []string{
		"level=INFO msg=listening local=" + l.Addr().String(),
		`level=WARN msg="handshake refused"`,
		`level=DEBUG msg="handshake message received"`,
		fmt.Sprintf("level=INFO msg=connected conn=%d local=%v peer=%v transport=%s", id, l.Addr(), peer, over.transport),
		fmt.Sprintf(`level=WARN msg="connection ended" conn=%d local=%v peer=%v error="connection reset`, id, l.Addr(), peer),
	} {
		if !strings.Contains(logged.String(), line) {
			t.Errorf("the log lacks %s:\n%s", line, &logged)
		}
	}
	_, raw := key.Raw()
	for _, hidden := range []string{secret, payload, private, hex.EncodeToString([]byte(payload)), fmt.Sprint(raw), fmt.Sprintf("%x", raw)} {
		if strings.Contains(logged.String()+traced.String(), hidden) {
			t.Errorf("the log or the trace shows %q", hidden)
		}
	}
	var story []string
	for _, r := range must(trace.Read(&traced)) {
		if r.Tag == 77 && r.Conn == id && r.Kind != trace.Post {
			story = append(story, fmt.Sprint(r.Kind, " ", r.N))
		}
	}
	wantEqual(t, "the message's records", strings.Join(story, ", "), "frame-received 11, completion 11")
}

// A gate is a writer that takes nothing until it is opened.
type gate struct {
	bytes.Buffer
	opened chan struct{}
}

func (g *gate) Write(b []byte) (int, error) {
	<-g.opened
	return g.Buffer.Write(b)
}

func TestSlowTraceHoldsUpNothingAndCountsWhatItMissed(t *testing.T) {
	ctx, slow := testContext(t), &gate{opened: make(chan struct{})}
	release := sync.OnceFunc(func() { close(slow.opened) })
	defer release()
	client, _ := join(t, newSide(t, fabric.Config{Trace: slow}), newSide(t, fabric.Config{}))
	const peeks = observe.MaxPending + 1 // each is a post and a completion
	for range peeks {
		wantErr(t, errOf(client.Do(ctx, fabric.Op{Kind: fabric.Peek, Flags: fabric.NoWait})), fabric.ErrNoMessage)
	}
	release()
	check(t, client.fabric.Close())
	var shown, missed int64
	for _, r := range must(trace.Read(&slow.Buffer)) {
		if r.Kind == trace.Dropped {
			missed += r.N
		} else if r.Name == fabric.Peek.String() {
			shown++
		}
	}
	if missed == 0 || shown+missed < 2*peeks {
		t.Errorf("of %d records, %d are shown and %d counted as missed", 2*peeks, shown, missed)
	}
}

// A curiousHandler calls back into the Fabric that logs.
type curiousHandler struct {
	slog.Handler
	fabric chan *fabric.Fabric
	seen   chan fabric.Stats
}

func (h curiousHandler) Handle(context.Context, slog.Record) error {
	h.seen <- (<-h.fabric).Stats()
	return nil
}

func TestLoggerMayCallTheFabric(t *testing.T) {
	h := curiousHandler{slog.NewTextHandler(nil, nil), make(chan *fabric.Fabric, 1), make(chan fabric.Stats, 1)}
	f := open(t, fabric.Config{Loops: 1, Logger: slog.New(h)})
	h.fabric <- f
	must(f.Listen(testContext(t), "127.0.0.1:0", fabric.ListenOptions{}))
	wantEqual(t, "what the logger saw", <-h.seen, fabric.Stats{})
}

func TestConnsListsEachState(t *testing.T) {
	ctx := testContext(t)
	client, server := connect(t, fabric.Config{})
	states := func() (all []string) {
		for _, c := range server.fabric.Conns() {
			all = append(all, fmt.Sprintf("%s %v sending %d receiving %d", c.State, c.Remote, c.Sending, c.Receiving))
		}
		return all
	}
	wantState := func(c *fabric.Conn, state string, sending, receiving int) {
		t.Helper()
		row := fmt.Sprintf("%s %v sending %d receiving %d", state, c.RemoteAddr(), sending, receiving)
		if all := strings.Join(states(), "\n"); !strings.Contains(all, row) {
			t.Fatalf("want %s among:\n%s", row, all)
		}
	}
	must(server.queue.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Conn: server.Conn}))
	wantState(server.Conn, "open", 0, 1)

	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	endpoint := must(server.fabric.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{}))
	peer := must(endpoint.Peer(fabric.AddrFrom(silent.Addr().(*net.TCPAddr).AddrPort())))
	wantState(peer, "idle", 0, 0)
	must(server.queue.Post(fabric.Op{Kind: fabric.Send, Conn: peer}))
	wantState(peer, "connecting", 1, 0)

	check(t, client.Send(ctx, []byte("kept")))
	check(t, client.Shutdown(ctx))
	wantState(server.Conn, "ended", 0, 0)
	check(t, server.Close())
	check(t, peer.Close())
	wantEqual(t, "connections left", len(states()), 0)
}
