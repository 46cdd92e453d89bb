//go:build !linux

// Command compare needs Linux.
package main

import "log"

func main() { log.Fatal("compare needs Linux, for its namespace and its peers") }
