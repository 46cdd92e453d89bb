package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

const (
	messageSize = 64
	batchSize   = 64

	// The environment tells a subject which path to run, and where its peer listens.
	pathVariable = "FABRIC_INSTRUCTIONS_PATH"
	peerVariable = "FABRIC_INSTRUCTIONS_PEER"
)

// A path is a way to reply to a message from the peer.
type path struct {
	name, meaning string
	replies       int                  // to each message
	samples       int                  // to take the median of
	marked        bool                 // the count is between two calls of mark, and not from recv to send
	serve         func(*subject) error // replies until the process is killed
}

var paths = append([]path{
	{name: "answer/queue", meaning: "from recv to the answering send, on a queue that polls", replies: 1, samples: 5, serve: (*subject).answerOnQueue},
	{name: "answer/calls", meaning: "from recv to the answering send, in blocking calls", replies: 1, samples: 5, serve: (*subject).answerInCalls},
	{name: "batch", meaning: "to post, flush and collect each send of a batch of 64", replies: batchSize, samples: 3, marked: true, serve: (*subject).sendBatches},
}, sharedPaths...)

// A subject is the process whose instructions are counted. It uses only the public API.
type subject struct {
	ctx    context.Context
	fabric *fabric.Fabric
	conn   *fabric.Conn
	done   [batchSize]fabric.Completion
}

func isSubject() bool { return os.Getenv(pathVariable) != "" }

func actAsSubject() error {
	name := os.Getenv(pathVariable)
	i := slices.IndexFunc(paths, func(p path) bool { return p.name == name })
	if i < 0 {
		return fmt.Errorf("%s names no path: %q", pathVariable, name)
	}
	// A context that can end costs more than one that cannot, and is what programs pass.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	f, err := fabric.Open(patient("tcp"))
	if err != nil {
		return err
	}
	defer f.Close()
	conn, err := f.Dial(ctx, os.Getenv(peerVariable), fabric.DialOptions{})
	if err != nil {
		return err
	}
	return paths[i].serve(&subject{ctx: ctx, fabric: f, conn: conn})
}

// patient has so long a spin that the work stays on this thread, however late the peer is.
func patient(transport string) fabric.Config {
	return fabric.Config{PeerTimeout: time.Hour, Spin: time.Hour, Transports: []string{transport}}
}

func (s *subject) message(kind fabric.Kind) fabric.Op {
	return fabric.Op{Kind: kind, Flags: fabric.Tagged, Conn: s.conn, Buf: make([]byte, messageSize)}
}

func (s *subject) answerInCalls() error {
	receive, send := s.message(fabric.Recv), s.message(fabric.Send)
	for {
		_, err := s.conn.Do(s.ctx, receive)
		if err != nil {
			return err
		}
		_, err = s.conn.Do(s.ctx, send)
		if err != nil {
			return err
		}
	}
}

func (s *subject) answerOnQueue() error {
	queue, err := s.fabric.NewQueue(fabric.QueueOptions{BusyPoll: true})
	if err != nil {
		return err
	}
	receive, send := []fabric.Op{s.message(fabric.Recv)}, []fabric.Op{s.message(fabric.Send)}
	for {
		err = s.complete(queue, receive)
		if err != nil {
			return err
		}
		err = s.complete(queue, send)
		if err != nil {
			return err
		}
	}
}

func (s *subject) sendBatches() error {
	queue, err := s.fabric.NewQueue(fabric.QueueOptions{Depth: batchSize})
	if err != nil {
		return err
	}
	receive, batch := s.message(fabric.Recv), slices.Repeat([]fabric.Op{s.message(fabric.Send)}, batchSize)
	for {
		_, err = s.conn.Do(s.ctx, receive)
		if err != nil {
			return err
		}
		mark()
		err = s.complete(queue, batch)
		mark()
		if err != nil {
			return err
		}
	}
}

// complete posts ops, and collects all of their completions.
func (s *subject) complete(queue *fabric.Queue, ops []fabric.Op) error {
	_, err := queue.Post(ops...)
	if err != nil {
		return err
	}
	n, err := queue.Wait(s.ctx, s.done[:], len(ops))
	for i := 0; i < n && err == nil; i++ {
		err = s.done[i].Err
	}
	return err
}

// mark does nothing. The tracer watches for its address.
//
//go:noinline
func mark() {}
