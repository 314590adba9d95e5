package tools

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gpuward/gpuward/dev/internal/proc"
)

func condaManager() (string, bool) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

func (t tool) condaSpec() string { return t.condaPackage + "=" + t.version }

// Each package has a prefix of its own, so that no install changes one that is in use.
func (t tool) condaPrefix(cache string) string {
	return filepath.Join(cache, "conda", t.condaPackage+"-"+t.version)
}

func (t tool) condaPath(cache string) string {
	return filepath.Join(t.condaPrefix(cache), "bin", t.name)
}

// A prefix cannot be built elsewhere and moved, so a marker tells a whole one from an interrupted one.
func (t tool) condaMarker(cache string) string {
	return filepath.Join(t.condaPrefix(cache), "complete")
}

func (t tool) installFromConda(ctx context.Context, manager, cache string, progress io.Writer) error {
	fmt.Fprintf(progress, "installing %s from conda-forge with %s\n", t.condaSpec(), filepath.Base(manager))
	prefix := t.condaPrefix(cache)
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	install, err := proc.Start(proc.Spec{
		Path: manager,
		Args: []string{"create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", t.condaSpec()},
		Log:  prefix + ".log",
	})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, install.Kill)()
	if err := install.Wait(); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	if !exists(t.condaPath(cache)) {
		return fmt.Errorf("the package %s has no bin/%s", t.condaSpec(), t.name)
	}
	return os.WriteFile(t.condaMarker(cache), nil, 0o600)
}
