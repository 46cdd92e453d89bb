package tlstest

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"
)

// An Authority issues certificates. They are valid on the simulator's clock too, and their sizes
// depend only on their names.
type Authority struct {
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

// must is for calls that only a name which is not ASCII could make fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

// NewAuthority returns the same one for the same name, in any process.
func NewAuthority(name string) *Authority {
	seed := sha256.Sum256([]byte(name))
	key, t := ed25519.NewKeyFromSeed(seed[:]), template(name)
	t.IsCA, t.BasicConstraintsValid, t.KeyUsage = true, true, x509.KeyUsageCertSign
	return &Authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, t, t, key.Public(), key)))), key}
}

// Pool returns one with only a in it.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.certificate)
	return pool
}

// PEM returns a's own certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// Issue returns a certificate with a new key, for host names and IP addresses. The first is also its subject.
func (a *Authority) Issue(names ...string) tls.Certificate {
	_, key, _ := ed25519.GenerateKey(nil) // the system's randomness never fails
	return a.IssueFor(key, names...)
}

// IssueFor is Issue with a given key.
func (a *Authority) IssueFor(key crypto.Signer, names ...string) tls.Certificate {
	t := template(names[0])
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, name)
		}
	}
	der := must(x509.CreateCertificate(rand.Reader, t, a.certificate, key.Public(), a.key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

// Config returns that of a peer with the given names, which demands a certificate from a of both clients and servers.
func (a *Authority) Config(names ...string) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{a.Issue(names...)}, RootCAs: a.Pool(), ClientCAs: a.Pool(), ClientAuth: tls.RequireAndVerifyClientCert}
}

// PEM returns a certificate and its key as the contents of two files.
func PEM(c tls.Certificate) (certificate, key []byte) {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(c.PrivateKey))})
}
