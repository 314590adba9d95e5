// Package hostfs reads and writes a host's files through the folder where its root is mounted.
package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit on a chain of symbolic links.
const maxLinks = 40

// Root is the folder that holds a host's "/".
type Root string

// Resolve returns where a host path lies for this process. It follows links as the host would, so
// an absolute target starts again at the Root. If only the last element is missing, it returns
// both the place where that would be and fs.ErrNotExist.
func (r Root) Resolve(name string) (string, error) {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(r.join(next))
		switch {
		case errors.Is(err, fs.ErrNotExist) && len(rest) == 0:
			return r.join(next), err
		case err != nil:
			return "", err
		case info.Mode()&fs.ModeSymlink == 0 || next == "/":
			at = next
			continue
		}
		links++
		if links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: name, Err: syscall.ELOOP}
		}
		target, err := os.Readlink(r.join(next))
		if err != nil {
			return "", err
		}
		if path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return r.join(at), nil
}

func (r Root) join(name string) string { return filepath.Join(string(r), name) }

// Find resolves an absolute path, or looks for a bare name in the folders of a search path.
func (r Root) Find(name, searchPath string) (string, error) {
	if path.IsAbs(name) {
		return r.Resolve(name)
	}
	for _, dir := range filepath.SplitList(searchPath) {
		if found, err := r.Resolve(path.Join(dir, name)); !Absent(err) {
			return found, err
		}
	}
	return "", &fs.PathError{Op: "find", Path: name, Err: fs.ErrNotExist}
}

// Absent tells an error which proves that a file is not there from one which proves nothing.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Read returns the content of a host's file, or an error if it is longer than limit.
func (r Root) Read(name string, limit int64) ([]byte, error) {
	resolved, err := r.Resolve(name)
	if err != nil {
		return nil, err
	}
	return ReadFile(resolved, limit)
}

// Write replaces a host's file, or what it links to, and makes its folder if need be.
func (r Root) Write(name string, data []byte) error {
	resolved, err := r.Resolve(name)
	if resolved == "" && errors.Is(err, fs.ErrNotExist) {
		if err = r.mkdir(path.Dir(name)); err == nil {
			resolved, err = r.Resolve(name)
		}
	}
	if resolved == "" {
		return err
	}
	return WriteFile(resolved, data)
}

func (r Root) mkdir(name string) error {
	resolved, err := r.Resolve(name)
	if resolved == "" && errors.Is(err, fs.ErrNotExist) && name != path.Dir(name) {
		if err = r.mkdir(path.Dir(name)); err == nil {
			resolved, err = r.Resolve(name)
		}
	}
	if resolved == "" {
		return err
	}
	return os.MkdirAll(resolved, 0o755)
}

// ReadFile returns the content of a regular file, or an error if it is longer than limit.
func ReadFile(name string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a pipe would block
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is longer than %d bytes", name, limit)
	}
	return data, err
}

// WriteFile replaces a file atomically and durably. It keeps mode and owner; a new file gets 0600.
// Writers of one file must take turns: they share a temporary name, so that crashes leave no litter.
func WriteFile(name string, data []byte) error {
	temporary := filepath.Join(filepath.Dir(name), "."+filepath.Base(name)+".gpuward")
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, inherit(file, name), file.Sync(), file.Close()); err == nil {
		err = os.Rename(temporary, name)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func inherit(file *os.File, from string) error {
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		if err := file.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	return file.Chmod(info.Mode())
}
