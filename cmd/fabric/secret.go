package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

const (
	secretVariable = "FABRIC_SECRET"
	maxSecretFile  = 4 << 10
)

// readSecret reads a file, or with no path the variable. An empty one is a mistake that
// must not turn authentication off.
func readSecret(path string) ([]byte, error) {
	text, set := os.LookupEnv(secretVariable)
	content, source := []byte(text), "$"+secretVariable
	if path != "" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("reading the secret: %w", err)
		}
		defer file.Close()
		if content, err = io.ReadAll(io.LimitReader(file, maxSecretFile+1)); err != nil {
			return nil, fmt.Errorf("reading the secret: %w", err)
		}
		set, source = true, "the secret file "+path
	}
	if !set {
		return nil, nil
	}
	// Editors add a byte order mark and line ends without showing them.
	secret, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content) // bad UTF-16 is replaced, and is no error
	secret = bytes.TrimRight(secret, " \t\r\n")
	switch {
	case len(content) > maxSecretFile:
		return nil, fmt.Errorf("%s is longer than %v", source, size.Bytes(maxSecretFile))
	case len(secret) == 0:
		return nil, fmt.Errorf("%s is empty", source)
	}
	return secret, nil
}
