package source

import (
	"go/ast"
	"go/token"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fabric/fabric"

// layers has the top-level folders from the bottom up, as docs/architecture.md does. The
// root is ".". A folder imports only itself and the layers below its own.
var layers = [][]string{
	{"internal"},
	{"proto", "netio"},
	{"verbs"},
	{"loop"},
	{"."},
	{"sim", "linearizability"},
	{"rpc", "group"},
	{"verify"},
	{"fuzz", "cmd", "examples"},
}

// fixtures set up processes, machines and certificates. They import nothing of the module
// but each other, so the tests of any layer may use them.
var fixtures = []string{"verify/cmdtest", "verify/netns", "verify/standin", "verify/tlstest", "verify/vmtest"}

func folderOf(pkg string) string {
	folder, _, _ := strings.Cut(pkg, "/")
	return folder
}

// layerOf returns -1 for a package whose folder is in no layer.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(folders []string) bool { return slices.Contains(folders, folderOf(pkg)) })
}

// mayImport takes a file and a package by their paths from the root.
func mayImport(file, pkg string) bool {
	from := path.Dir(file)
	switch {
	case slices.Contains(fixtures, from):
		return slices.Contains(fixtures, pkg)
	case slices.Contains(fixtures, pkg) && strings.HasSuffix(file, "_test.go"):
		return true
	}
	return folderOf(from) == folderOf(pkg) || layerOf(pkg) < layerOf(from)
}

func TestImportsRunOneWay(t *testing.T) {
	eachFile(t, func(name string, file *ast.File, _ *token.FileSet) {
		if layerOf(path.Dir(name)) < 0 {
			t.Errorf("%s is in no layer; add its folder here and to docs/architecture.md", name)
			return
		}
		for _, spec := range file.Imports {
			rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if pkg := path.Clean("." + rest); ours && !mayImport(name, pkg) {
				t.Errorf("%s imports %s, which is not below it", name, pkg)
			}
		}
	})
}

func TestWhichImportsAreAllowed(t *testing.T) {
	for _, c := range []struct {
		file, pkg string
		want      bool
	}{
		{"fabric.go", "loop", true},
		{"sim/world.go", "sim/internal/kernel", true},
		{"sim/run_test.go", "verify/cmdtest", true},
		{"sim/run.go", "verify/cmdtest", false},
		{"sim/run_test.go", "verify/campaign", false},
		{"example_test.go", "sim", false},
		{"internal/core/op.go", ".", false},
		{"netio/socket.go", "proto", false},
		{"verify/cmdtest/build.go", ".", false},
	} {
		if got := mayImport(c.file, c.pkg); got != c.want {
			t.Errorf("may %s import %s: got %v", c.file, c.pkg, got)
		}
	}
}

func TestInternalHoldsOnlyWhatTheProductLinks(t *testing.T) {
	list := func(args ...string) []string {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("go list %v: %v", args, err)
		}
		return strings.Fields(string(out))
	}
	linked := list("-deps", module)
	for _, pkg := range list(module + "/internal/...") {
		if !slices.Contains(linked, pkg) {
			t.Errorf("the root package does not link %s; tooling belongs under verify", pkg)
		}
	}
}
