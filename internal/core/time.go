package core

import (
	"math"
	"time"
)

// Time is a reading of a host's monotonic clock, in nanoseconds.
type Time int64

// Never is later than every reading.
const Never Time = math.MaxInt64

// Add returns t+d, or Never if that overflows.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > Never-Time(d) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// MinPeerTimeout bounds how often a peer can make us send heartbeats.
const MinPeerTimeout = 10 * time.Millisecond
