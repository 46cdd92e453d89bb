package simulate

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/fabric/fabric/verify/campaign"
)

// keep reports a failing seed, shrinks its scenario and saves that.
func (s *session) keep(ctx context.Context, v campaign.Verdict) error {
	defer func(began time.Time) { s.summary.shrinking += time.Since(began) }(time.Now())
	s.progress.Clear()
	// This comes first, in case the process does not live to say more.
	say(s.Out, "seed %d: %v\nreplay: fabric sim --seed %d\n\n", v.Seed, v.Err, v.Seed)

	found := campaign.Failure{Scenario: campaign.FromSeed(v.Seed), Result: v.Result, Err: v.Err}
	report := func(size campaign.Size) {
		s.progress.Show(func() string { return fmt.Sprintf("shrinking seed %d: %v", v.Seed, size) })
	}
	report(found.Size())
	small := campaign.Shrink(ctx, found, s.run, quiet, report)
	s.progress.Clear()

	headline, _, _ := strings.Cut(small.Err.Error(), "\n")
	path, err := save(s.Save, v.Seed, small.Encode(headline))
	if err != nil {
		return fmt.Errorf("saving the scenario of seed %d: %w", v.Seed, err)
	}
	if small.Size() == found.Size() {
		say(s.Out, "seed %d, with %v, is saved\n", v.Seed, small.Size())
	} else {
		say(s.Out, "seed %d, shrunk from %v to %v: %v\n", v.Seed, found.Size(), small.Size(), small.Err)
	}
	say(s.Out, "replay: %s\n\n", replayCommand(path))
	return nil
}

// checkSave finds now, and not hours into a search, that a chosen directory cannot be had.
func checkSave(dir string) error {
	for dir != "." && dir != filepath.Dir(dir) {
		switch info, err := os.Stat(dir); {
		case err == nil && info.IsDir():
			trial, err := os.MkdirTemp(dir, "")
			if err != nil {
				return fmt.Errorf("--save: %s cannot be written: %w", dir, errors.Unwrap(err))
			}
			return os.Remove(trial)
		case err == nil:
			return fmt.Errorf("--save: %s is not a directory", dir)
		}
		dir = filepath.Dir(dir) // save will make it
	}
	return nil
}

// save names a file after its contents too, since a seed means another scenario in
// another release, and that must not overwrite this one.
func save(dir string, seed uint64, file []byte) (path string, _ error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	path = filepath.Join(dir, fmt.Sprintf("seed-%d-%08x.yaml", seed, crc32.ChecksumIEEE(file)))
	return path, os.WriteFile(path, file, 0o666)
}

var shellWord = regexp.MustCompile(`^[\w./:@+-]+$`)

func replayCommand(path string) string {
	if !shellWord.MatchString(path) {
		path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return "fabric sim --replay " + path
}
