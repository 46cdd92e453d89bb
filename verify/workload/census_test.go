package workload

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// declared returns each "package.Type" and "package.Type.field" below some folders of the module.
func declared(t *testing.T, folders ...string) map[string]bool {
	t.Helper()
	names := map[string]bool{}
	collect := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for n := range ast.Preorder(file) {
			if spec, ok := n.(*ast.TypeSpec); ok {
				name := file.Name.Name + "." + spec.Name.Name
				names[name] = true
				for part := range ast.Preorder(spec.Type) {
					if field, ok := part.(*ast.Field); ok {
						for _, id := range field.Names {
							names[name+"."+id.Name] = true
						}
					}
				}
			}
		}
		return nil
	}
	for _, folder := range folders {
		if err := filepath.WalkDir(filepath.Join("..", "..", folder), collect); err != nil {
			t.Fatal(err)
		}
	}
	return names
}

// After a rename, a check of the census would otherwise pass without looking at anything.
func TestTheCensusNamesWhatExists(t *testing.T) {
	names := declared(t, "proto", "loop", "verbs", "internal")
	for _, file := range []string{"census.go", "check_census.go"} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, quoted := range regexp.MustCompile(`"([a-z]+(\.\w+){1,2})"`).FindAllStringSubmatch(string(text), -1) {
			if name := quoted[1]; !names[name] && name != "package.Type.field" {
				t.Errorf("%s names %s, which the library does not have", file, name)
			}
		}
	}
}

// The laws under a heading that names no type would never be applied.
func TestTheLawsNameWhatExists(t *testing.T) {
	names := declared(t, "proto", "loop", "verbs", "internal")
	for heading := range lawSections() {
		if name := regexp.MustCompile(` (and far|at rest|closed)$`).ReplaceAllString(heading, ""); !names[name] && name != "constants" && !strings.HasPrefix(name, "fabric.") {
			t.Errorf("the laws have the heading %s, which the library does not have", heading)
		}
	}
}
