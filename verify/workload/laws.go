package workload

import (
	"embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"
)

// lawFiles have the laws of the library's state, and all.txt says how they are written. They are text, compiled by
// reflection, so that they can name unexported fields and the library carries no code for them.
//
//go:embed laws
var lawFiles embed.FS

// lawSections has the lines under each heading of lawFiles.
var lawSections = sync.OnceValue(func() map[string][]string {
	var lawText []byte
	names, _ := fs.Glob(lawFiles, "laws/*.txt") // the pattern is well formed
	for _, name := range names {
		text, _ := lawFiles.ReadFile(name) // it has just been listed
		lawText = append(lawText, text...)
	}
	sections, heading := map[string][]string{}, ""
	for line := range strings.Lines(string(lawText)) {
		line, _, _ = strings.Cut(line, "//")
		if text := strings.TrimSpace(line); text != "" && line[0] == '\t' {
			sections[heading] = append(sections[heading], text)
		} else if text != "" {
			heading = text
		}
	}
	return sections
})

// An audit applies the laws to objects.
type audit struct {
	scope    [maxScope]unsafe.Pointer // a session's far end, the object, and the elements that count and sum have reached
	totals   [maxScope]int64
	defined  [maxNames]int64 // the values of the object's definitions, as far as they have been needed
	known    uint32          // has a bit for each of those
	sessions []object
	broken   []string
}

const (
	farScope = iota
	selfScope
	maxScope = 5
	maxNames = 32
)

type object struct {
	at   unsafe.Pointer
	laws *laws
}

// laws are those of one type. A session also has some for itself and its far end, and the names by which that is found.
type laws struct {
	own, paired []func(*audit)
	names       [3]number // of its link, its Fabric and its peer's
}

var compiledLaws sync.Map // by reflect.Type

func typeName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.String(), "[")
	return name
}

func lawsOf(t reflect.Type) *laws {
	if known, ok := compiledLaws.Load(t); ok {
		return known.(*laws)
	}
	name, sections, l := typeName(t), lawSections(), new(laws)
	c := lawCompiler{[]path{{of: t}, {of: t}}, map[string]definition{}}
	l.own, l.paired = c.laws(name, slices.Concat(sections["constants"], sections[name])), c.laws(name, sections[name+" and far"])
	for i, text := range []string{"terms.LinkID", "env.Incarnation", "terms.Incarnation"}[:len(l.names)*min(len(l.paired), 1)] {
		l.names[i] = c.number(parseLaw(text))
	}
	compiledLaws.Store(t, l)
	return l
}

func (a *audit) visit(o object) {
	if o.laws.paired != nil {
		a.sessions = append(a.sessions, o)
	}
	a.known = 0
	for _, law := range o.laws.own {
		a.scope[selfScope] = o.at
		law(a)
	}
	a.known = 0 // the object that has led here goes on
}

// visitor returns what visits a value of a type. An interface must hold a pointer.
func visitor(t reflect.Type) func(*audit, unsafe.Pointer) {
	laws := sync.OnceValue(func() *laws { return lawsOf(t) }) // a type can lead to itself
	return func(a *audit, p unsafe.Pointer) {
		if p != nil && t.Kind() != reflect.Interface {
			a.visit(object{p, laws()})
		} else if p != nil {
			if v := reflect.NewAt(t, p).Elem().Elem(); v.IsValid() {
				a.visit(object{v.UnsafePointer(), lawsOf(v.Type().Elem())})
			}
		}
	}
}

// pairSessions applies the laws for two ends. Those have the same name for their link, and know each other's incarnation.
func (a *audit) pairSessions() {
	ends := map[[3]int64]unsafe.Pointer{}
	for _, s := range a.sessions {
		a.scope[selfScope] = s.at
		link, own, theirs := s.laws.names[0](a), s.laws.names[1](a), s.laws.names[2](a)
		a.scope[farScope], ends[[3]int64{link, own, theirs}] = ends[[3]int64{link, theirs, own}], s.at
		for i := 0; i < 2 && link != 0 && a.scope[farScope] != nil && a.scope[farScope] != a.scope[selfScope]; i++ {
			for _, law := range s.laws.paired {
				law(a)
			}
			a.turnRound()
		}
	}
}

