package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/child"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
	"github.com/fabric/fabric/cmd/fabric/internal/wait"
)

const (
	defaultPort        = "7471"
	defaultPeerTimeout = 10 * time.Second
)

// linkFlags are the flags that serve, check and bench share.
type linkFlags struct {
	secretFile  fileName
	peerTimeout time.Duration
	rdma        rdmaFlags
	tls         tlsFlags
	observe     observeFlags
}

func (l *linkFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var(&l.secretFile, "secret-file", "`file` with a secret that both sides must prove (default $"+secretVariable+")")
	registerPeerTimeout(cmd, &l.peerTimeout)
	l.rdma.register(cmd)
	l.tls.register(cmd)
	l.observe.register(cmd)
}

func registerPeerTimeout(cmd *cobra.Command, timeout *time.Duration) {
	*timeout = defaultPeerTimeout
	cmd.Flags().Var((*positiveDuration)(timeout), "peer-timeout", "how long a silent peer is waited for")
}

func (l *linkFlags) config(ctx context.Context) (fabric.Config, error) {
	cfg := fabric.Config{PeerTimeout: l.peerTimeout, RDMA: l.rdma.RDMAConfig}
	if l.secretFile != "" && sameFile(string(l.secretFile), string(l.observe.trace)) {
		return cfg, errors.New("--trace would overwrite the secret file")
	}
	secret, err := wait.For(ctx, func() ([]byte, error) { return readSecret(string(l.secretFile)) })
	if err != nil {
		return cfg, err
	}
	cfg.Secret, cfg.RDMA.Unencrypted = secret, l.tls.unencryptedRDMA
	cfg.TLS, err = wait.For(ctx, func() (*tls.Config, error) { return l.tls.config(l.observe.trace) })
	return cfg, err
}

// withRemote runs work against the server that args names, or else against one of
// its own that takes sizes up to maxSize.
func (l *linkFlags) withRemote(ctx context.Context, args []string, maxSize size.Bytes, work func(service.Remote) error) error {
	cfg, err := l.config(ctx)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		expectOwn(cfg.TLS)
	}
	return l.observe.with(cfg, func(f *fabric.Fabric) error {
		remote := service.Remote{Fabric: f, WantsVerbs: l.rdma.given()}
		if len(args) > 0 {
			remote.Addr = withPort(args[0])
			l.rdma.warnIfIgnored(remote.Addr)
			return work(remote)
		}
		addr, stop, err := child.Start(ctx, cfg, l.tls.files, maxSize)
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
		scheme, host = before+"://", strings.TrimSuffix(after, "/")
		addr = scheme + host
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		return scheme + "[" + host + "]:" + defaultPort
	}
	if host != "" && !strings.Contains(host, ":") || strings.HasSuffix(host, "]") {
		return addr + ":" + defaultPort
	}
	return addr
}
