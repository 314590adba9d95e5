// Package tools finds the programs that the demo, the tests and the linter run, and installs
// those that are missing.
package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	// DirVariable overrides the folder that tools are installed in.
	DirVariable = "GPUWARD_TOOLS_DIR"
	// MirrorVariable names a URL that serves https://HOST/PATH of the makers' releases as URL/HOST/PATH.
	MirrorVariable = "GPUWARD_TOOLS_MIRROR"
	// PinnedVariable has Find pass over PATH if it is not empty, since a machine may have other versions.
	PinnedVariable = "GPUWARD_TOOLS_PINNED"
)

// Paths maps a tool's name to its absolute path.
type Paths map[string]string

// Find locates the named tools: on PATH; else in the cache; else it installs them, from conda-forge
// if micromamba, mamba or conda is on PATH, or else from their makers' releases. It reports installs
// to progress, which may be nil. Any number of goroutines and processes may call it at once.
func Find(ctx context.Context, progress io.Writer, names ...string) (Paths, error) {
	if progress == nil {
		progress = io.Discard
	}
	known := catalog()
	paths := Paths{}
	for _, name := range names {
		i := slices.IndexFunc(known, func(t tool) bool { return t.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown tool %q", name)
		}
		t := known[i]
		path, err := t.find(ctx, progress)
		if err != nil {
			sources := t.url(t.asset)
			if t.condaPackage != "" {
				sources = fmt.Sprintf("conda-forge (%s) or from %s", t.condaSpec(), sources)
			}
			return nil, fmt.Errorf("%s is not on PATH and could not be installed: %w\nPut it on PATH, from %s", name, err, sources)
		}
		paths[name] = path
	}
	return paths, nil
}

func (t tool) find(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath(t.name); err == nil && os.Getenv(PinnedVariable) == "" {
		return filepath.Abs(path)
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	if path, ok := t.cached(cache); ok {
		return path, nil
	}
	unlock, err := Lock(ctx, cache, progress)
	if err != nil {
		return "", err
	}
	defer unlock()
	if path, ok := t.cached(cache); ok { // the lock's last holder installed it
		return path, nil
	}
	if manager, ok := condaManager(); ok && t.condaPackage != "" {
		return t.condaPath(cache), t.installFromConda(ctx, manager, cache, progress)
	}
	return t.releasePath(cache), t.installFromRelease(ctx, cache, progress)
}

func (t tool) cached(cache string) (string, bool) {
	if exists(t.condaMarker(cache)) && exists(t.condaPath(cache)) {
		return t.condaPath(cache), true
	}
	return t.releasePath(cache), exists(t.releasePath(cache))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// CacheDir is the folder that tools are installed in.
func CacheDir() (string, error) {
	if dir := os.Getenv(DirVariable); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set %s", err, DirVariable)
	}
	return filepath.Join(dir, "gpuward", "tools"), nil
}

// Lock admits one installer to the cache. The kernel drops the lock if its holder dies.
func Lock(ctx context.Context, cache string, progress io.Writer) (unlock func(), err error) {
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(cache, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
		}
		if first {
			fmt.Fprintf(progress, "waiting for another install in %s\n", cache)
		}
		select {
		case <-ctx.Done():
			unlock()
			return nil, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
