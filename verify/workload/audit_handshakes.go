package workload

// AuditHandshakes has the dials and requests of the Fabric whose turn it is audited after that turn.
func (r *Run) AuditHandshakes() { r.cued.extent = max(r.cued.extent, handshakes) }
