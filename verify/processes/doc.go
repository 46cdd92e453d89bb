// Package processes holds one test: the campaign's workloads and checks, between
// processes in network namespaces, under real faults.
//
// Each host's Fabric, with its loops, timers and sockets, is in a process of its own.
// The workload needs one record of all hosts, so it stays in the test's process, and
// its calls travel over a Unix socket. Buffers and regions lie in memory that the
// processes share, so the checks see each byte that the library touches, even after
// a kill.
package processes
