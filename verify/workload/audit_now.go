package workload

// AuditNow applies the laws at once. A drill calls it in a state that the regular audits would seldom meet.
func (r *Run) AuditNow() {
	if len(r.violations) == 0 {
		r.audit()
	}
}
