package drills

import "github.com/fabric/fabric"

// holdsReceives has peers stall in long messages, side by side, each on a shared endpoint of its own. Half-way through a PeerTimeout each
// does one thing. It keeps its receive if that brings 4 KiB or a whole message into shared receives, or if no other peer may have the receive.
// A C peer whose message cannot be moved out of the way loses its connection.
func (d *drill) holdsReceives() {
	if d.Buffer < roomyBuffer { // 4 KiB would take too long
		return
	}
	const enough, size = 4 << 10, 8 << 10
	venue, tagged := d.venue(fabric.Config{}), flaggedOp(recvOf(1), fabric.Tagged, 0)
	finishesAnother := func(t *talk, op fabric.Op) {
		t.post(op).say(offerFrame(1, 1).flagged(flagTagged), frameOf(opBeat, 0)).hears(proceedFrame(1, 1)).say(chunkFrame(1, 1)).hears(replyFrame(1, 0, 0)).ends(nil)
	}
	cases := []struct {
		midway                 func(*talk)
		directed, alone, keeps bool
	}{
		{midway: func(t *talk) { t.say(chunkFrame(0, 1), frameOf(opTagged, 0)) }},
		{midway: func(t *talk) { finishesAnother(t, tagged) }},
		{midway: func(t *talk) { finishesAnother(t, t.fromAnyone(tagged)) }, keeps: true},
		{midway: func(t *talk) { t.say(chunkFrame(0, 1)) }, directed: true, keeps: true},
		{midway: func(t *talk) { t.say(chunkFrame(0, 1), emptyMessage) }, alone: true, keeps: true},
		{midway: func(t *talk) { t.say(chunkFrame(0, enough)) }, keeps: true},
	}
	rivalSends := func(t *talk) {
		t.goPeer(fabric.AcceptOptions{Shared: t.shared}).say(emptyMessage, lastGoodbye)
	}
	var holders []*talk
	for _, c := range cases {
		t, op := venue.sharingPeer(), recvOf(size)
		if !c.directed {
			op = t.fromAnyone(op)
		}
		holders = append(holders, t.post(op))
	}
	plain := venue.cPeer(fabric.AcceptOptions{Shared: must(venue.f.SharedEndpoint())})
	plain.post(plain.fromAnyone(recvOf(1))).say(emptyMessage.claiming(size)).settle()
	rivalSends(plain)
	holders[0].tick()
	began := d.Now()
	for _, t := range holders {
		t.say(offerFrame(0, size))
	}
	for i, t := range holders {
		t.hears(proceedFrame(0, size))
		if !cases[i].alone {
			rivalSends(t)
		}
	}
	d.sleep(began + drillTimeout/2 - d.Now())
	for i, t := range holders {
		cases[i].midway(t)
	}
	d.sleep(began + drillTimeout + 3*moment/2 - d.Now())
	for i, t := range holders {
		if cases[i].keeps {
			succeeds(t.hears().victim.Info().Err)
		} else {
			t.hears(replyFrame(0, statusAbandoned, 0))
		}
	}
	fails(plain.victim.Info().Err, fabric.ErrUnreachable, "whose receive others are waiting for")
	plain.ends(nil, nil, nil)
}
