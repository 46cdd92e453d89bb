package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/fabric/fabric"
)

// At a meeting address, each other rank dials rank 0 with a greeting as private data, and gets one
// answer: a notice, or cardsFollow and all the cards. A rank that tires of waiting sends an empty
// message, which ends the meeting.
const (
	greetingFormat = protocol + " %d %d %s" // the rank, the size and the card
	cardsFollow    = 0                      // no notice begins so
)

func (m *member) meetAtRankZero(ctx context.Context) error {
	own, err := m.listen(ctx)
	switch {
	case err != nil:
		return err
	case m.size == 1:
		m.cards = []card{own}
		return nil
	case m.rank == 0:
		return m.hostMeeting(ctx, own)
	}
	return m.attendMeeting(ctx, own)
}

func (m *member) attendMeeting(ctx context.Context, own card) error {
	greeting := fmt.Appendf(nil, greetingFormat, m.rank, m.size, own)
	conn, err := m.fabric.Dial(ctx, m.meeting(), fabric.DialOptions{Data: greeting, WaitForListener: true})
	refusal, _ := errors.AsType[*fabric.Error](err)
	switch {
	case errors.Is(err, fabric.ErrRejected):
		return fmt.Errorf("%s is not a meeting of this release's groups, and says %q: %w", m.meeting(), refusal.Data, err)
	case err != nil && ctx.Err() != nil:
		return blame(0, ErrAbsent, err, "rank %d has waited for it", m.rank)
	case err != nil:
		return err
	}
	defer conn.Close() // this side has sent nothing that could be lost

	answer, err := conn.RecvBuffer(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		return askWhoIsAbsent(ctx, conn)
	case errors.Is(err, fabric.ErrClosed):
		return err
	case err != nil:
		return blame(0, ErrDead, err, "rank %d lost it while they waited for the others", m.rank)
	}
	defer answer.Release()
	b := answer.Bytes()
	if len(b) == 0 || b[0] != cardsFollow {
		return parseNotice(b, 0)
	}
	m.cards, err = parseCards(string(b[1:]), m.size)
	return err
}

// askWhoIsAbsent ends the meeting once ctx has ended, and returns what rank 0 knows.
func askWhoIsAbsent(ctx context.Context, conn *fabric.Conn) error {
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_ = conn.Send(asking, nil) // rank 0 may have answered and closed already
	answer := make([]byte, maxNotice)
	n, err := conn.Recv(asking, answer)
	if err != nil || n == 0 || answer[0] == cardsFollow {
		conn.Abort()
		return blame(-1, ErrAbsent, ctx.Err(), "rank 0 has not told which")
	}
	failure := parseNotice(answer[:n], 0)
	failure.Err = ctx.Err()
	return failure
}
