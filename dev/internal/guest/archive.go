package guest

import (
	"archive/tar"
	"bytes"
	"maps"
	"slices"
)

// Files has the content of files by their paths, which have no leading slash.
type Files map[string][]byte

// archive makes every file root's, and executable. The same files give the same bytes.
func (f Files) archive() ([]byte, error) {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, path := range slices.Sorted(maps.Keys(f)) {
		if err := writer.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(f[path]))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f[path]); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return packed.Bytes(), err
}
