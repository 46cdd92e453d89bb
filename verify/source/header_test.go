package source

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"
)

// A reader takes the header of an if or a switch for a question, and overlooks a
// statement there that has no part in the answer.
func TestNoStatementHidesInAHeader(t *testing.T) {
	eachFile(t, func(_ string, file *ast.File, positions *token.FileSet) {
		for _, hidden := range hiddenStatements(file) {
			t.Errorf("%v: give this statement a line of its own; a header may only assign, by = or :=, something that its condition tests", positions.Position(hidden.Pos()))
		}
	})
}

func TestWhichStatementsAreHidden(t *testing.T) {
	for code, want := range map[string]int{
		"if err := f(); err != nil {}":                0,
		"if v, ok := m[k]; ok {}":                     0,
		"if s.n = f(); s.n > 3 {}":                    0,
		"if s.all = append(s.all, x); len(s.all)>1{}": 0,
		"if c := f(); c.ready() {}":                   0,
		"switch n := f(); n {}":                       0,
		"switch n := f(); { case x: case n > 0: }":    0,
		"switch v := f(); w := v.(type) {}":           0,
		"if a, b = x, y; other == nil {}":             1,
		"if n++; n > 3 {}":                            1,
		"if n += 2; n > 3 {}":                         1,
		"if f(); ok {}":                               1,
		"if c <- 1; c != nil {}":                      1,
		"if s.a = 1; s.b {}":                          1,
		"if n = 1; s.n > 0 {}":                        1,
		"if n := f(); ok { use(n) }":                  1,
		"if ok {} else if n++; done {}":               1,
		"switch n := f(); { case ok: use(n) }":        1,
		"switch f(); kind {}":                         1,
		"switch n = 1; v.(type) {}":                   1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() { "+code+" }", parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(hiddenStatements(file)); got != want {
			t.Errorf("%s: found %d, want %d", code, got, want)
		}
	}
}

func hiddenStatements(file *ast.File) (hidden []ast.Stmt) {
	for node := range ast.Preorder(file) {
		statement, conditions := header(node)
		tested := func(target ast.Expr) bool {
			return slices.ContainsFunc(conditions, func(condition ast.Node) bool { return mentions(condition, target) })
		}
		if statement != nil && !slices.ContainsFunc(assigned(statement), tested) {
			hidden = append(hidden, statement)
		}
	}
	return hidden
}

// header returns the statement in the header of an if or a switch, if there is one, and
// the expressions that choose the branch.
func header(node ast.Node) (statement ast.Stmt, conditions []ast.Node) {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init, []ast.Node{node.Cond}
	case *ast.TypeSwitchStmt:
		return node.Init, []ast.Node{node.Assign}
	case *ast.SwitchStmt:
		if node.Tag != nil {
			conditions = append(conditions, node.Tag)
		}
		for _, clause := range node.Body.List {
			for _, expression := range clause.(*ast.CaseClause).List {
				conditions = append(conditions, expression)
			}
		}
		return node.Init, conditions
	}
	return nil, nil
}

// assigned leaves out n++ and n += 1. They update a running count, which is an effect of
// its own even if the condition goes on to test the count.
func assigned(statement ast.Stmt) []ast.Expr {
	assignment, ok := statement.(*ast.AssignStmt)
	if !ok || assignment.Tok != token.DEFINE && assignment.Tok != token.ASSIGN {
		return nil
	}
	return assignment.Lhs
}

func mentions(condition ast.Node, target ast.Expr) (found bool) {
	text := types.ExprString(target)
	ast.Inspect(condition, func(node ast.Node) bool {
		if expression, ok := node.(ast.Expr); ok && types.ExprString(expression) == text {
			found = true
		}
		// The field in s.n is not the variable n, so only s is searched.
		if selector, ok := node.(*ast.SelectorExpr); ok {
			found = found || mentions(selector.X, target)
			return false
		}
		return !found
	})
	return found
}
