package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/fabric/fabric"
)

const (
	// defaultJoinTimeout bounds a Join or a Meet whose context has no deadline.
	defaultJoinTimeout = 15 * time.Minute

	// grace is how long a rank that has failed goes on to tell the others why, or to learn it.
	grace = time.Second
)

// A Roster is the ranks of a job, which have no connections to each other yet.
type Roster struct {
	Rank     int
	Addrs    []string         // of each rank's listener, for [fabric.Fabric.Dial]
	Listener *fabric.Listener // this rank's, which the caller must close
}

// Meet is the first half of [Join], for programs that make their own connections. It waits as
// Join does, and needs no link but those to rank 0 or to the launcher. Nothing watches the ranks afterwards.
func Meet(ctx context.Context, f *fabric.Fabric, opts Options) (*Roster, error) {
	ctx, cancel := withJoinTimeout(ctx)
	defer cancel()
	m, err := meet(ctx, f, opts)
	if err != nil {
		return nil, err
	}
	m.endpoint.Abort()
	m.adjourn()
	roster := &Roster{Rank: m.rank, Listener: m.listener}
	for rank := range m.cards {
		roster.Addrs = append(roster.Addrs, m.listenerOf(rank))
	}
	return roster, nil
}

func withJoinTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, defaultJoinTimeout)
}

// A member is one rank, with its addresses and, once they have met, those of the others.
type member struct {
	placement
	fabric   *fabric.Fabric
	endpoint *fabric.Endpoint
	listener *fabric.Listener
	cards    []card

	// adjourn waits until rank 0 has answered everyone. A dead rank can hold that up, so rank 0
	// does it only after it has taken the others' connections.
	adjourn func()

	// unanswered tells rank 0 of a rank that fell silent before the meeting ended, which shows sooner
	// there than in a new dial.
	unanswered <-chan *Error
}

func (m *member) listenerOf(rank int) string { return m.scheme + m.cards[rank].listener().String() }

func meet(ctx context.Context, f *fabric.Fabric, opts Options) (*member, error) {
	p, err := opts.place(os.Getenv)
	if err != nil {
		return nil, fmt.Errorf("group: %w", err)
	}
	m := &member{placement: p, fabric: f, adjourn: func() {}}
	if p.pmiFD > 0 || p.pmiID != "" {
		err = m.meetThroughPMI(ctx)
	} else {
		err = m.meetAtRankZero(ctx)
	}
	if err == nil {
		return m, nil
	}
	m.adjourn()
	if m.endpoint != nil {
		m.endpoint.Abort()
	}
	if m.listener != nil {
		m.listener.Close()
	}
	if _, ours := errors.AsType[*Error](err); !ours {
		err = fmt.Errorf("group: %w", err)
	}
	return nil, err
}

// listen opens the program's endpoint and the group's listener.
func (m *member) listen(ctx context.Context) (_ card, err error) {
	m.endpoint, err = m.fabric.Endpoint(ctx, m.local("0"), fabric.EndpointOptions{Advertise: m.advertise})
	if errors.Is(err, fabric.ErrInvalid) {
		err = fmt.Errorf("%w (for a group, set FABRIC_ADVERTISE or Options.Advertise)", err)
	}
	if err != nil {
		return card{}, err
	}
	if m.listener, err = m.fabric.Listen(ctx, m.local("0"), fabric.ListenOptions{}); err != nil {
		return card{}, err
	}
	return card{endpoint: m.endpoint.Addr(), port: m.listener.Addr().AddrPort().Port(), arch: runtime.GOARCH}, nil
}
