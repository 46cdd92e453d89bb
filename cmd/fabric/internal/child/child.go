// Package child runs a server in a second process that cannot outlive the first.
//
// The parent writes the settings to the child's standard input, and keeps that pipe
// open. However the parent ends, the kernel closes the pipe, and the child exits.
package child

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/pemfile"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

// Command is the subcommand under which the program must call [Serve].
const Command = "loopback-peer"

// maxClients is far more than the parent, the only client meant, has at once.
const maxClients = 64

// settings travel on a pipe, because other processes can read arguments.
type settings struct {
	Secret      []byte
	TLS         pemfile.Set
	PeerTimeout time.Duration
	RDMA        fabric.RDMAConfig
	MaxSize     size.Bytes
}

// Start starts a server on loopback that shares cfg's secret, timeout and device, and the files of its TLS.
// It runs until stop is called or ctx ends.
func Start(ctx context.Context, cfg fabric.Config, files pemfile.Set, maxSize size.Bytes) (addr string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.CommandContext(ctx, self, Command)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill() // it fails only if the child has already ended
		_ = cmd.Wait()         // it reports the kill
	}
	if err = json.NewEncoder(stdin).Encode(settings{cfg.Secret, files, cfg.PeerTimeout, cfg.RDMA, maxSize}); err == nil {
		addr, err = bufio.NewReader(stdout).ReadString('\n')
	}
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("it ended before it listened (%v)", cmd.ProcessState)
	}
	return strings.TrimSpace(addr), stop, nil
}

// Serve is the child's whole life.
func Serve() error {
	// Ctrl-C reaches both processes. The parent must not see it as a dead peer.
	signal.Ignore(os.Interrupt)

	var s settings
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return fmt.Errorf("reading the settings: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error means the same as the end
		cancel()
	}()

	// The parent reports every failure itself.
	server := service.Server{MaxSize: s.MaxSize, MaxMemory: service.DefaultMemory(s.MaxSize), MaxClients: maxClients, Log: log.New(io.Discard, "", 0)}
	secure, err := s.TLS.Config()
	if err != nil {
		return err
	}
	f, err := fabric.Open(fabric.Config{Secret: s.Secret, TLS: secure, PeerTimeout: s.PeerTimeout, RDMA: s.RDMA, MaxBuffered: server.MaxBuffered()})
	if err != nil {
		return err
	}
	defer f.Abort()
	l, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	server.Fabric = f
	return server.Serve(ctx, l)
}
