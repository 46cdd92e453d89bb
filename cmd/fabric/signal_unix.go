//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// notifyTable sends to c each time that the user asks for the table of connections.
func notifyTable(c chan<- os.Signal) {
	signal.Ignore(syscall.SIGPIPE) // the reader may have left after the first line
	signal.Notify(c, syscall.SIGUSR1)
}
