package cmdtest

import (
	"regexp"
	"strings"
)

// RunPattern returns a -test.run that selects exactly the named test, and below it whatever the user asked for.
func RunPattern(name, asked string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	if deeper := strings.Split(asked, "/"); len(deeper) > len(levels) {
		levels = append(levels, deeper[len(levels):]...)
	}
	return strings.Join(levels, "/")
}
