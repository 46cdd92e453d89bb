package size

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]Bytes{
		"0": 0, "1": 1, "4096": 4096, "100B": 100, "64k": 64 << 10, "64K": 64 << 10, "64kb": 64 << 10,
		"1.5k": 1536, "1MiB": 1 << 20, "1 MiB": 1 << 20, "1g": 1 << 30,
	} {
		got, err := Parse(text)
		if got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
		if again, err := Parse(want.String()); again != want || err != nil {
			t.Errorf("%d prints as %q, which parses as %d, %v", want, want, again, err)
		}
	}
	for _, text := range []string{"", "k", "-1", "-1k", "1.5", "12x", "1kk", "all", "1e30", "99999999999999999999", "2T"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %d; want an error", text, got)
		}
	}
}

func TestUnitWithoutItsB(t *testing.T) {
	if n, err := Parse("64Ki"); n != 64<<10 || err != nil {
		t.Errorf("64Ki is %v: %v", n, err)
	}
	if n, err := Parse("64i"); err == nil {
		t.Errorf("64i is taken for %v", n)
	}
}