// A lawCompiler knows what is in an audit's scope, and the names that have been defined.
type lawCompiler struct {
	scope []path
	names map[string]definition
}

type definition struct {
	ast.Expr
	index int
}

type number = func(*audit) int64

func parseLaw(text string) ast.Expr {
	if a, b, ok := strings.Cut(text, " <=> "); ok {
		text = "!(" + a + ") == !(" + b + ")"
	}
	e, err := parser.ParseExpr(text)
	if err != nil {
		panic(fmt.Sprintf("laws: %s: %v", text, err))
	}
	return e
}

func (c lawCompiler) laws(name string, lines []string) (all []func(*audit)) {
	for _, line := range lines {
		if defined, text, ok := strings.Cut(line, " := "); ok {
			c.names[defined] = definition{parseLaw(text), len(c.names)}
		} else {
			all = append(all, c.law(name+": "+line, line))
		}
	}
	return all
}

func (c lawCompiler) law(title, text string) func(*audit) {
	if condition, rest, ok := strings.Cut(text, " => "); ok {
		holds, then := c.number(parseLaw(condition)), c.law(title, rest)
		return func(a *audit) {
			if holds(a) != 0 {
				then(a)
			}
		}
	}
	if path, ok := strings.CutPrefix(text, "visit "); ok {
		each, element := c.elements(parseLaw(path))
		visit := visitor(element.of)
		return func(a *audit) { each(a, visit) }
	}
	e := parseLaw(text)
	holds := c.number(e)
	return func(a *audit) {
		if holds(a) != 0 {
			return
		}
		values := ""
		if sides, ok := e.(*ast.BinaryExpr); ok {
			values = fmt.Sprintf(" (%d and %d)", c.number(sides.X)(a), c.number(sides.Y)(a))
		}
		a.broken = append(a.broken, title+values)
	}
}

func truth(b bool) int64 { return int64(count(b)) }

// combine returns x op y. Each operator has its own closure, which spares the audits a call for each.
func combine(x number, op token.Token, y number) number {
	switch op {
	case token.ADD:
		return func(a *audit) int64 { return x(a) + y(a) }
	case token.SUB:
		return func(a *audit) int64 { return x(a) - y(a) }
	case token.MUL:
		return func(a *audit) int64 { return x(a) * y(a) }
	case token.QUO:
		return func(a *audit) int64 { return x(a) / y(a) }
	case token.REM:
		return func(a *audit) int64 { return x(a) % y(a) }
	case token.SHL:
		return func(a *audit) int64 { return x(a) << y(a) }
	case token.EQL:
		return func(a *audit) int64 { return truth(x(a) == y(a)) }
	case token.NEQ:
		return func(a *audit) int64 { return truth(x(a) != y(a)) }
	case token.LSS:
		return func(a *audit) int64 { return truth(x(a) < y(a)) }
	case token.LEQ:
		return func(a *audit) int64 { return truth(x(a) <= y(a)) }
	case token.GTR:
		return func(a *audit) int64 { return truth(x(a) > y(a)) }
	case token.GEQ:
		return func(a *audit) int64 { return truth(x(a) >= y(a)) }
	case token.LAND:
		return func(a *audit) int64 { return truth(x(a) != 0 && y(a) != 0) }
	case token.LOR:
		return func(a *audit) int64 { return truth(x(a) != 0 || y(a) != 0) }
	default:
		panic(fmt.Sprintf("laws: there is no operator %v", op))
	}
}

