// Package fuzz holds the tests that search for bugs. All run whole Fabrics in the
// simulator, so each failure replays.
//
//   - The handshake is enumerated: every errno at every system call on either side,
//     and a reset at every byte in either direction.
//   - The fuzz targets play a peer that sends arbitrary bytes, in each kind of handshake
//     and after it, and a program that makes arbitrary calls or decodes arbitrary names.
//   - The properties run random workloads under random faults, and check the promises.
//
// A plain go test runs each target on its seeds. To search with one:
//
//	go test ./fuzz -run '^$' -fuzz FuzzGoFrames -fuzztime 1m -fuzzminimizetime 0
package fuzz
