// Package tlstest makes certificates for tests.
package tlstest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"time"
)

// Configs returns a client's and a server's configuration, for a server of the given name.
// The certificate is valid on the simulator's clock too.
func Configs(name string) (client, server *tls.Config) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err) // only a name that is not ASCII could cause it
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err) // it has just been made
	}
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &tls.Config{RootCAs: roots, ServerName: name},
		&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}
