package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fabric/fabric/verify/rebuild"
)

var (
	subjects = []string{"./proto/...", "./loop", "./netio", "./verbs"}
	// spared matches the fixtures of tests, and the real sides of the seams, which the simulator replaces.
	spared = regexp.MustCompile(`/(prototest|linktest)/|^netio/(\w+_\w+|runtime|files)\.go`)
)

// A site is one possible mutant.
type site struct {
	file, function, change string
	line                   int
	splices                []splice
}

func (s site) String() string {
	return fmt.Sprintf("%s:%d\t%s\t%s", s.file, s.line, s.function, s.change)
}

// A splice replaces some bytes of a file. In its text, # stands for the mutant's number.
type splice struct {
	at, cut int
	text    string
	rank    int // orders those at one place, so that they nest
}

// findSites lists every mutant of the packages that match patterns.
func findSites(root string, patterns ...string) ([]site, error) {
	cmd := exec.Command("go", append([]string{"list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles,DepOnly"}, patterns...)...)
	cmd.Dir = root
	out, err := rebuild.Output(cmd)
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	f := finder{files: token.NewFileSet(), info: &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}}
	checker := types.Config{Importer: importer.ForCompiler(f.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	for list := json.NewDecoder(bytes.NewReader(out)); list.More(); {
		var p struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
			DepOnly                 bool
		}
		if err := list.Decode(&p); err != nil {
			return nil, err
		}
		exports[p.ImportPath] = p.Export
		if p.DepOnly {
			continue
		}
		syntax, texts := make([]*ast.File, len(p.GoFiles)), make([][]byte, len(p.GoFiles))
		for i, name := range p.GoFiles {
			path := filepath.Join(p.Dir, name)
			if texts[i], err = os.ReadFile(path); err != nil {
				return nil, err
			}
			if syntax[i], err = parser.ParseFile(f.files, filepath.ToSlash(path[len(root)+1:]), texts[i], 0); err != nil {
				return nil, err
			}
		}
		if _, err := checker.Check(p.ImportPath, f.files, syntax, f.info); err != nil {
			return nil, err
		}
		for i, file := range syntax {
			f.file, f.text = f.files.File(file.Pos()), texts[i]
			for _, decl := range file.Decls {
				if function, ok := decl.(*ast.FuncDecl); ok && function.Body != nil && !spared.MatchString(f.file.Name()) {
					f.function = function.Name.Name
					ast.Inspect(function.Body, f.visit)
				}
			}
		}
	}
	return f.sites, nil
}

type finder struct {
	files    *token.FileSet
	info     *types.Info
	file     *token.File
	text     []byte
	function string
	sites    []site
}

func (f *finder) source(from, to token.Pos) string {
	return string(f.text[f.file.Offset(from):f.file.Offset(to)])
}

// add makes a site that puts text around n.
func (f *finder) add(n ast.Node, change, before, after string, inside ...splice) {
	text := strings.Join(strings.Fields(f.source(n.Pos(), n.End())), " ")
	rank := len(f.sites) + 1 // an outer node is visited first
	f.sites = append(f.sites, site{
		f.file.Name(), f.function, fmt.Sprintf("%s: %.120s", change, text), f.file.Line(n.Pos()),
		append(inside, splice{f.file.Offset(n.Pos()), 0, before, rank}, splice{f.file.Offset(n.End()), 0, after, -rank}),
	})
}

// isMark reports whether n only tells the campaign that it has been there.
func isMark(n ast.Node) bool {
	s, ok := n.(*ast.ExprStmt)
	return ok && strings.Contains(types.ExprString(s.X), ".Hit")
}

func (f *finder) visit(n ast.Node) bool {
	if e, ok := n.(ast.Expr); ok && f.info.Types[e].Value != nil || isMark(n) {
		return false // a constant has to stay one
	}
	switch n := n.(type) {
	case *ast.BlockStmt:
		f.statements(n.List)
	case *ast.CaseClause:
		f.statements(n.Body)
	case *ast.IfStmt:
		if _, binary := n.Cond.(*ast.BinaryExpr); !binary {
			f.negate(n.Cond)
		}
	case *ast.BinaryExpr:
		f.binary(n)
	}
	return true
}

func (f *finder) negate(e ast.Expr) { f.add(e, "negate", "(mutant.On(#) != (", "))") }

// opposites are the operators that replace each other.
var opposites = map[token.Token]token.Token{
	token.LSS: token.LEQ, token.LEQ: token.LSS, token.GTR: token.GEQ, token.GEQ: token.GTR, token.LAND: token.LOR, token.LOR: token.LAND,
	token.ADD: token.SUB, token.SUB: token.ADD, token.MUL: token.QUO, token.QUO: token.MUL,
	token.INC: token.DEC, token.DEC: token.INC, token.ADD_ASSIGN: token.SUB_ASSIGN, token.SUB_ASSIGN: token.ADD_ASSIGN,
}

func (f *finder) isNumber(e ast.Expr) bool {
	t, ok := f.info.TypeOf(e).Underlying().(*types.Basic)
	return ok && t.Info()&types.IsNumeric != 0
}

