package workload

import (
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"unsafe"
)

// A path leads from a value in an audit's scope to one of its parts. It is a row of offsets, since package reflect would
// make the audits several times slower. A pointer counts as what it points to.
type path struct {
	of      reflect.Type
	pointer bool // the last field is one

	depth   int                         // in the scope
	start   func(*audit) unsafe.Pointer // if set, takes the place of that
	offsets []uintptr                   // a pointer is followed between two
}

// find returns nil if a nil pointer is in the way.
func (p *path) find(a *audit) unsafe.Pointer {
	at := a.scope[p.depth]
	if p.start != nil {
		at = p.start(a)
	}
	for i, offset := range p.offsets {
		if i > 0 && at != nil {
			at = *(*unsafe.Pointer)(at)
		}
		if at == nil {
			return nil
		}
		at = unsafe.Add(at, offset)
	}
	return at
}

// into goes on to a value of type t, at an offset.
func (p path) into(t reflect.Type, offset uintptr) path {
	p.offsets = slices.Clone(p.offsets)
	if len(p.offsets) == 0 {
		p.offsets = []uintptr{0}
	}
	p.offsets[len(p.offsets)-1] += offset
	p.of, p.pointer = t, t.Kind() == reflect.Pointer
	if p.pointer {
		p.of, p.offsets = t.Elem(), append(p.offsets, 0)
	}
	return p
}

func (p path) has(name string) bool {
	if p.of.Kind() != reflect.Struct {
		return false
	}
	_, ok := p.of.FieldByName(name)
	return ok
}

func (p path) field(name string) path {
	if !p.has(name) {
		panic(fmt.Sprintf("laws: %v has no field %s", p.of, name))
	}
	promoted, _ := p.of.FieldByName(name)
	for _, i := range promoted.Index {
		p = p.into(p.of.Field(i).Type, p.of.Field(i).Offset)
	}
	return p
}

// path compiles a row of fields. Its first name is looked up from the innermost scope outwards.
func (c lawCompiler) path(e ast.Expr) path {
	switch e := e.(type) {
	case *ast.SelectorExpr:
		return c.path(e.X).field(e.Sel.Name)
	case *ast.IndexExpr:
		slice, index := c.path(e.X), c.number(e.Index)
		size := int64(slice.of.Elem().Size())
		element := func(a *audit) unsafe.Pointer {
			if s, i := sliceAt(slice.find(a)), index(a); 0 <= i && i < int64(len(s)) {
				return unsafe.Add(unsafe.Pointer(unsafe.SliceData(s)), i*size)
			}
			return nil
		}
		return path{start: element}.into(slice.of.Elem(), 0)
	}
	name := types.ExprString(e)
	depth, whole := map[string]int{"far": farScope, "self": selfScope, "it": len(c.scope) - 1}[name]
	if !whole {
		for depth = len(c.scope) - 1; depth > selfScope && !c.scope[depth].has(name); {
			depth--
		}
	}
	p := path{of: c.scope[depth].of, pointer: c.scope[depth].pointer, depth: depth}
	if whole {
		return p
	}
	return p.field(name)
}

// sliceAt returns the header of a slice of any type.
func sliceAt(p unsafe.Pointer) []struct{} {
	if p == nil {
		return nil
	}
	return *(*[]struct{})(p)
}

// measuredBy names the field that stands for a struct where a law needs a number.
var measuredBy = map[string]string{
	"list.List": "len", "list.Node": "list", "core.Task": "node", "core.Ops": "Len", "core.Vec": "left", "timer.Timer": "place",
	"atomic.Bool": "v", "atomic.Int32": "v", "atomic.Int64": "v", "atomic.Uint32": "v",
}

// measureAs reads a T. Most paths are short, and their closures hold the offsets themselves, which spares two misses of the cache.
func measureAs[T int | int32 | int64 | uint8 | uint16 | uint32](p path) number {
	read := func(base unsafe.Pointer, offset uintptr) int64 {
		if base == nil {
			return 0
		}
		return int64(*(*T)(unsafe.Add(base, offset)))
	}
	if p.start != nil || len(p.offsets) == 0 || len(p.offsets) > 3 {
		return func(a *audit) int64 { return read(p.find(a), 0) }
	}
	depth, first, last := p.depth, p.offsets[0], p.offsets[len(p.offsets)-1]
	if len(p.offsets) == 1 {
		return func(a *audit) int64 { return read(a.scope[depth], first) }
	}
	if len(p.offsets) == 2 {
		return func(a *audit) int64 { return read(follow(a.scope[depth], first), last) }
	}
	middle := p.offsets[1]
	return func(a *audit) int64 { return read(follow(follow(a.scope[depth], first), middle), last) }
}

