package api

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/fabric/fabric/verify/campaign"
)

var checkout = os.DirFS("../..")

// files returns the text of each file in the checkout that has the suffix.
func files(t *testing.T, suffix string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if err == nil && strings.HasSuffix(name, suffix) {
			var text []byte
			text, err = fs.ReadFile(checkout, name)
			found[name] = strings.ReplaceAll(string(text), "\r", "")
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("looking for %s: %v", suffix, err)
	}
	return found
}

// eachMatch calls check with the groups of each match in the manual, of which there must be some.
func eachMatch(t *testing.T, pattern string, check func(page string, groups []string)) {
	t.Helper()
	matches := 0
	for page, text := range files(t, ".md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			matches++
			check(page, match[1:])
		}
	}
	if matches == 0 {
		t.Errorf("nothing in the manual matches %s", pattern)
	}
}

func TestManualQuotesCodeThatIsCompiled(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(words(text))
	}
	eachMatch(t, "(?s)```go\n(.*?)```", func(page string, sample []string) {
		if !strings.Contains(code.String(), words(sample[0])) {
			t.Errorf("%s has a sample that is in no Go file:\n%s", page, sample[0])
		}
	})
	docs := files(t, "doc.go")
	for _, name := range []string{"doc.go", "sim/doc.go"} {
		for _, sample := range regexp.MustCompile(`(?m)(^//\t.*\n)+`).FindAllString(docs[name], -1) {
			if !strings.Contains(code.String(), words(strings.ReplaceAll(sample, "//\t", ""))) {
				t.Errorf("%s has a sample that is only a comment:\n%s", name, sample)
			}
		}
	}
}

func TestManualsScenariosPass(t *testing.T) {
	eachMatch(t, "(?s)```yaml\n(.*?)```", func(page string, sample []string) {
		scenario, err := campaign.Decode([]byte(sample[0]))
		if err == nil {
			_, err = scenario.Run(campaign.Options{HTML: os.DevNull})
		}
		if err != nil {
			t.Errorf("%s: %v", page, err)
		}
	})
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	eachMatch(t, `\]\(([^):#]*)#?([^):]*)\)`, func(page string, link []string) {
		target, anchor := page, link[1]
		if link[0] != "" {
			target = path.Join(path.Dir(page), link[0])
		}
		heading := regexp.MustCompile("(?im)^#+ `?" + strings.ReplaceAll(anchor, "-", `\W+`) + `\W*$`)
		if _, err := fs.Stat(checkout, target); err != nil || anchor != "" && !heading.MatchString(pages[target]) {
			t.Errorf("%s links to %s#%s, which is not there", page, target, anchor)
		}
	})
}

func TestManualNamesWhatIsExported(t *testing.T) {
	api := files(t, record)["verify/api/"+record]
	eachMatch(t, "`([A-Z]\\w+)\\.([A-Z]\\w+)`", func(page string, name []string) {
		known := strings.Contains(api, "."+name[0]+" struct") // otherwise it is not ours
		if known && !regexp.MustCompile(`\.`+name[0]+`(\[.*\])?\)?\.`+name[1]+`\b`).MatchString(api) {
			t.Errorf("%s names %s.%s, which does not exist", page, name[0], name[1])
		}
	})
}