// isPure reports whether e calls nothing but conversions and lengths.
func (f *finder) isPure(e ast.Expr) bool {
	for n := range ast.Preorder(e) {
		call, calls := n.(*ast.CallExpr)
		if calls && !f.info.Types[call.Fun].IsType() && !isLength.MatchString(types.ExprString(call.Fun)) {
			return false
		}
	}
	return true
}

var isLength = regexp.MustCompile(`^(len|cap)$|\.Len$`)

func (f *finder) binary(e *ast.BinaryExpr) {
	swap := func(function string, second token.Token, between, after string) {
		operator := splice{at: f.file.Offset(e.OpPos), cut: len(e.Op.String()), text: between}
		f.add(e, fmt.Sprint(e.Op, " to ", opposites[e.Op]), fmt.Sprintf(" mutant.%s(#, %t, ", function, e.Op == second), after, operator)
	}
	instance := "" // a shift of a constant has no type from which to infer one
	if t, basic := f.info.TypeOf(e).(*types.Basic); basic {
		instance = "[" + types.Default(t).String() + "]"
	}
	switch op := e.Op; {
	case op == token.EQL, op == token.NEQ:
		f.negate(e)
	case op == token.LSS, op == token.LEQ:
		f.negate(e)
		swap("Below", token.LEQ, ",", ")")
	case op == token.GTR, op == token.GEQ:
		f.negate(e)
		swap("Above", token.GEQ, ",", ")")
	case op == token.LAND, op == token.LOR:
		function := "Logic"
		if f.isPure(e.Y) {
			function = "PureLogic"
		}
		swap(function, token.LOR, ", func() bool { return false ||", "})") // a line may end here
	case !f.isNumber(e):
	case op == token.ADD, op == token.SUB:
		swap("Sum"+instance, token.SUB, ",", ")")
	case op == token.MUL, op == token.QUO:
		swap("Product"+instance, token.QUO, ",", ")")
	}
}

func (f *finder) statements(list []ast.Stmt) {
	for _, s := range list {
		var operator token.Token
		var at token.Pos
		switch s := s.(type) {
		case *ast.IncDecStmt:
			operator, at = s.Tok, s.TokPos
		case *ast.AssignStmt:
			if s.Tok == token.DEFINE {
				continue
			}
			if len(s.Lhs) == 1 && s.Tok != token.ASSIGN && f.isNumber(s.Lhs[0]) {
				operator, at = s.Tok, s.TokPos
			}
		case *ast.ExprStmt, *ast.DeferStmt:
			if isMark(s) || strings.HasPrefix(f.source(s.Pos(), s.End()), "panic(") {
				continue
			}
		default:
			continue
		}
		f.add(s, "remove", "if !mutant.On(#) { ", " }")
		if other, ok := opposites[operator]; ok {
			mutated := f.source(s.Pos(), at) + other.String() + f.source(at+2, s.End())
			f.add(s, fmt.Sprint(operator, " to ", other), "if mutant.On(#) { "+mutated+" } else { ", " }")
		}
	}
}

// half returns the sites that may be studied in bulk, or else the others, from which samples are drawn. Both halves
// have mutants of the same lines, so a sample speaks for the present code, and says less about code that is yet to come.
func half(sites []site, studied bool) []site {
	return slices.DeleteFunc(slices.Clone(sites), func(s site) bool {
		return sha256.Sum256(fmt.Appendln(nil, s.file, s.function, s.change))[0]%2 == 0 != studied
	})
}

// draw returns n sites, each with the same chance. It goes by a hash of what they change, so a sample stays
// much the same while the library is edited.
func draw(sites []site, sample uint64, n int) []site {
	lots, seen := map[*site]string{}, map[string]int{}
	order := make([]*site, len(sites))
	for i, s := range sites {
		name := fmt.Sprintln(sample, s.file, s.function, s.change)
		seen[name]++
		lot := sha256.Sum256(fmt.Append(nil, name, seen[name]))
		order[i], lots[&sites[i]] = &sites[i], string(lot[:])
	}
	slices.SortFunc(order, func(a, b *site) int { return cmp.Compare(lots[a], lots[b]) })
	var drawn []site
	for i, s := range sites {
		if lots[&sites[i]] <= lots[order[min(n, len(order))-1]] {
			drawn = append(drawn, s)
		}
	}
	return drawn
}

// schemata returns, by path, the files with each site behind its switch. Their lines keep their numbers.
func schemata(root string, sites []site) (map[string]string, error) {
	splices, files := map[string][]splice{}, map[string]string{}
	for i, s := range sites {
		for _, one := range s.splices {
			one.text = strings.Replace(one.text, "(#", fmt.Sprint("(", i+1), 1)
			splices[s.file] = append(splices[s.file], one)
		}
	}
	for name, all := range splices {
		path := filepath.Join(root, name)
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		clause := regexp.MustCompile(`(?m)^package \w+`).FindIndex(text)
		all = append(all, splice{at: clause[1], text: `; import "github.com/fabric/fabric/verify/mutate/mutant"`})
		slices.SortFunc(all, func(a, b splice) int { return cmp.Or(a.at-b.at, a.rank-b.rank) })
		var out strings.Builder
		done := 0
		for _, one := range all {
			out.WriteString(string(text[done:one.at]) + one.text)
			done = one.at + one.cut
		}
		files[path] = out.String() + string(text[done:])
	}
	return files, nil
}
