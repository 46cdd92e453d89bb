package main

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// kinds are the mistakes that have shipped in C connection managers, and then those that sessions which
// outlive their links invite. Each has a bug.
var kinds = []string{
	"failed accept", "interrupted poll", "timed-out connect", "ignored poll error", "hang-up hides data",
	"endless retry", "overwritten request", "partial message", "early connected", "no final event",
	"reject loses data", "reject as refusal", "false acknowledgment", "repeated datagram", "dropped at close",
	"double completion", "crossing as restart", "restart as crossing", "credit leak", "lost wake-up",
	"stale key", "replayed atomic", "early completion", "false not-executed", "match order", "early disclosure", "downgrade",
	"wrong replay", "lost at close", "stale link", "lost message", "false death", "wedged window",
	"wrong name", "silent gap",
}

//go:embed bugs/*.txt
var bugFiles embed.FS

// A bug is a mistake, as edits to the library.
type bug struct {
	name, kind, story string
	edits             []edit
}

// An edit replaces some text in one function. Any white space in find matches any other.
type edit struct{ file, find, put string }

// loadBugs returns the named bugs, or with no names all, in the order of their kinds.
func loadBugs(names ...string) ([]bug, error) {
	if len(names) == 0 {
		files, err := fs.Glob(bugFiles, "bugs/*.txt")
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			names = append(names, strings.TrimSuffix(path.Base(file), ".txt"))
		}
	}
	var bugs []bug
	for _, name := range names {
		text, err := bugFiles.ReadFile("bugs/" + name + ".txt")
		if err != nil {
			return nil, fmt.Errorf("no bug is called %q", name)
		}
		b, err := parseBug(name, string(text))
		if err != nil {
			return nil, fmt.Errorf("bugs/%s.txt: %w", name, err)
		}
		bugs = append(bugs, b)
	}
	slices.SortStableFunc(bugs, func(a, b bug) int { return slices.Index(kinds, a.kind) - slices.Index(kinds, b.kind) })
	return bugs, nil
}

// parseBug reads a paragraph, then a "kind:" line, and then for each edit a "file:" line,
// the lines to find behind "-" and those to put behind "+".
func parseBug(name, text string) (bug, error) {
	story, rest, _ := strings.Cut(text, "\n\n")
	b := bug{name: name, story: story}
	for line := range strings.Lines(rest) {
		last := len(b.edits) - 1
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ": "); {
		case key == "":
		case key == "kind":
			b.kind = value
		case key == "file":
			b.edits = append(b.edits, edit{file: value})
		case line[0] == '-' && last >= 0:
			b.edits[last].find += line[1:]
		case line[0] == '+' && last >= 0:
			b.edits[last].put += line[1:]
		default:
			return b, fmt.Errorf("the line %q is out of place", strings.TrimSpace(line))
		}
	}
	switch {
	case !slices.Contains(kinds, b.kind):
		return b, fmt.Errorf("the kind %q is not one of %q", b.kind, kinds)
	case len(b.edits) == 0:
		return b, errors.New("it has no edit")
	}
	return b, nil
}

// packages names those that b edits, with proto standing for all below it.
func (b bug) packages() []string {
	var all []string
	for _, e := range b.edits {
		if name, _, _ := strings.Cut(strings.TrimPrefix(e.file, "internal/"), "/"); !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}
