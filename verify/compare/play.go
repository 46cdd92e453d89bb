//go:build linux

package main

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/tlstest"
)

const playCommand = "play"

// The libraries that this program can play with.
const (
	withFabric       = "fabric"
	withSleepyFabric = "fabric-no-spin"
	withSharedFabric = "fabric-shm"
	withUnix         = "unix"
	withBareRing     = "ring"
	withNet          = "net"
	withBareSocket   = "bare"

	// overTLS follows the name of fabric or net.
	overTLS = "+tls"
)

// A game is one side's part in a run.
type game struct {
	work    work
	count   int
	serving bool
	network string // of package net
	addr    string
	tls     *tls.Config // may be nil
	buf     []byte      // shared by all operations, as in the peers; filled, since untouched pages are all one page
}

// A round does n operations. On the client it returns once the server has seen them all.
type round func(n int) error

func warmUp(count int) int { return count / 10 }

// play takes "LIBRARY WORK SIZE COUNT serve|ask PORT".
func play(args []string) error {
	var (
		g                   game
		library, role, port string
		size                int
	)
	if _, err := fmt.Sscan(strings.Join(args, " "), &library, &g.work, &size, &g.count, &role, &port); err != nil {
		return err
	}
	g.serving, g.addr, g.buf = role == "serve", "127.0.0.1:"+port, bytes.Repeat([]byte{1}, size)
	library, secure := strings.CutSuffix(library, overTLS)
	if secure {
		g.tls = tlstest.NewAuthority("compare").Config("127.0.0.1")
	}
	run, err := g.prepare(library)
	if err == nil {
		err = run(warmUp(g.count))
	}
	if err != nil {
		return err
	}
	start := time.Now()
	if err := run(g.count); err != nil {
		return err
	}
	fmt.Println(time.Since(start).Seconds())
	if g.serving {
		time.Sleep(runTimeout) // the client may still need it, and then it is killed
	}
	return nil
}

func (g *game) prepare(library string) (round, error) {
	g.network = "tcp"
	switch library {
	case withUnix:
		g.network, g.addr = "unix", "@fabric-compare-"+g.addr
		return g.onNet()
	case withBareRing:
		return g.onBareRing()
	case withSharedFabric:
		return g.onFabric(fabric.Config{Transports: []string{"shm"}})
	case withSleepyFabric:
		return g.onFabric(fabric.Config{Transports: []string{"tcp"}, Spin: -1})
	case withNet:
		return g.onNet()
	case withBareSocket:
		return g.onBareSocket()
	default:
		return g.onFabric(fabric.Config{Transports: []string{"tcp"}})
	}
}

func ready() { fmt.Println("ready") }

// rally alternates sends and receives, n in all. The client starts.
func (g *game) rally(n int, send, receive func() error) (err error) {
	if g.serving {
		send, receive = receive, send
	}
	for i := 0; i < n/2 && err == nil; i++ {
		if err = send(); err == nil {
			err = receive()
		}
	}
	return err
}
