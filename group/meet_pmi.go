package group

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/fabric/fabric/group/internal/pmi"
)

const (
	// excuseMark begins a value that holds a notice, in hexadecimal, in place of a card.
	excuseMark = "!"

	// maxExcuse is the most bytes of a notice that fit a launcher's value.
	maxExcuse = 500
)

func (m *member) meetThroughPMI(ctx context.Context) error {
	var client *pmi.Client
	var err error
	if m.pmiFD > 0 {
		client, err = pmi.Inherit(m.pmiFD)
	} else {
		client, err = pmi.Dial(ctx, m.pmiPort)
	}
	if err != nil {
		return err
	}
	defer client.Close() // with the cards in hand, a lost goodbye harms nothing
	if m.pmiID != "" {
		if m.rank, m.size, err = client.Identify(ctx, m.pmiID); err != nil {
			return err
		}
		if err := m.checkRank(launcher{rank: "the launcher's rank", size: "the launcher's size"}); err != nil {
			return err
		}
	}
	if err := client.Init(ctx); err != nil {
		return err
	}
	if m.host != "" { // the launcher was needed only for the rank and the size
		return m.meetAtRankZero(ctx)
	}
	return m.tradeCards(ctx, client)
}

// tradeCards gets every rank's card. A rank that cannot listen still takes part and says so,
// since the launcher would leave the others in its barrier.
func (m *member) tradeCards(ctx context.Context, client *pmi.Client) error {
	key := func(rank int) string { return fmt.Sprintf("%s-%d", protocol, rank) }
	own, err := m.listen(ctx)
	value := own.String()
	var failure *Error
	if err != nil {
		failure = blame(m.rank, ErrAborted, err, "it cannot listen")
		notice := failure.notice()
		value = excuseMark + hex.EncodeToString(notice[:min(len(notice), maxExcuse)])
	}
	if err := client.Put(ctx, key(m.rank), value); err != nil {
		return err
	}
	err = client.Barrier(ctx)
	switch {
	case failure != nil:
		return failure
	case err != nil:
		return blame(-1, ErrAbsent, err, "the launcher does not tell which")
	}
	m.cards = make([]card, m.size)
	for rank := range m.cards {
		value, err := client.Get(ctx, key(rank))
		if err != nil {
			return fmt.Errorf("getting the address of rank %d, which may run another program or release: %w", rank, err)
		}
		if excuse, ok := strings.CutPrefix(value, excuseMark); ok {
			notice, _ := hex.DecodeString(excuse) // parseNotice judges what is left
			return parseNotice(notice, rank)
		}
		if m.cards[rank], err = parseCard(value); err != nil {
			return err
		}
	}
	// In a large job the launcher serves some ranks much later than others, who would find them silent.
	return client.Barrier(ctx)
}
