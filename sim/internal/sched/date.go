package sched

import (
	"time"

	"github.com/fabric/fabric/internal/core"
)

// At returns what the clock reads at a date.
func (s *Scheduler) At(date time.Time) core.Time { return core.Time(date.Sub(s.epoch)) }
