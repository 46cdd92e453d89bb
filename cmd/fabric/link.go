package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/child"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

const (
	defaultPort        = "7471"
	defaultPeerTimeout = 10 * time.Second
	secretVariable     = "FABRIC_SECRET"
	maxSecretFile      = 4 << 10
)

// linkFlags are the flags that serve, check and bench share.
type linkFlags struct {
	secretFile  string
	peerTimeout time.Duration
	rdma        rdmaFlags
	observe     observeFlags
}

func (l *linkFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&l.secretFile, "secret-file", "", "`file` with a secret that both sides must prove (default $"+secretVariable+")")
	registerPeerTimeout(cmd, &l.peerTimeout)
	l.rdma.register(cmd)
	l.observe.register(cmd)
}

func registerPeerTimeout(cmd *cobra.Command, timeout *time.Duration) {
	*timeout = defaultPeerTimeout
	cmd.Flags().Var((*positiveDuration)(timeout), "peer-timeout", "how long a silent peer is waited for")
}

func (l *linkFlags) config() (fabric.Config, error) {
	secret, err := l.secret()
	return fabric.Config{Secret: secret, PeerTimeout: l.peerTimeout, RDMA: l.rdma.RDMAConfig}, err
}

func (l *linkFlags) secret() ([]byte, error) {
	const lineEnd = "\r\n"
	if l.secretFile == "" {
		return bytes.TrimRight([]byte(os.Getenv(secretVariable)), lineEnd), nil
	}
	file, err := os.Open(l.secretFile)
	if err != nil {
		return nil, fmt.Errorf("reading the secret: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSecretFile+1))
	secret := bytes.TrimRight(content, lineEnd)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the secret: %w", err)
	case len(content) > maxSecretFile:
		return nil, fmt.Errorf("the secret file %s is longer than %v", l.secretFile, size.Bytes(maxSecretFile))
	case len(secret) == 0:
		return nil, fmt.Errorf("the secret file %s is empty", l.secretFile)
	}
	return secret, nil
}

// withRemote runs work against the server that args names, or else against one of
// its own that takes sizes up to maxSize.
func (l *linkFlags) withRemote(ctx context.Context, args []string, maxSize size.Bytes, work func(service.Remote) error) error {
	cfg, err := l.config()
	if err != nil {
		return err
	}
	return l.observe.with(cfg, func(f *fabric.Fabric) error {
		remote := service.Remote{Fabric: f, WantsVerbs: l.rdma.given()}
		if len(args) > 0 {
			remote.Addr = withPort(args[0])
			l.rdma.warnIfIgnored(remote.Addr)
			return work(remote)
		}
		addr, stop, err := child.Start(ctx, cfg, maxSize)
		if err != nil {
			return fmt.Errorf("starting a peer process: %w", err)
		}
		defer stop()
		remote.Addr = addr
		return work(remote)
	})
}

// withPort adds the default port to an address that is only a host.
func withPort(addr string) string {
	addr = strings.TrimSpace(addr)
	scheme, host := "", addr
	if before, after, ok := strings.Cut(addr, "://"); ok {
		scheme, host = before+"://", after
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		return scheme + "[" + host + "]:" + defaultPort
	}
	if host != "" && !strings.Contains(host, ":") || strings.HasSuffix(host, "]") {
		return addr + ":" + defaultPort
	}
	return addr
}
