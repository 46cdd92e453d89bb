// Package api holds the exported API, and the manual, to the record in api.txt. A line
// that a release has had there must never change or go.
package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/fabric/fabric"
	record = "api.txt"
)

// notForPrograms are the top-level folders whose exports may change: the library's own
// wiring, which is over internal types, and the tooling.
var notForPrograms = []string{"loop", "netio", "proto", "verbs", "verify"}

// unnamedResult is how the compiler leaves the result of a generic function that defers.
var unnamedResult = regexp.MustCompile(`\(#rv1 (\w+)\)`)

var update = flag.Bool("update", false, "rewrite "+record)

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(out), func(c rune) bool { return c == '\n' })
}

func TestExportedAPIIsAsRecorded(t *testing.T) {
	public := slices.DeleteFunc(goList(t, "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, module+"/..."), func(path string) bool {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, module+"/"), "/")
		return strings.Contains(path, "/internal/") || slices.Contains(notForPrograms, folder)
	})
	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var got []string
	for _, path := range public {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			got = append(got, describe(pkg.Scope().Lookup(name))...)
		}
	}
	for i, line := range got {
		got[i] = unnamedResult.ReplaceAllString(line, "$1")
	}
	if *update {
		if err := os.WriteFile(record, []byte(strings.Join(got, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	want := strings.FieldsFunc(string(recorded), func(c rune) bool { return c == '\n' || c == '\r' })
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("gone or changed, which breaks programs: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("new; to keep it for ever, run this test with -update: %s", line)
		}
	}
}

// describe returns a line for all of o that a program can depend on.
func describe(o types.Object) (lines []string) {
	if !o.Exported() {
		return nil
	}
	short := (*types.Package).Name
	if c, ok := o.(*types.Const); ok {
		return []string{fmt.Sprint(types.ObjectString(o, short), " = ", c.Val().ExactString())}
	}
	named, ok := o.Type().(*types.Named)
	if _, isType := o.(*types.TypeName); !ok || !isType {
		return []string{types.ObjectString(o, short)}
	}
	name := types.TypeString(named, short)
	if fields, ok := named.Underlying().(*types.Struct); ok {
		lines = append(lines, "type "+name+" struct")
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", name, field.Name(), types.TypeString(field.Type(), short)))
			}
		}
	} else {
		lines = append(lines, "type "+name+" "+types.TypeString(named.Underlying(), short))
	}
	for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, types.ObjectString(method.Obj(), short))
		}
	}
	return lines
}

func TestRootLinksOnlyXSys(t *testing.T) {
	modules := slices.Compact(slices.Sorted(slices.Values(goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", module))))
	if len(slices.DeleteFunc(modules, func(m string) bool { return m == module || m == "golang.org/x/sys" })) > 0 {
		t.Errorf("importing the root package links in %v", modules)
	}
}
