package sim

import (
	"time"

	"github.com/fabric/fabric/internal/core"
)

func (p *program) At(date time.Time) core.Time { return p.process.At(p.host.world.sched.At(date)) }
