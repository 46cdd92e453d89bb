package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// build runs go build with the bugs laid over the module. It keeps their files in dir.
func build(dir string, bugs []bug, args ...string) error {
	module, err := output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return err
	}
	root := filepath.Dir(string(bytes.TrimSpace(module)))
	files, err := plant(root, bugs)
	if err != nil {
		return err
	}
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", append([]string{"build", "-overlay", overlay, "-buildvcs=false"}, args...)...)
	cmd.Dir = root
	_, err = output(cmd)
	return err
}

func output(cmd *exec.Cmd) ([]byte, error) {
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, &complaint)
	}
	return out, nil
}
