// Package processes tests the library between processes in network namespaces, under
// real faults.
//
// TestFaults runs the campaign's workloads and checks. Each host's Fabric, with its loops,
// timers and sockets, is in a process of its own. The workload needs one record of all
// hosts, so it stays in the test's process, and its calls travel over a Unix socket.
// Buffers and regions lie in memory that the processes share, so the checks see each byte
// that the library touches, even after a kill.
//
// TestSoak keeps up mixed traffic under resets and outages, none of which a program may
// notice. It keeps no record, so it can run for hours: each host checks what it gets as
// that arrives.
package processes
