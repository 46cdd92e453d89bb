// Package conformance tests and benchmarks the root package through its exported API, on
// real sockets. Most of its tests also run over verbs, in a virtual machine.
package conformance
