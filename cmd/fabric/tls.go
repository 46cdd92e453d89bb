package main

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/pemfile"
)

// tlsFlags turn TLS on.
type tlsFlags struct {
	cert, key, ca   fileName
	unencryptedRDMA bool
	files           pemfile.Set // once they have been read
}

func (t *tlsFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.Var(&t.cert, "tls-cert", "PEM `file` with this side's certificate, and any intermediates after it; turns TLS on")
	set.Var(&t.key, "tls-key", "PEM `file` with its private key (default the file of --tls-cert)")
	set.Var(&t.ca, "tls-ca", "PEM `file` with the authorities to trust; turns TLS on, and makes a server require client certificates")
	set.BoolVar(&t.unencryptedRDMA, "unencrypted-rdma", false, "with TLS, let the data move to RDMA, where it is in clear")
}

// check finds bad usage. A server needs a certificate, also if it is the command's own peer process.
func (t *tlsFlags) check(serves bool) error {
	switch {
	case t.key != "" && t.cert == "":
		return errors.New("--tls-key needs --tls-cert")
	case serves && t.ca != "" && t.cert == "":
		return errors.New("--tls-ca needs --tls-cert here, since the server must have a certificate")
	}
	return nil
}

// config reads the files, none of which may be the given trace. It returns nil without TLS.
func (t *tlsFlags) config(trace fileName) (*tls.Config, error) {
	for _, f := range []struct {
		flag    string
		name    fileName
		content *[]byte
	}{{"--tls-cert", t.cert, &t.files.Cert}, {"--tls-key", t.key, &t.files.Key}, {"--tls-ca", t.ca, &t.files.CA}} {
		if f.name == "" {
			continue
		}
		if sameFile(string(f.name), string(trace)) {
			return nil, fmt.Errorf("--trace would overwrite the file of %s", f.flag)
		}
		var err error
		if *f.content, err = pemfile.Read(string(f.name)); err != nil {
			return nil, fmt.Errorf("%s: %w", f.flag, err)
		}
	}
	return t.files.Config()
}

// expectOwn makes a client expect the name in its own certificate, which its peer process shows too.
func expectOwn(config *tls.Config) {
	if config == nil {
		return
	}
	switch leaf := config.Certificates[0].Leaf; {
	case len(leaf.DNSNames) > 0:
		config.ServerName = leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0:
		config.ServerName = leaf.IPAddresses[0].String()
	}
}
