package sim

// Carried returns how many bytes of TCP payload have arrived from one host at another.
func (w *World) Carried(from, to *Host) int { return from.machine.Carried(to.machine) }

// Done reports whether Wait would return at once.
func (t *Task) Done() bool { return t.task.Done() }
