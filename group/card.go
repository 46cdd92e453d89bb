package group

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/fabric/fabric"
)

// protocol names the version of everything that ranks send each other, directly or through a launcher.
const protocol = "fabric-group-1"

// A card is what each rank tells all others about itself.
type card struct {
	endpoint fabric.Addr // the program's
	port     uint16      // of the group's own listener, at the same IP address
	arch     string      // its GOARCH
}

// String has no spaces, at which a launcher would cut it.
func (c card) String() string { return fmt.Sprintf("%v,%d,%s", c.endpoint, c.port, c.arch) }

func (c card) listener() netip.AddrPort {
	return netip.AddrPortFrom(c.endpoint.AddrPort().Addr(), c.port)
}

func parseCard(text string) (card, error) {
	fields := strings.Split(text, ",")
	if len(fields) == 3 {
		endpoint, badAddr := netip.ParseAddrPort(fields[0])
		port, badPort := strconv.ParseUint(fields[1], 10, 16)
		if badAddr == nil && badPort == nil {
			return card{fabric.AddrFrom(endpoint), uint16(port), fields[2]}, nil
		}
	}
	return card{}, fmt.Errorf("%w: %.80q is not a rank's address", fabric.ErrProtocol, text)
}

// appendCards appends one line for each card.
func appendCards(b []byte, cards []card) []byte {
	for _, c := range cards {
		b = append(append(b, c.String()...), '\n')
	}
	return b
}

func parseCards(text string, size int) ([]card, error) {
	cards := make([]card, 0, size)
	for line := range strings.FieldsSeq(text) {
		c, err := parseCard(line)
		if err != nil {
			return nil, err
		}
		cards = append(cards, c)
	}
	if len(cards) != size {
		return nil, fmt.Errorf("%w: there are %d addresses for %d ranks", fabric.ErrProtocol, len(cards), size)
	}
	return cards, nil
}
