package campaign

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const (
	formatKey     = "fabric-scenario"
	formatVersion = "1"

	// endMark is YAML's marker for the end of a document. Without it, a file that was cut
	// short would pass for a smaller scenario.
	endMark = "..."
)

// Encode returns the scenario's file, with the comment at its top.
func (sc Scenario) Encode(comment string) []byte {
	var file bytes.Buffer
	for line := range strings.Lines(comment) {
		fmt.Fprintln(&file, strings.TrimSpace("# "+strings.Map(printable, line)))
	}
	root := nodeOf(reflect.ValueOf(&sc).Elem())
	root.Style, root.Content = 0, slices.Insert(root.Content, 0, scalar(formatKey), scalar(formatVersion))
	encoder := yaml.NewEncoder(&file)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		panic(err) // the nodes are well formed, and a Buffer takes everything
	}
	return append(file.Bytes(), endMark+"\n"...)
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func nodeOf(v reflect.Value) *yaml.Node {
	if known, ok := vocabularies[v.Type()]; ok && v.Kind() != reflect.String {
		return known.node(v.Convert(reflect.TypeFor[int]()).Interface().(int))
	}
	switch v.Kind() {
	case reflect.Struct:
		return structNode(v)
	case reflect.Map:
		return mapNode(v)
	case reflect.Slice, reflect.Array:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		if v.Type().Elem().Kind() == reflect.Int {
			list.Style = yaml.FlowStyle
		}
		for i := range v.Len() {
			list.Content = append(list.Content, nodeOf(v.Index(i)))
		}
		return list
	case reflect.String:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: v.String()}
	}
	switch value := v.Interface().(type) {
	case time.Duration:
		return scalar(strings.Replace(value.String(), "µ", "u", 1))
	case uint64:
		if value > math.MaxUint32 {
			return scalar(fmt.Sprintf("%#x", value))
		}
	}
	return scalar(fmt.Sprint(v))
}

// structNode puts a struct on one line, unless it holds a list of structs.
func structNode(v reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for f := range fieldsOf(v) {
		if !f.always && isEmpty(f.value) {
			continue
		}
		value := nodeOf(f.value)
		if value.Kind != yaml.ScalarNode && value.Style != yaml.FlowStyle {
			n.Style = 0
		}
		n.Content = append(n.Content, scalar(f.name), value)
	}
	return n
}

func mapNode(v reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for _, key := range sortedKeys(v) {
		n.Content = append(n.Content, nodeOf(key), nodeOf(v.MapIndex(key)))
	}
	return n
}

func sortedKeys(m reflect.Value) []reflect.Value {
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	return keys
}

// isEmpty is IsZero, where an empty list is as good as none.
func isEmpty(v reflect.Value) bool {
	empty := true
	walk(v, func(part reflect.Value) {
		switch part.Kind() {
		case reflect.Struct, reflect.Array:
		case reflect.Slice, reflect.Map:
			empty = empty && part.Len() == 0
		default:
			empty = empty && part.IsZero()
		}
	})
	return empty
}

// node writes a value that has no word as a number, which Decode then refuses.
func (known vocabulary) node(value int) *yaml.Node {
	switch {
	case !known.bits && value < len(known.words):
		return scalar(known.words[value])
	case !known.bits || value>>len(known.words) != 0:
		return scalar(strconv.Itoa(value))
	}
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for bit, word := range known.words {
		if value>>bit&1 != 0 {
			list.Content = append(list.Content, scalar(word))
		}
	}
	return list
}
