package sim

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/sched"
)

func (p *program) At(date time.Time) core.Time { return p.process.At(sched.At(date)) }
