//go:build !unix

package main

import "os"

// notifyTable does nothing, as this system has no SIGUSR1.
func notifyTable(chan<- os.Signal) {}
