package pemfile

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fabric/fabric/verify/tlstest"
)

func read(t *testing.T, content string) ([]byte, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	certificate, key := tlstest.PEM(tlstest.NewAuthority("ca").Issue("host"))
	both := string(certificate) + string(key)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(both, "\n", "\r\n"))
	for name, content := range map[string]string{
		"clean":            both,
		"byte order marks": "\ufeff" + string(certificate) + "\ufeff" + string(key),
		"CRLF":             strings.ReplaceAll(both, "\n", "\r\n"),
		"UTF-16":           wide,
		"indented":         "  " + strings.ReplaceAll(both, "\n", " \n\n\t "),
		"joined":           strings.TrimSpace(string(certificate)) + strings.TrimSpace(string(key)),
		"with remarks":     "Bag Attributes\n  name: \xe9\n" + string(certificate) + "subject=host\n" + string(key),
	} {
		got, err := read(t, content)
		if err != nil || string(got) != both {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	if config, err := (Set{Cert: []byte(both)}).Config(); err != nil || len(config.Certificates) != 1 {
		t.Errorf("a certificate and its key in one file gave %v", err)
	}
}

func TestAWrongFileIsExplained(t *testing.T) {
	issued := tlstest.NewAuthority("ca").Issue("host")
	certificate, _ := tlstest.PEM(issued)
	for cause, content := range map[string]string{
		"is empty":   "\ufeff\r\n",
		"DER":        string(issued.Certificate[0]),
		"is not PEM": "ssh-ed25519 AAAA",
		"cut short":  string(certificate) + string(certificate[:100]),
		"passphrase": string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte{1}})),
		"is longer":  strings.Repeat("\n", maxSize+1),
	} {
		if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "file.pem") {
			t.Errorf("got %v, want %q and the file's name", err, cause)
		}
	}
}
