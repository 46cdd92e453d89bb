package proto_test

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/fabric/fabric/"

// pure lists what the protocols may import: nothing that reads a clock, draws a
// random number, takes a lock or makes a system call. The program's memory is reached
// through usermem, whose only effect beyond the access is to wait for a page. Which buffer
// pooled hands out is up to the collector, but no step depends on what it held before.
var pure = []string{
	"bytes", "cmp", "container/heap", "crypto/hmac", "crypto/sha256", "encoding/binary", "fmt", "hash",
	"math", "math/bits", "net/netip", "slices", "time", module + "internal/core", module + "internal/list",
	module + "internal/mark", module + "internal/pooled", module + "internal/usermem",
}

// Packages that are pure only in part, and those parts.
var partly = map[string][]string{
	"time": {"Duration", "Microsecond", "Millisecond", "Second"},
	"fmt":  {"Sprintf"},
}

// impurities returns what is wrong with one package.
func impurities(t *testing.T, fset *token.FileSet, imports types.Importer, files []*ast.File) (found []string) {
	t.Helper()
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	if _, err := (&types.Config{Importer: imports}).Check("", fset, files, info); err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		ast.Inspect(file, func(n ast.Node) bool {
			if why := impurity(n, info); why != "" {
				found = append(found, fset.Position(n.Pos()).String()+": "+why)
			}
			return true
		})
	}
	return found
}

func impurity(n ast.Node, info *types.Info) string {
	switch n := n.(type) {
	case *ast.ImportSpec:
		path, _ := strconv.Unquote(n.Path.Value)
		if n.Name != nil || !slices.Contains(pure, path) && !strings.HasPrefix(path, module+"proto/") {
			return "import of " + path
		}
	case *ast.GoStmt:
		return "go statement"
	case *ast.SelectStmt, *ast.ChanType:
		return "channel"
	case *ast.RangeStmt:
		if _, ok := info.TypeOf(n.X).Underlying().(*types.Map); ok {
			return "map order"
		}
	case *ast.SelectorExpr:
		if pkg, ok := n.X.(*ast.Ident); ok && partly[pkg.Name] != nil && !slices.Contains(partly[pkg.Name], n.Sel.Name) {
			return "use of " + pkg.Name + "." + n.Sel.Name
		}
	}
	return ""
}

// compiled finds packages in the build cache, which is far quicker than their source.
func compiled(t *testing.T, fset *token.FileSet) types.Importer {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = file
	}
	return importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestPurity(t *testing.T) {
	fset := token.NewFileSet()
	packages := map[string][]*ast.File{}
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(fset, path, nil, 0)
		packages[filepath.Dir(path)] = append(packages[filepath.Dir(path)], file)
		return err
	})
	if err != nil || len(packages) < 2 {
		t.Fatalf("found %d packages: %v", len(packages), err)
	}
	imports := compiled(t, fset)
	for _, files := range packages {
		for _, why := range impurities(t, fset, imports, files) {
			t.Error(why)
		}
	}

	t.Run("the check can fail", func(t *testing.T) {
		const source = `package p
			import ("sync"; "time")
			func f(m map[int]int, c chan int, _ *sync.Mutex) { go time.Now(); for range m {} }`
		file, err := parser.ParseFile(fset, "impure.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		if found := impurities(t, fset, imports, []*ast.File{file}); len(found) != 5 {
			t.Errorf("want the lock, the channel, the goroutine, the clock and the map, got %q", found)
		}
	})
}
