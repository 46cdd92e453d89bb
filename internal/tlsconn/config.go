// Package tlsconn is core.TLS on crypto/tls. It drives a tls.Conn through memory, so that a loop
// owns the socket, many records share a system call, and an idle connection has no goroutine.
package tlsconn

import (
	"crypto/tls"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

// Options are what a TLS needs beside the program's tls.Config.
type Options struct {
	Runtime   core.Runtime
	Simulated bool
	// ServerName is the name that was dialled. Without one, the IP address is verified.
	ServerName string
	// Admit, if set, is asked about each server.
	Admit core.Admit
	// Endpoint says that whoever dials this side may also be dialled by it.
	Endpoint bool
}

type side struct {
	Options
	config *tls.Config
}

// New returns a TLS with a copy of config.
func New(config *tls.Config, opts Options) core.TLS {
	s := &side{Options: opts}
	s.config = s.restrict(config)
	return s
}

// restrict returns a copy of config for TLS 1.3 alone.
func (s *side) restrict(config *tls.Config) *tls.Config {
	c := config.Clone()
	c.MinVersion, c.Renegotiation = tls.VersionTLS13, tls.RenegotiateNever
	// A ticket comes after the handshake, so the program's cache would be called under a loop's lock.
	c.SessionTicketsDisabled, c.ClientSessionCache = true, nil
	// The link chooses the size of each record.
	c.DynamicRecordSizingDisabled = true
	if s.Simulated {
		steady(c)
	}
	return c
}

func (s *side) Client(to core.Addr) core.TLSConn {
	c := s.newConn()
	c.begin = func() *tls.Conn {
		c.config = s.config.Clone()
		switch {
		case c.config.ServerName != "":
		case s.ServerName != "":
			c.config.ServerName = s.ServerName
		default:
			c.config.ServerName = to.IP.Addr().WithZone("").String()
		}
		return tls.Client(&c.memory, c.config)
	}
	c.server = &to
	return c
}

func (s *side) Server(local, remote netip.AddrPort) core.TLSConn {
	c := s.newConn()
	c.memory.local, c.memory.remote = local, remote
	c.begin = func() *tls.Conn {
		c.config = s.config
		if s.config.GetConfigForClient != nil {
			c.config = s.config.Clone()
			c.config.GetConfigForClient = c.configForClient
		}
		return tls.Server(&c.memory, c.config)
	}
	return c
}

// configForClient holds the configuration that the program chooses to the same restrictions.
func (c *conn) configForClient(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	chosen, err := c.side.config.GetConfigForClient(hello)
	if chosen == nil || err != nil {
		return nil, err
	}
	c.config = c.side.restrict(chosen)
	return c.config, nil
}
