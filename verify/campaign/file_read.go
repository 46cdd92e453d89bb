package campaign

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 1 << 20

// Load reads a scenario's file.
func Load(path string) (Scenario, error) {
	file, err := os.Open(path)
	if err != nil {
		return Scenario{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return Scenario{}, err
	}
	sc, err := Decode(text)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return sc, err
}

// Decode returns the scenario in a file, if it is one that can run. An error starts
// with its line.
func Decode(file []byte) (Scenario, error) {
	if len(file) > maxFile {
		return Scenario{}, fmt.Errorf("line 1: this is no scenario, which would have at most %d bytes", maxFile)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return Scenario{}, fmt.Errorf("line 1: %w", err)
	}
	fields, err := body(text)
	if err != nil {
		return Scenario{}, err
	}
	var sc Scenario
	d := decoder{places: map[address]place{}}
	if err := d.decode(fields, reflect.ValueOf(&sc).Elem(), "the scenario"); err != nil {
		return Scenario{}, err
	}
	if f := sc.flaw(); f != nil {
		at := d.places[f.at]
		return Scenario{}, fmt.Errorf("line %d: %s %s", at.line, at.name, f.text)
	}
	return sc, nil
}

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", max(n.Line, 1), fmt.Sprintf(format, args...))
}

// body checks a file's first and last line, and returns what lies between.
func body(text []byte) (*yaml.Node, error) {
	root, err := parse(text)
	if err != nil {
		return nil, locate(text, err)
	}
	if root.Kind != yaml.MappingNode || len(root.Content) == 0 || root.Content[0].Value != formatKey {
		return nil, errorAt(root, `this is no scenario, which would start with "%s: %s"`, formatKey, formatVersion)
	}
	if version := root.Content[1]; version.Value != formatVersion {
		return nil, errorAt(version, "the scenario has version %.20q, and this release reads version %s", version.Value, formatVersion)
	}
	if !ending.Match(text) {
		last := 1 + bytes.Count(bytes.TrimRight(text, " \t\r\n"), []byte("\n"))
		return nil, fmt.Errorf("line %d: the file is cut short: its last line must be %q", last, endMark)
	}
	root.Content = root.Content[2:]
	return root, nil
}

var (
	ending     = regexp.MustCompile(`[\r\n]` + regexp.QuoteMeta(endMark) + `(\s|$)`)
	yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
)

func parse(text []byte) (*yaml.Node, error) {
	var document, more yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	if err := stream.Decode(&document); errors.Is(err, io.EOF) {
		return &document, nil
	} else if err != nil {
		return nil, err
	}
	if err := stream.Decode(&more); !errors.Is(err, io.EOF) {
		return nil, errors.New("the file goes on after the scenario's end")
	}
	return document.Content[0], nil
}

// locate finds the line with which a syntax error first shows. The parser itself names
// the start of the enclosing block, or no line at all.
func locate(text []byte, failure error) error {
	lines := bytes.SplitAfter(text, []byte("\n"))
	first := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parse(slices.Concat(lines[:i+1]...))
		return err != nil && err.Error() == failure.Error()
	})
	return fmt.Errorf("line %d: %s, in %+.60q", first+1, yamlPrefix.ReplaceAllString(failure.Error(), ""), bytes.Trim(lines[first], " \r\n"))
}

// A place is where a part of a scenario stands in its file. For one that is left out,
// it is where it would belong.
type place struct {
	line int
	name string
}

type decoder struct{ places map[address]place }

func (d decoder) decode(n *yaml.Node, v reflect.Value, name string) error {
	d.note(n, v, name)
	if n.Kind == yaml.AliasNode {
		return errorAt(n, "%s is an alias, and a scenario cannot have those", name)
	}
	if known, ok := vocabularies[v.Type()]; ok {
		return known.decode(n, v, name)
	}
	switch v.Kind() {
	case reflect.Struct, reflect.Map:
		return d.decodeFields(n, v, name)
	case reflect.Slice, reflect.Array:
		return d.decodeList(n, v, name)
	}
	if want, err := setScalar(v, n.Value); err != nil || n.Kind != yaml.ScalarNode {
		return mismatch(n, name, want)
	}
	return nil
}

