package sched

import (
	"time"

	"github.com/fabric/fabric/internal/core"
)

// At returns what the clock reads at a date.
func At(date time.Time) core.Time { return core.Time(date.Sub(epoch)) }
