package linearizability

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/fabric/fabric"
)

// A Match is an operation of the model [Tags]. The result of a receive or peek is
// the Message of each send that it reported, of which only a receive with
// [fabric.Multi] has several. A send has no result.
type Match struct {
	Kind fabric.Kind // [fabric.Send], [fabric.Recv] or [fabric.Peek]

	// Receiver names the set of receives concerned, such as one end of a connection.
	// Tagged and untagged messages need different ones.
	Receiver int

	// Sender names the connection that a send uses, or the only one that a receive
	// takes messages from. A receive with 0 takes them from any.
	Sender int

	Message  uint64 // a send's name, which no other to that Receiver has
	Expected bool   // the send has [fabric.Expected]
	Tag      uint64
	Ignore   uint64
}

// Tags returns the model of message matching. Receives match in posting order, the
// messages of each sender match in sending order, and each message matches once.
//
// A client's operations count as posted in the order in which they began, so give
// one with [fabric.Chained] a client of its own. To order the operations of different
// clients as well, call [Call.Settle] when [fabric.Queue.Post] returns. For a send
// that says only that it has its place in line.
//
// End each call with the error of its completion. A receive that failed consumed
// the messages that it reports, and others only if its error is [fabric.ErrConsumed].
// [fabric.ErrNoMessage] says that none was waiting. The model does not require that
// a message arrives, only that no later one overtakes it.
//
// A send that failed, and was not received, may have held a receive for a while. Other
// messages can pass that receive meanwhile, but not those that the same sender began after
// the failure. If the receiver may have learnt of it later, leave that call unended.
func Tags() Model[Match, []uint64] { return tags{} }

type tags struct{}

type matchCall = Call[Match, []uint64]

func (tags) parts(calls []matchCall) iter.Seq[part] {
	return func(yield func(part) bool) {
		for receiver, group := range groups(calls, func(m Match) int { return m.Receiver }) {
			all := steps(group)
			p := part{name: fmt.Sprint("matching at receiver ", receiver), model: matchModel()}
			p.ops, p.origins = make([]porcupine.Operation, len(all)), make([]origin, len(all))
			for i, s := range all {
				p.ops[i], p.origins[i] = operation(s.call.client, s, s.call.began, s.latest), s.call.origin
			}
			if !yield(p) {
				return
			}
		}
	}
}

// takes reports whether the receive or peek m can match send.
func (m Match) takes(send Match) bool {
	return (m.Sender == 0 || m.Sender == send.Sender) && (m.Tag^send.Tag)&^m.Ignore == 0
}

// A step is the arrival of a message, the posting of a receive, or a look at the
// waiting messages. Each is labelled with the partners that completions showed, so
// the search has only their order to find.
type step struct {
	call     *matchCall
	index    int
	latest   int64
	partners []*step // a message's receive, or the messages that were reported
	after    []*step // must come first
	absurd   string  // why no order can explain it

	holders []*step // the failed sends that may have held this receive
	returns *step   // this step is that receive's last return to waiting
}

func (s *step) is(kind fabric.Kind) bool { return s.call.in.Kind == kind }

// placed returns the moment by which s was certainly queued.
func (s *step) placed() int64 { return min(s.call.settled, s.call.ended) }

// steps turns one receiver's calls into steps.
func steps(calls []matchCall) []*step {
	all := make([]*step, len(calls))
	messages := map[uint64]*step{}
	for i := range calls {
		s := &step{call: &calls[i], latest: never}
		all[i] = s
		if s.is(fabric.Send) {
			messages[s.call.in.Message] = s
		}
	}
	var blind []Match // receives that may have consumed what they did not report
	for _, s := range all {
		if !s.is(fabric.Send) {
			s.label(messages)
		}
		if s.is(fabric.Recv) && s.blind() {
			blind = append(blind, s.call.in)
		}
	}
	findHolders(all)
	all = slices.DeleteFunc(all, func(s *step) bool { return !s.certain(blind) })
	order(all)
	deduce(all)
	for _, s := range all {
		if len(s.holders) > 0 && len(s.partners) > 0 {
			all = append(all, &step{call: s.call, latest: s.call.ended, after: []*step{s}, returns: s})
		}
	}
	for i, s := range all {
		s.index = i
	}
	return all
}

// findHolders notes, for each receive, the sends that may have matched it and then been given up.
func findHolders(all []*step) {
	for _, failed := range all {
		if !failed.is(fabric.Send) || failed.call.done() || len(failed.partners) > 0 {
			continue
		}
		for _, s := range all {
			// A receive of several messages takes others even while one is under way.
			if !s.is(fabric.Recv) || len(s.partners) > 1 || !s.call.in.takes(failed.call.in) || s.call.ended < failed.call.began {
				continue
			}
			s.holders = append(s.holders, failed)
			if len(s.partners) == 0 { // if it found no message, that may have been on its return
				s.latest = s.call.ended
			}
		}
	}
}

// mayMiss reports whether the receive s may have been held when a message came.
func (s *step) mayMiss(message *step) bool {
	return slices.ContainsFunc(s.holders, func(failed *step) bool {
		return failed.call.in.Sender != message.call.in.Sender || !message.precedes(failed) && message.call.began < failed.call.ended
	})
}

func (s *step) blind() bool {
	c := s.call
	// A truncated message is consumed too, but it is the one that was reported.
	reported := len(c.out) > 0 && errors.Is(c.err, fabric.ErrTruncated)
	return c.ended == never || errors.Is(c.err, fabric.ErrConsumed) && !reported
}

// label ties a receive or peek to the messages that it reported.
func (s *step) label(messages map[uint64]*step) {
	s.latest = s.call.ended
	if s.is(fabric.Recv) {
		s.latest = s.placed()
	}
	for _, name := range s.call.out {
		switch m := messages[name]; {
		case m == nil || m.call.began > s.call.ended:
			s.absurd = "was not sent"
		case !s.call.in.takes(m.call.in):
			s.absurd = "does not match"
		case s.is(fabric.Recv) && len(m.partners) > 0:
			s.absurd = "was received twice"
		default:
			s.partners = append(s.partners, m)
			m.latest = min(m.latest, s.call.ended)
			if s.is(fabric.Recv) {
				m.partners = []*step{s}
			}
		}
	}
}

// certain reports whether s is known to have happened. The others are left out,
// which is sound: taking away a message that vanished, or a receive along with what
// it consumed, changes no other match.
func (s *step) certain(blind []Match) bool {
	switch {
	case s.absurd != "":
		return true
	case s.is(fabric.Send):
		mayVanish := !s.call.done() || s.call.in.Expected ||
			slices.ContainsFunc(blind, func(r Match) bool { return r.takes(s.call.in) })
		return len(s.partners) > 0 || !mayVanish
	case len(s.partners) == 0:
		return errors.Is(s.call.err, fabric.ErrNoMessage)
	default:
		return s.partners[0].certain(blind)
	}
}

func (s *step) String() string {
	in := s.call.in
	if s.returns != nil {
		return fmt.Sprint("no longer held: ", s.returns)
	}
	if s.is(fabric.Send) {
		return fmt.Sprintf("message %d arrives from %d with tag %#x", in.Message, in.Sender, in.Tag)
	}
	return fmt.Sprintf("%v tag %#x ignore %#x → %v %s", in.Kind, in.Tag, in.Ignore, s.call.out, s.absurd)
}