func (c lawCompiler) number(e ast.Expr) number {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return c.number(e.X)
	case *ast.BasicLit:
		n, _ := strconv.ParseInt(e.Value, 0, 64) // the parser has read it
		return func(*audit) int64 { return n }
	case *ast.UnaryExpr:
		x := c.number(e.X)
		return func(a *audit) int64 { return truth(x(a) == 0) }
	case *ast.BinaryExpr:
		return c.binary(e)
	case *ast.CallExpr:
		return c.call(types.ExprString(e.Fun), e.Args)
	}
	name, far := strings.CutPrefix(types.ExprString(e), "far.")
	defined := c.names[name]
	if defined.Expr == nil {
		return c.path(e).measure()
	}
	value := c.number(defined.Expr)
	if _, literal := defined.Expr.(*ast.BasicLit); literal || !far && len(c.scope) > selfScope+1 { // it may be about an element
		return value
	}
	if !far {
		return remember(value, defined.index)
	}
	return func(a *audit) int64 {
		a.turnRound()
		defer a.turnRound()
		return value(a)
	}
}

// remember works out a definition once for each object, since dozens of laws can begin with it.
func remember(value number, index int) number {
	bit := uint32(1) << index
	return func(a *audit) int64 {
		if a.known&bit == 0 {
			a.defined[index] = value(a)
			a.known |= bit
		}
		return a.defined[index]
	}
}

// turnRound lets a session and its far end change places.
func (a *audit) turnRound() {
	slices.Reverse(a.scope[:selfScope+1])
	a.known = 0
}

func (c lawCompiler) binary(e *ast.BinaryExpr) number {
	x, y := c.number(e.X), c.number(e.Y)
	if word, ok := e.Y.(*ast.BasicLit); ok && word.Kind == token.STRING {
		t := c.path(e.X).of
		n := int64(slices.Index(strings.Fields(strings.Join(lawSections()[typeName(t)], " ")), strings.Trim(word.Value, `"`)))
		if n < 0 {
			panic(fmt.Sprintf("laws: %v has no value %s", t, word.Value))
		}
		y = func(*audit) int64 { return n }
	}
	return combine(x, e.Op, y)
}

func (c lawCompiler) call(function string, args []ast.Expr) number {
	switch function {
	case "min", "max":
		x, y := c.number(args[0]), c.number(args[1])
		if function == "min" {
			return func(a *audit) int64 { return min(x(a), y(a)) }
		}
		return func(a *audit) int64 { return max(x(a), y(a)) }
	case "cap":
		slice := c.path(args[0])
		return func(a *audit) int64 { return int64(cap(sliceAt(slice.find(a)))) }
	case "as":
		return c.within(args)
	case "same":
		x, y := c.path(args[0]), c.path(args[1])
		return func(a *audit) int64 { return truth(x.find(a) == y.find(a)) }
	}
	each, element := c.elements(args[0])
	term, depth := lawCompiler{append(slices.Clip(c.scope), element), c.names}.number(args[1]), len(c.scope)
	sums, all := function == "sum", function == "all"
	add := func(a *audit, element unsafe.Pointer) {
		a.scope[depth] = element
		n := term(a)
		if sums {
			a.totals[depth] += n
		} else {
			a.totals[depth] += truth((n == 0) == all)
		}
	}
	return func(a *audit) int64 {
		a.totals[depth] = 0
		each(a, add)
		if all {
			return truth(a.totals[depth] == 0)
		}
		return a.totals[depth]
	}
}

// within compiles "as". What an interface holds is known only during an audit, so each type is compiled when it is first met.
func (c lawCompiler) within(args []ast.Expr) number {
	boxed, depth, law := c.path(args[0]), len(c.scope), args[len(args)-1]
	var compiled sync.Map // by the first word of the interface, which stands for its type
	return func(a *audit) int64 {
		words := (*[2]unsafe.Pointer)(boxed.find(a))
		if words == nil || words[0] == nil {
			return 1
		}
		holds, known := compiled.Load(words[0])
		if !known {
			holds = func(*audit) int64 { return 1 }
			t := reflect.NewAt(boxed.of, boxed.find(a)).Elem().Elem().Type()
			if t.Kind() == reflect.Pointer && (len(args) == 2 || types.ExprString(args[1]) == strconv.Quote(typeName(t.Elem()))) {
				holds = lawCompiler{append(slices.Clip(c.scope), path{of: t.Elem(), pointer: true}), c.names}.number(law)
			}
			compiled.Store(words[0], holds)
		}
		a.scope[depth] = words[1]
		return holds.(number)(a)
	}
}
