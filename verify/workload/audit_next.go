package workload

// AuditNextTurn has the laws applied before the next turn of any loop, for a script that has just brought about a rare state.
func (r *Run) AuditNextTurn() { r.audited = min(r.audited, max(r.turns-r.auditGap(), 0)) }
