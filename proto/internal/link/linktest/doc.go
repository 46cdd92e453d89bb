// Package linktest has the conformance suite for reliable links, in its test files. It runs each
// kind of link on a kernel and a NIC in memory, whose traffic moves only when a test says so.
// A new kind joins by a row in the table kinds.
package linktest
