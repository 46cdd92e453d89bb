//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/fabric/fabric/verify/cmdtest"
)

const (
	releaseCommit = "daa27eb"

	// releaseVariable tells the isolated process where the first release's player is.
	releaseVariable = "FABRIC_COMPARE_RELEASE"
)

var errNoCommit = errors.New("git does not find it in this checkout")

// offerRelease builds the first release for the isolated process, which has no network
// to fetch modules from. A checkout that lacks the commit races without it.
func offerRelease(ctx context.Context) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	program, err := buildRelease(ctx, releaseCommit, filepath.Join(cache, "fabric-compare"))
	if errors.Is(err, errNoCommit) {
		log.Printf("compare: leaving out the first release: %v (a shallow clone needs \"git fetch --unshallow\")", err)
		return os.Unsetenv(releaseVariable)
	}
	if err != nil {
		return fmt.Errorf("building the first release: %w", err)
	}
	return os.Setenv(releaseVariable, program)
}

// buildRelease builds this command as it was at a commit, and returns the program. It builds every time,
// so that both versions have the same compiler, and always in the same folder, so that Go's cache makes that quick.
func buildRelease(ctx context.Context, commit, cache string) (string, error) {
	found := command("git", "rev-parse", "--show-toplevel", "--verify", commit+"^{commit}").Run(ctx)
	if found.Err != nil {
		return "", fmt.Errorf("commit %s: %w", commit, errNoCommit)
	}
	checkout, _, _ := strings.Cut(found.Stdout, "\n")
	source := filepath.Join(cache, commit)
	if err := os.MkdirAll(source, 0o777); err != nil {
		return "", err
	}
	archive, program := source+".tar", filepath.Join(source, "compare")
	for _, step := range []cmdtest.Command{
		command("git", "-C", checkout, "archive", "-o", archive, commit),
		command("tar", "-xf", archive, "-C", source),
		command("go", "build", "-C", source, "-buildvcs=false", "-o", program, "./internal/compare").WithEnv("GOWORK=off"),
	} {
		if r := step.Run(ctx); r.Err != nil {
			return "", errors.New(r.String())
		}
	}
	return program, nil
}
