package workload

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// A LinkView is the library's own link of a connection, which it follows also after that has closed. With it a drill applies
// laws at a moment of its choice, and so in states that no audit could recognize.
type LinkView struct {
	at unsafe.Pointer
	of reflect.Type
}

// ViewLink returns the link that c has now.
func ViewLink(c *fabric.Conn) LinkView {
	boxed := LinkView{unsafe.Pointer(c), reflect.TypeFor[fabric.Conn]()}.part("conn.session.link")
	link := reflect.NewAt(boxed.of, boxed.at).Elem().Elem()
	return LinkView{link.UnsafePointer(), link.Type().Elem()}
}

// Turns returns what tells the number of the turn that c's loop is in.
func Turns(c *fabric.Conn) func() int {
	engine := LinkView{unsafe.Pointer(c), reflect.TypeFor[fabric.Conn]()}.part("conn.engine")
	turn, a := engine.compiler().number(parseLaw("env.Turn")), engine.audit()
	return func() int { return int(turn(a)) }
}

func (v LinkView) part(text string) LinkView {
	p := v.compiler().path(parseLaw(text))
	return LinkView{p.find(v.audit()), p.of}
}

func (v LinkView) compiler() lawCompiler {
	return lawCompiler{[]path{{of: v.of}, {of: v.of}}, map[string]definition{}}
}

func (v LinkView) audit() *audit { return &audit{scope: [maxScope]unsafe.Pointer{selfScope: v.at}} }

var lawsByHeading sync.Map

// Broken returns the laws that the link or its Framing breaks, of those whose heading has a state behind the type's name.
// With no state, they are the laws of any open link.
func (v LinkView) Broken(state string) (broken []string) {
	if state == "" {
		a := v.audit()
		a.visit(object{v.at, lawsOf(v.of)})
		return a.broken
	}
	parts := []LinkView{v}
	if (path{of: v.of}).has("Framing") {
		parts = append(parts, v.part("Framing"))
	}
	for _, part := range parts {
		heading, a := typeName(part.of)+" "+state, part.audit()
		known, ok := lawsByHeading.Load(heading)
		if !ok {
			known = &laws{own: part.compiler().laws(heading, lawSections()[heading])}
			lawsByHeading.Store(heading, known)
		}
		a.visit(object{part.at, known.(*laws)})
		broken = append(broken, a.broken...)
	}
	return broken
}

// Measure returns the value of an expression over the link's fields, which is written as a law is.
func (v LinkView) Measure(text string) int {
	return int(v.compiler().number(parseLaw(text))(v.audit()))
}

// SharedBudget returns the budget that a link in shared memory is charged to.
func (v LinkView) SharedBudget() core.Budget { return *(*core.Budget)(v.part("env.SharedBudget").at) }

// MarkBuffers adds spare buffers of these sizes to the pool of a link's loop. It returns what tells the sizes of those that are out.
func (v LinkView) MarkBuffers(sizes ...int) (missing func() []int) {
	part, marked := v.part("Writer.env.Buffers"), map[unsafe.Pointer]int{}
	pool := reflect.NewAt(part.of, part.at)
	for _, size := range sizes {
		buf := reflect.ValueOf(make([]byte, size))
		marked[buf.UnsafePointer()] = size
		pool.Interface().(interface{ Put([]byte) }).Put(buf.Bytes())
	}
	return func() []int {
		out := maps.Clone(marked)
		for _, class := range pool.Elem().FieldByName("spare").Seq2() {
			for _, buf := range class.Seq2() {
				delete(out, buf.UnsafePointer())
			}
		}
		return slices.Sorted(maps.Values(out))
	}
}
