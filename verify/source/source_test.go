// Package source holds the checkout to the rules that no linter can state.
package source

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// eachFile calls visit with each Go file in the checkout, whatever its build tags. The
// name is the path from the root.
func eachFile(t *testing.T, visit func(name string, file *ast.File, positions *token.FileSet)) {
	t.Helper()
	checkout, positions, files := os.DirFS("../.."), token.NewFileSet(), 0
	err := fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(name) != ".go":
			return nil
		}
		text, err := fs.ReadFile(checkout, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(positions, name, text, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files++
		visit(name, file, positions)
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
