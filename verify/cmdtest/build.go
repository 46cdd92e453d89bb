package cmdtest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

const fabricPackage = "github.com/fabric/fabric/cmd/fabric"

// childRace makes a child end at its first data race, and spares it the detector's pause at exit.
const childRace = "GORACE=halt_on_error=1 atexit_sleep_ms=0"

// Race reports whether this program has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Self returns the command that starts this program again.
func Self(args ...string) Command {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return Command{Args: []string{self}, Env: []string{childRace}}.With(args...)
}

// buildFabric builds the fabric command into dir, with the race detector if this
// program has it.
func buildFabric(ctx context.Context, dir string) (Command, error) {
	build := Command{Args: []string{"go", "build", "-buildvcs=false", "-o", fabricIn(dir).Args[0]}}
	if Race() {
		build = build.With("-race")
	}
	if r := build.With(fabricPackage).Run(ctx); r.Err != nil {
		return Command{}, errors.New(r.String())
	}
	// "go test" keeps a result until a file that the test itself opened has changed.
	source := Command{Args: []string{"go", "list", "-f", "{{.Dir}}", fabricPackage}}.Run(ctx)
	err := filepath.WalkDir(strings.TrimSpace(source.Stdout), func(_ string, _ fs.DirEntry, err error) error { return err })
	return fabricIn(dir), err
}

func fabricIn(dir string) Command {
	return Command{Args: []string{filepath.Join(dir, "fabric")}, Env: []string{childRace}}
}