func follow(base unsafe.Pointer, offset uintptr) unsafe.Pointer {
	if base == nil {
		return nil
	}
	return *(*unsafe.Pointer)(unsafe.Add(base, offset))
}

func (p path) measure() number {
	switch kind := p.of.Kind(); {
	case p.pointer && p.start == nil && len(p.offsets) > 1: // its last step only follows it
		p.offsets = p.offsets[:len(p.offsets)-1]
		word := measureAs[int](p)
		return func(a *audit) int64 { return truth(word(a) != 0) }
	case p.pointer:
		return func(a *audit) int64 { return truth(p.find(a) != nil) }
	case kind == reflect.Struct:
		return p.field(measuredBy[typeName(p.of)]).measure()
	case kind == reflect.Slice:
		return measureAs[int](p.into(reflect.TypeFor[int](), unsafe.Sizeof(uintptr(0)))) // its length is its second word
	case kind == reflect.Map: // all maps keep their length in one place
		return func(a *audit) int64 {
			if at := p.find(a); at != nil {
				return int64(len(*(*map[int]int)(at)))
			}
			return 0
		}
	case kind == reflect.Interface || kind == reflect.Func: // the first word of a nil one is nil
		return p.into(reflect.TypeFor[*byte](), 0).measure()
	}
	return map[reflect.Kind]func(path) number{
		reflect.Bool: measureAs[uint8], reflect.Uint8: measureAs[uint8], reflect.Uint16: measureAs[uint16], reflect.Uint32: measureAs[uint32],
		reflect.Int32: measureAs[int32], reflect.Int: measureAs[int], reflect.Uintptr: measureAs[int], reflect.Int64: measureAs[int64], reflect.Uint64: measureAs[int64],
	}[p.of.Kind()](p)
}

// A walk yields the address of each element, or the element itself if that is a pointer.
type walk = func(a *audit, yield func(*audit, unsafe.Pointer))

// elements compiles a walk over a list, a slice, an array or a map of pointers. Anything else is its own only element.
func (c lawCompiler) elements(e ast.Expr) (walk, path) {
	whole := c.path(e)
	switch kind := whole.of.Kind(); {
	case kind == reflect.Slice || kind == reflect.Array:
		element, size, length := path{}.into(whole.of.Elem(), 0), int(whole.of.Elem().Size()), 0
		if kind == reflect.Array {
			length = whole.of.Len()
		}
		return func(a *audit, yield func(*audit, unsafe.Pointer)) {
			first, n := whole.find(a), length
			if kind == reflect.Slice {
				first, n = unsafe.Pointer(unsafe.SliceData(sliceAt(first))), len(sliceAt(first))
			}
			for i := 0; i < n && first != nil; i++ {
				at := unsafe.Add(first, i*size)
				if element.pointer {
					at = *(*unsafe.Pointer)(at)
				}
				yield(a, at)
			}
		}, element
	case kind == reflect.Map:
		length := whole.measure()
		return func(a *audit, yield func(*audit, unsafe.Pointer)) {
			if length(a) > 0 {
				for entries := reflect.NewAt(whole.of, whole.find(a)).Elem().MapRange(); entries.Next(); {
					yield(a, entries.Value().UnsafePointer())
				}
			}
		}, path{}.into(whole.of.Elem(), 0)
	case typeName(whole.of) == "list.List":
		first, length := whole.field("first"), whole.measure()
		next, value := path{of: first.of}.field("next").offsets[0], path{of: first.of}.field("value")
		return func(a *audit, yield func(*audit, unsafe.Pointer)) {
			node := first.find(a)
			for range length(a) {
				yield(a, *(*unsafe.Pointer)(unsafe.Add(node, value.offsets[0])))
				node = *(*unsafe.Pointer)(unsafe.Add(node, next))
			}
		}, value
	}
	return func(a *audit, yield func(*audit, unsafe.Pointer)) { yield(a, whole.find(a)) }, whole
}
