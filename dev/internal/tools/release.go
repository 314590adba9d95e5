package tools

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const (
	maxSumsSize    = 1 << 20
	maxAssetSize   = 512 << 20
	maxProgramSize = 1 << 30
)

func (t tool) url(file string) string {
	if mirror := os.Getenv(MirrorVariable); mirror != "" {
		return strings.TrimRight(mirror, "/") + "/" + t.base + "/" + file
	}
	return "https://" + t.base + "/" + file
}

func (t tool) releasePath(cache string) string {
	return filepath.Join(cache, "release", t.name+"-"+t.version, t.name)
}

// installFromRelease gives the program its name only once it is whole and verified.
func (t tool) installFromRelease(ctx context.Context, cache string, progress io.Writer) error {
	fmt.Fprintf(progress, "downloading %s %s from %s\n", t.name, t.version, t.url(t.asset))
	want, err := t.checksum(ctx)
	if err != nil {
		return err
	}
	target := t.releasePath(cache)
	if err := os.MkdirAll(filepath.Dir(target), 0o750); err != nil {
		return err
	}
	// Fixed names, so that what an interrupted install left is overwritten.
	asset, program := target+".download", target+".unpacked"
	defer os.Remove(asset)
	defer os.Remove(program)

	hash := sha256.New()
	err = writeProgram(asset, func(w io.Writer) error {
		return download(ctx, t.url(t.asset), io.MultiWriter(w, hash), maxAssetSize, progress)
	})
	if err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%s has the checksum %s, but %s says %s", t.asset, got, t.sums, want)
	}
	if t.member == "" {
		return os.Rename(asset, target)
	}
	if err := writeProgram(program, func(w io.Writer) error { return unpack(asset, t.member, w) }); err != nil {
		return fmt.Errorf("unpack %s: %w", t.asset, err)
	}
	return os.Rename(program, target)
}

// checksum reads the maker's file: lines as sha256sum prints them, or one bare digest.
func (t tool) checksum(ctx context.Context) (string, error) {
	var sums strings.Builder
	if err := download(ctx, t.url(t.sums), &sums, maxSumsSize, io.Discard); err != nil {
		return "", err
	}
	const digestLength = 2 * sha256.Size
	if bare := strings.TrimSpace(sums.String()); len(bare) == digestLength {
		return strings.ToLower(bare), nil
	}
	for line := range strings.Lines(sums.String()) {
		fields := strings.Fields(line)
		if len(fields) == 2 && path.Base(strings.TrimPrefix(fields[1], "*")) == t.asset {
			return strings.ToLower(fields[0]), nil
		}
	}
	return "", fmt.Errorf("%s has no checksum for %s", t.url(t.sums), t.asset)
}

func writeProgram(name string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Sync(), file.Close())
}

// unpack copies out one regular file. No name in the archive ever becomes a path on disk.
func unpack(archive, member string, to io.Writer) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	for {
		entry, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return fmt.Errorf("it has no file %s", member)
		case err != nil:
			return err
		case entry.Size > maxProgramSize:
			return fmt.Errorf("%s is larger than the limit of %d MiB", entry.Name, maxProgramSize>>20)
		case entry.Typeflag == tar.TypeReg && path.Clean(entry.Name) == member:
			_, err := io.CopyN(to, entries, entry.Size)
			return err
		}
	}
}
