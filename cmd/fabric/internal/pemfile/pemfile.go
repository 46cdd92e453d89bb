// Package pemfile reads certificates and keys as people save them, and makes a tls.Config of them.
package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is several times that of a system's bundle of authorities.
const maxSize = 4 << 20

// Read returns the PEM blocks of a file, in their standard form. It allows a byte order mark, UTF-16,
// any line ends, indented lines, and text between the blocks.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxSize {
		return nil, fmt.Errorf("%s is longer than %d MiB", path, maxSize>>20)
	}
	blocks, err := clean(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return blocks, nil
}

const (
	begin = "-----BEGIN "
	// derSequence starts every certificate, key and PKCS #12 file in binary.
	derSequence = 0x30
)

func clean(content []byte) (blocks []byte, _ error) {
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content) // bad UTF-16 is replaced, and is no error
	// A file with no last line end, joined to another, has two markers on one line.
	joined := strings.ReplaceAll(string(text), begin, "\n"+begin)
	var rest []byte
	for line := range strings.FieldsFuncSeq(joined, func(r rune) bool { return r == '\r' || r == '\n' }) {
		rest = append(append(rest, strings.Trim(line, " \t\ufeff")...), '\n')
	}
	missing := bytes.Count(rest, []byte(begin))
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
			return nil, errors.New("has a key that is protected by a passphrase; 'openssl pkey' writes it without one")
		}
		blocks = append(blocks, pem.EncodeToMemory(block)...)
		missing--
	}
	switch {
	case missing > 0:
		return nil, errors.New("has a PEM block that is cut short or damaged")
	case len(blocks) > 0:
		return blocks, nil
	case len(bytes.TrimSpace(rest)) == 0:
		return nil, errors.New("is empty")
	case content[0] == derSequence:
		return nil, errors.New("is not PEM, but looks like DER or PKCS #12; openssl converts those")
	}
	return nil, errors.New("is not PEM: it has no line that starts with " + strings.TrimSpace(begin))
}

// A Set is what Read has made of the files of one side. Any may be missing.
type Set struct {
	Cert, Key, CA []byte
}

// Config returns one for both clients and servers, or nil for an empty Set. With a CA, only that is
// trusted, and a server demands certificates of its clients.
func (s Set) Config() (*tls.Config, error) {
	if s.Cert == nil && s.CA == nil {
		return nil, nil
	}
	config := new(tls.Config)
	if s.Cert != nil {
		certificate, err := s.certificate()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
		// By default a client withholds a certificate whose issuer the server does not name, and then
		// hears only that it has shown none.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
	}
	if s.CA != nil {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(s.CA) {
			return nil, errors.New("the file of --tls-ca has no certificate")
		}
		config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	}
	return config, nil
}

func (s Set) certificate() (tls.Certificate, error) {
	key := s.Key
	if key == nil {
		key = s.Cert
	}
	if s.Key == nil && !bytes.Contains(key, []byte("PRIVATE KEY-----")) {
		return tls.Certificate{}, errors.New("the file of --tls-cert has no private key, so --tls-key is needed")
	}
	certificate, err := tls.X509KeyPair(s.Cert, key)
	if err != nil {
		return certificate, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return certificate, nil
}
