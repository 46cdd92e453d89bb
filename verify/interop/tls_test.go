package interop

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/tlstest"
)

func TestTLSTurnsCPeersAway(t *testing.T) {
	config := tlstest.NewAuthority("test").Config("127.0.0.1")
	eachRelease(t, func(t *testing.T, r Release) {
		p := newPair(t, r, byOffset)
		l, err := p.fabric.Listen(p.ctx, "127.0.0.1:0", fabric.ListenOptions{TLS: config})
		must(t, err)
		p.c.connect(l.Addr(), nil)
		wantBytes(t, "the reject's private data", p.c.event("refused"), []byte("this listener needs TLS"))

		p = newPair(t, r, byOffset)
		addr := fmt.Sprint("127.0.0.1:", p.c.port("listen").AddrPort().Port())
		// C looks at its socket only while it waits for an event, so a dial in clear follows to end that.
		dialed := background(func() (*fabric.Conn, error) {
			conn, err := p.fabric.Dial(p.ctx, addr, fabric.DialOptions{TLS: config})
			_, _ = p.fabric.Dial(p.ctx, addr, fabric.DialOptions{Data: []byte("clear")})
			return conn, err
		})
		wantBytes(t, "the first request that C sees", p.c.event("request"), []byte("clear"))
		p.c.answerRequest("reject", nil)
		if _, err := dialed(); !errors.Is(err, fabric.ErrReset) || !strings.Contains(err.Error(), "a C peer has no TLS") {
			t.Errorf("the dial gave %v", err)
		}
	})
}
