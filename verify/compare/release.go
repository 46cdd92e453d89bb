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

// buildRelease builds this command as it was at a commit, and returns the program. It
// builds every time, so that both versions have the same compiler. Go's cache makes that quick.
func buildRelease(ctx context.Context, commit, cache string) (string, error) {
	found := command("git", "rev-parse", "--show-toplevel", "--verify", commit+"^{commit}").Run(ctx)
	if found.Err != nil {
		return "", fmt.Errorf("commit %s: %w", commit, errNoCommit)
	}
	checkout, _, _ := strings.Cut(found.Stdout, "\n")
	source := filepath.Join(cache, commit)
	_, err := os.Stat(source)
	if err != nil {
		err = extract(ctx, checkout, commit, source)
	}
	if err != nil {
		return "", err
	}
	program := filepath.Join(source, "compare")
	built := command("go", "build", "-C", source, "-buildvcs=false", "-o", program, "./internal/compare").WithEnv("GOWORK=off").Run(ctx)
	if built.Err != nil {
		return "", fmt.Errorf("%v", built)
	}
	return program, nil
}

// extract puts a commit's files in dir, which appears only once it is complete.
func extract(ctx context.Context, checkout, commit, dir string) error {
	err := os.MkdirAll(filepath.Dir(dir), 0o777)
	if err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(partial) }()
	archive := filepath.Join(partial, "source.tar")
	archived := command("git", "-C", checkout, "archive", "--prefix=source/", "-o", archive, commit).Run(ctx)
	if archived.Err != nil {
		return fmt.Errorf("%v", archived)
	}
	extracted := command("tar", "-xf", archive, "-C", partial).Run(ctx)
	if extracted.Err != nil {
		return fmt.Errorf("%v", extracted)
	}
	return os.Rename(filepath.Join(partial, "source"), dir)
}
