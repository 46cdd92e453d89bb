package campaign

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Most keys come from Go's field names, so a rename without a tag would break stored files.
func TestEveryWordOfVersion1IsStillKnown(t *testing.T) {
	var known []string
	for typ, names := range fieldNames {
		known = append(known, qualified(typ.Name(), names)...)
	}
	for typ, v := range vocabularies {
		known = append(known, qualified(typ.Name(), v.words)...)
	}
	file, err := os.ReadFile("testdata/v1-words.txt")
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.Fields(string(file))
	for _, word := range recorded {
		if !slices.Contains(known, word) {
			t.Errorf("%s is gone, and stored files may have it", word)
		}
	}
	for _, word := range known {
		if !slices.Contains(recorded, word) {
			t.Errorf("add to testdata/v1-words.txt: %s", word)
		}
	}
}

func qualified(typ string, words []string) (all []string) {
	for _, word := range words {
		all = append(all, typ+":"+word)
	}
	return all
}
