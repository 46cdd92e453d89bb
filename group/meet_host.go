package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

const (
	// answerTimeout bounds the wait for a rank that is alive, and does not take its answer.
	answerTimeout = time.Minute

	// maxNamed is how many absent ranks an error lists.
	maxNamed = 16
)

// A meeting is rank 0's wait for all the others.
type meeting struct {
	open    context.Context // ends when the meeting has its outcome
	end     context.CancelFunc
	serving sync.WaitGroup
	silent  chan *Error // has room for the first rank that its answer does not reach

	mu      sync.Mutex
	cards   []card // the zero card stands for a rank that has not come
	present int
	refusal string // why the last rank was turned away
	answer  []byte // for everyone, once there is an outcome
	failure *Error
}

func (m *member) hostMeeting(ctx context.Context, own card) error {
	listener, err := m.fabric.Listen(ctx, m.local(m.port), fabric.ListenOptions{})
	if err != nil {
		return fmt.Errorf("rank 0 cannot hold the meeting at %s: %w", m.meeting(), err)
	}
	lasting := context.WithoutCancel(ctx)
	mt := &meeting{cards: make([]card, m.size), present: 1, silent: make(chan *Error, 1)}
	mt.cards[0], m.unanswered = own, mt.silent
	mt.open, mt.end = context.WithCancel(lasting)
	m.adjourn = func() {
		mt.serving.Wait()
		listener.Close() // only now, since a connection needs it to resume
	}

	waiting, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(mt.open, stop)
	for {
		request, err := listener.Next(waiting)
		if err != nil {
			mt.giveUp(0, err)
			break
		}
		mt.serving.Add(1)
		m.fabric.Go(lasting, func(ctx context.Context) {
			defer mt.serving.Done()
			mt.serve(ctx, request)
		})
	}
	if mt.failure != nil {
		return mt.failure
	}
	m.cards = mt.cards
	return nil
}

// serve sees one dialer through the meeting. Its ctx never ends.
func (mt *meeting) serve(ctx context.Context, request *fabric.Request) {
	var rank, size int
	var text string
	_, malformed := fmt.Sscanf(string(request.Data()), greetingFormat, &rank, &size, &text)
	c, badCard := parseCard(text)
	if malformed != nil || badCard != nil || rank < 1 || rank >= size {
		_ = request.Reject([]byte("this is a meeting of " + protocol)) // the dialer may have gone
		return
	}
	conn, err := request.Accept(mt.open, fabric.AcceptOptions{})
	if err != nil {
		return // a rank that is still there dials again
	}
	if refusal := mt.seat(rank, size, c, conn.RemoteAddr()); refusal != nil {
		_ = sendAndClose(ctx, conn, refusal.notice()) // it is no part of this job
		return
	}
	// Any other end of the rank shows at once when its neighbours dial it.
	if err := sendAndClose(ctx, conn, mt.awaitOutcome(rank, conn)); errors.Is(err, fabric.ErrUnreachable) {
		select {
		case mt.silent <- blame(rank, ErrDead, err, "rank 0 lost it as the meeting ended"):
		default:
		}
	}
}

func sendAndClose(ctx context.Context, conn *fabric.Conn, answer []byte) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return cmp.Or(conn.Send(ctx, answer), conn.Close())
}

// seat admits a rank, or returns why not. One that does not fit may have strayed from another
// job, so it fails alone.
func (mt *meeting) seat(rank, size int, c card, from fabric.Addr) (refusal *Error) {
	mt.mu.Lock()
	defer mt.mu.Unlock()
	switch {
	case size != len(mt.cards):
		refusal = blame(rank, ErrMismatch, nil, "its size is %d, and that of rank 0 is %d", size, len(mt.cards))
	case mt.cards[rank] != card{}:
		refusal = blame(rank, ErrMismatch, nil, "two processes have that rank, at %v and at %v", mt.cards[rank].endpoint, c.endpoint)
	}
	if refusal != nil {
		mt.refusal = fmt.Sprintf("; rank %d from %v was turned away, because %s", rank, from, refusal.detail)
		return refusal
	}
	mt.cards[rank] = c
	mt.present++
	if mt.present == len(mt.cards) {
		mt.conclude(nil)
	}
	return nil
}

// awaitOutcome watches a rank that has a seat, and returns the answer for it.
func (mt *meeting) awaitOutcome(rank int, conn *fabric.Conn) []byte {
	_, err := conn.Recv(mt.open, nil)
	if err == nil || errors.Is(err, fabric.ErrClosed) {
		mt.giveUp(rank, err)
	}
	mt.mu.Lock()
	defer mt.mu.Unlock()
	mt.conclude(blame(rank, ErrDead, err, "rank 0 lost it while they waited for the others"))
	return mt.answer
}

// giveUp ends the meeting because a rank waits no longer.
func (mt *meeting) giveUp(rank int, cause error) {
	mt.mu.Lock()
	defer mt.mu.Unlock()
	var absent []string
	for r, c := range mt.cards {
		if c == (card{}) && len(absent) < maxNamed {
			absent = append(absent, strconv.Itoa(r))
		}
	}
	if more := len(mt.cards) - mt.present - len(absent); more > 0 {
		absent = append(absent, fmt.Sprintf("and %d more", more))
	}
	mt.conclude(blame(slices.Index(mt.cards, card{}), ErrAbsent, cause,
		"rank %d stopped waiting with %d of %d there (absent: %s%s)", rank, mt.present, len(mt.cards), strings.Join(absent, ", "), mt.refusal))
}

// conclude sets the outcome, unless there is one. The caller holds mt.mu.
func (mt *meeting) conclude(failure *Error) {
	switch {
	case mt.answer != nil:
		return
	case failure != nil:
		mt.failure, mt.answer = failure, failure.notice()
	default:
		mt.answer = appendCards([]byte{cardsFollow}, mt.cards)
	}
	mt.end()
}
