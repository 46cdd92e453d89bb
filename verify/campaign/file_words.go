package campaign

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/drills"
	"github.com/fabric/fabric/verify/workload"
)

// A scenario's file follows the fields of Scenario by reflection. So a new field needs
// nothing here, but its zero value has to mean what older files meant. A field's key is
// its name in kebab case, unless a "scenario" tag gives another: a field that is renamed
// needs that tag, so that stored files still open.

// A vocabulary has the word for each value of a type, or for each of its bits.
type vocabulary struct {
	words []string
	bits  bool
}

// A callIndex is Fault.Call, so that it can have a vocabulary.
type callIndex int

var (
	durationType = reflect.TypeFor[time.Duration]()
	callType     = reflect.TypeFor[callIndex]()
)

var vocabularies = map[reflect.Type]vocabulary{
	reflect.TypeFor[fabric.Kind]():     {words: operationWords()},
	reflect.TypeFor[fabric.Flags]():    {bits: true, words: strings.Fields("tagged with-data delivered chained expected no-wait multi")},
	reflect.TypeFor[fabric.Access]():   {bits: true, words: strings.Fields("read write atomic once")},
	reflect.TypeFor[workload.Answer](): {words: strings.Fields("accept reject ignore")},
	reflect.TypeFor[workload.Quit]():   {words: strings.Fields("stay shutdown close abort")},
	reflect.TypeFor[workload.Mistake](): {
		words: strings.Fields("none unknown-key stale-key foreign-key past-the-end overflow misaligned wrong-right"),
	},
	reflect.TypeFor[sim.NICKind]():    {words: strings.Fields("none roce infiniband iwarp")},
	reflect.TypeFor[sim.NICProfile](): {words: strings.Fields("mlx5 bnxt_re irdma erdma rxe")},
	reflect.TypeFor[sim.Fault]():      {words: wordsOf(sim.RandomFaults())},
	reflect.TypeFor[FaultKind]():      {words: wordsOf(FaultKinds())},
	reflect.TypeFor[QuirkKind]():      {words: wordsOf(quirkKinds())},
	reflect.TypeFor[drills.Name]():    {words: wordsOf(drills.Names())},
	reflect.TypeFor[sim.Call]():       {words: failingCalls()},
	callType:                          {words: callWords()},
}

func operationWords() []string {
	words := []string{"none"}
	for kind := fabric.Send; kind <= fabric.FetchMax; kind++ {
		words = append(words, kind.String())
	}
	return words
}

func callWords() (words []string) {
	for _, f := range failures {
		words = append(words, fmt.Sprint(f.call, "/", core.Errno(f.errno).Name()))
	}
	return words
}

// FailureNamed returns the Fault.Call that a file has as a word such as "write/EPIPE", or -1.
func FailureNamed(word string) int { return slices.Index(vocabularies[callType].words, word) }

func failingCalls() (words []string) {
	for _, f := range failures {
		words = append(words, string(f.call))
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func wordsOf[T ~string](values []T) (words []string) {
	for _, v := range values {
		words = append(words, string(v))
	}
	return words
}

// A field is one of a struct's, as a file has it.
type field struct {
	name   string
	value  reflect.Value
	always bool // it is written even if it is zero
}

// hostFields hold a host's number. They are written even when zero, since 0 is a host like any
// other.
var hostFields = []string{"From", "To", "Host", "Peer"}

// fieldsOf yields the fields of an addressable struct.
func fieldsOf(v reflect.Value) iter.Seq[field] {
	return func(yield func(field) bool) {
		fault, _ := v.Addr().Interface().(*Fault)
		for i, name := range fieldNames[v.Type()] {
			f := field{name, v.Field(i), namesHost(v, i)}
			if fault != nil && name == "call" {
				f.value, f.always = reflect.ValueOf((*callIndex)(&fault.Call)).Elem(), fault.Kind == FailCall || fault.Kind == Outage
			}
			if !yield(f) {
				return
			}
		}
	}
}

func namesHost(v reflect.Value, i int) bool {
	return v.Field(i).Kind() == reflect.Int && slices.Contains(hostFields, v.Type().Field(i).Name)
}

var fieldNames = nameFields(map[reflect.Type][]string{}, reflect.TypeFor[Scenario]())

func nameFields(names map[reflect.Type][]string, t reflect.Type) map[reflect.Type][]string {
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		nameFields(names, t.Elem())
	case reflect.Struct:
		names[t] = nil
		for f := range t.Fields() {
			names[t] = append(names[t], cmp.Or(f.Tag.Get("scenario"), kebab(f.Name)))
			nameFields(names, f.Type)
		}
	}
	return names
}

var namePart = regexp.MustCompile(`NICs?|RDMA|DAPL|CM|MTU|UDP|TCP|TLS|[A-Z][a-z0-9]*`)

func kebab(name string) string {
	return strings.ToLower(strings.Join(namePart.FindAllString(name, -1), "-"))
}

// walk calls visit for v, which is addressable, and then for each part that v still has.
func walk(v reflect.Value, visit func(reflect.Value)) {
	visit(v)
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			walk(v.Field(i), visit)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			walk(v.Index(i), visit)
		}
	}
}
