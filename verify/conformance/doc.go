// Package conformance tests and benchmarks the root package through its exported API.
// Most tests run on every backend: real sockets, verbs and the simulator.
package conformance
