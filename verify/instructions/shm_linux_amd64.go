package main

import (
	"cmp"
	"errors"

	"github.com/fabric/fabric"
)

// Shared memory makes no system call that the tracer could stop at. So the subject has both ends of
// such a connection, plays the far one outside of its marks, and does a round for each message of the tracer's.

var sharedPaths = []path{
	{name: "shm/queue", meaning: "to receive a message and answer it, on a queue that polls", replies: 1, samples: 3, marked: true, serve: (*subject).sharedOnQueue},
	{name: "shm/calls", meaning: "the same, in blocking calls", replies: 1, samples: 3, marked: true, serve: (*subject).sharedInCalls},
}

// A sharedEnd is one end of a connection in shared memory, and an operation of each kind on it.
type sharedEnd struct {
	subject
	queue         *fabric.Queue
	send, receive []fabric.Op
}

func (s *subject) newSharedEnd() (e *sharedEnd, err error) {
	e = &sharedEnd{subject: subject{ctx: s.ctx}}
	e.fabric, err = fabric.Open(patient("shm"))
	if err == nil {
		e.queue, err = e.fabric.NewQueue(fabric.QueueOptions{BusyPoll: true})
	}
	return e, err
}

func (s *subject) sharedPair() (near, far *sharedEnd, _ error) {
	near, nearErr := s.newSharedEnd()
	far, farErr := s.newSharedEnd()
	if err := errors.Join(nearErr, farErr); err != nil {
		return nil, nil, err
	}
	listener, err := far.fabric.Listen(s.ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		return nil, nil, err
	}
	dialed := make(chan error)
	go func() {
		conn, err := near.fabric.Dial(s.ctx, listener.Addr().String(), fabric.DialOptions{})
		near.conn = conn
		dialed <- err
	}()
	request, err := listener.Next(s.ctx)
	if err == nil {
		far.conn, err = request.Accept(s.ctx, fabric.AcceptOptions{})
	}
	err = errors.Join(err, <-dialed)
	for _, e := range []*sharedEnd{near, far} {
		e.send, e.receive = []fabric.Op{e.message(fabric.Send)}, []fabric.Op{e.message(fabric.Recv)}
	}
	return near, far, err
}

// inRounds has near answer far twice for each of the tracer's messages. Only the second time is marked,
// when the loops are as they would be in a steady exchange.
func (s *subject) inRounds(answer func(near *sharedEnd) error) error {
	near, far, err := s.sharedPair()
	round := func(mark func()) error {
		asked := far.complete(far.queue, far.send)
		mark()
		answered := answer(near)
		mark()
		return cmp.Or(asked, answered, far.complete(far.queue, far.receive))
	}
	for receive, send := s.message(fabric.Recv), s.message(fabric.Send); err == nil; {
		_, err = s.conn.Do(s.ctx, receive)
		err = cmp.Or(err, round(func() {}), round(mark))
		if err == nil {
			_, err = s.conn.Do(s.ctx, send)
		}
	}
	return err
}

func (s *subject) sharedOnQueue() error {
	return s.inRounds(func(near *sharedEnd) error {
		return cmp.Or(near.complete(near.queue, near.receive), near.complete(near.queue, near.send))
	})
}

func (s *subject) sharedInCalls() error {
	return s.inRounds(func(near *sharedEnd) error {
		_, err := near.conn.RecvTagged(s.ctx, 0, near.receive[0].Buf)
		return cmp.Or(err, near.conn.SendTagged(s.ctx, 0, near.send[0].Buf))
	})
}
