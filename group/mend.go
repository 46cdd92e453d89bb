package group

import (
	"context"
	"fmt"

	"github.com/fabric/fabric"
)

// A rank that has left watches nobody and passes no news on. So the ranks that remain close the ring
// over the gap: the one behind it dials the next that answers. These links carry only notices.

// mendAfter arranges that the ring is closed when a rank next to this one leaves.
func (c *connector) mendAfter(next round) {
	if c.size > 2 {
		next.ahead.onDeparture = func() { c.spawn(func() { c.dialPast(next.ahead.rank) }) }
		next.behind.onDeparture = func() { c.spawn(c.acceptMenders) }
	}
}

// dialPast watches the first rank after a departed one that is still there. One that does not
// answer may have left, and its host with it, so that is no failure.
func (c *connector) dialPast(departed int) {
	g := c.group
	for rank := (departed + 1) % c.size; rank != c.rank && g.life.Err() == nil; rank = (rank + 1) % c.size {
		conn, err := c.fabric.Dial(g.life, c.listenerOf(rank), fabric.DialOptions{Data: []byte(c.introduction(c.rank))})
		if err == nil {
			l := newLink(rank)
			l.onDeparture = func() { c.spawn(func() { c.dialPast(rank) }) }
			c.watchMended(l, conn)
			return
		}
	}
}

func (c *connector) acceptMenders() {
	life := c.group.life
	for {
		request, err := c.listener.Next(life)
		if err != nil {
			return // the group or its Fabric has ended
		}
		var job string
		var rank int
		_, err = fmt.Sscanf(string(request.Data()), protocol+" %s %d", &job, &rank)
		if err != nil || rank < 0 || rank >= c.size || string(request.Data()) != c.introduction(rank) {
			_ = request.Reject([]byte("this is a rank of another job")) // the dialer may have gone
			continue
		}
		c.spawn(func() {
			// An accept that was cut short would look like a death to a dialer that has its answer.
			if conn, err := request.Accept(context.WithoutCancel(life), fabric.AcceptOptions{}); err == nil {
				c.watchMended(newLink(rank), conn)
			}
		})
	}
}

func (c *connector) watchMended(l *link, conn *fabric.Conn) {
	if l.open(c.fabric, conn) != nil { // the Fabric has closed
		return
	}
	c.group.watch(l)
}