func (d decoder) note(n *yaml.Node, v reflect.Value, name string) {
	d.places[addressOf(v)] = place{n.Line, name}
	switch v.Kind() {
	case reflect.Struct:
		for f := range fieldsOf(v) {
			d.note(n, f.value, f.name)
		}
	case reflect.Array:
		for i := range v.Len() {
			d.note(n, v.Index(i), name)
		}
	}
}

func mismatch(n *yaml.Node, name, want string) error {
	if n.Kind == yaml.ScalarNode {
		return errorAt(n, "%s is %.40q; want %s", name, n.Value, want)
	}
	return errorAt(n, "%s must be %s", name, want)
}

func (d decoder) decodeList(n *yaml.Node, v reflect.Value, name string) error {
	switch length := len(n.Content); {
	case n.Kind != yaml.SequenceNode:
		return mismatch(n, name, "a list")
	case length > maxSteps:
		return errorAt(n, "%s has %d entries, and the most is %d", name, length, maxSteps)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), length, length))
	case length != v.Len():
		return errorAt(n, "%s must have %d entries, and has %d", name, v.Len(), length)
	}
	for i, entry := range n.Content {
		if len(d.places) > maxParts {
			return errorAt(entry, "the scenario is too large")
		}
		if err := d.decode(entry, v.Index(i), "an entry of "+strings.TrimPrefix(name, "an entry of ")); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) decodeFields(n *yaml.Node, v reflect.Value, name string) error {
	if n.Kind != yaml.MappingNode {
		return mismatch(n, name, "fields, each as name: value")
	}
	var seen []string
	for pair := range slices.Chunk(n.Content, 2) {
		key, decode := pair[0], d.decodeField
		if slices.Contains(seen, key.Value) {
			return errorAt(key, "%s is given twice", key.Value)
		}
		seen = append(seen, key.Value)
		if v.Kind() == reflect.Map {
			decode = d.decodeEntry
		}
		if err := decode(key, pair[1], v); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) decodeField(key, value *yaml.Node, v reflect.Value) error {
	for f := range fieldsOf(v) {
		if f.name == key.Value && key.Kind == yaml.ScalarNode {
			return d.decode(value, f.value, f.name)
		}
	}
	return mismatch(key, "a field's name", oneOf(fieldNames[v.Type()]))
}

func (d decoder) decodeEntry(key, value *yaml.Node, m reflect.Value) error {
	k, v := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
	if err := d.decode(key, k, "a name"); err != nil {
		return err
	}
	if err := d.decode(value, v, key.Value); err != nil {
		return err
	}
	if m.IsNil() {
		m.Set(reflect.MakeMap(m.Type()))
	}
	m.SetMapIndex(k, v)
	return nil
}

func oneOf(words []string) string { return "one of " + strings.Join(words, ", ") }

// setScalar also says what v takes.
func setScalar(v reflect.Value, text string) (want string, _ error) {
	digits, base := text, 10
	if hex, ok := strings.CutPrefix(text, "0x"); ok {
		digits, base = hex, 16
	}
	switch {
	case v.Type() == durationType:
		d, err := time.ParseDuration(text)
		v.SetInt(int64(d))
		return "a duration, such as 20us or 1.5s", err
	case v.CanInt():
		n, err := strconv.ParseInt(digits, base, v.Type().Bits())
		v.SetInt(n)
		return "a whole number", err
	case v.CanUint():
		n, err := strconv.ParseUint(digits, base, v.Type().Bits())
		v.SetUint(n)
		return "a whole number, from 0", err
	case v.CanFloat():
		n, err := strconv.ParseFloat(text, 64)
		v.SetFloat(n)
		return "a number", err
	case v.Kind() == reflect.Bool:
		b, err := strconv.ParseBool(text)
		v.SetBool(b)
		return "true or false", err
	default:
		v.SetString(text)
		return "text", nil
	}
}

func (known vocabulary) decode(n *yaml.Node, v reflect.Value, name string) error {
	words := []*yaml.Node{n}
	if known.bits && n.Kind == yaml.SequenceNode {
		words = n.Content
	}
	for _, word := range words {
		switch i := slices.Index(known.words, word.Value); {
		case i < 0 || word.Kind != yaml.ScalarNode:
			return mismatch(word, name, oneOf(known.words))
		case known.bits:
			v.SetUint(v.Uint() | 1<<i)
		case v.Kind() == reflect.String:
			v.SetString(word.Value)
		default:
			v.Set(reflect.ValueOf(i).Convert(v.Type()))
		}
	}
	return nil
}
