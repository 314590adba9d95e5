package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// unitFolders are where systemctl makes links.
var unitFolders = []string{"/etc/systemd/system", "/run/systemd/system"}

// SweepUnits removes the dangling links to the given systemd units, which make systemctl refuse to
// enable or start them, and returns their host paths. A link that cannot be judged stays.
func (r Root) SweepUnits(units []string) (removed []string, err error) {
	for _, folder := range unitFolders {
		for _, dir := range r.linkFolders(folder) {
			for _, unit := range units {
				link := path.Join(dir, unit)
				gone, failure := r.removeIfDangling(link)
				if gone {
					removed = append(removed, link)
				}
				err = errors.Join(err, failure)
			}
		}
	}
	return removed, err
}

func (r Root) linkFolders(folder string) []string {
	resolved, err := r.Resolve(folder)
	if err != nil {
		return nil
	}
	dirs := []string{folder}
	entries, _ := os.ReadDir(resolved)
	for _, entry := range entries {
		switch path.Ext(entry.Name()) {
		case ".wants", ".requires", ".upholds":
			dirs = append(dirs, path.Join(folder, entry.Name()))
		}
	}
	return dirs
}

func (r Root) removeIfDangling(link string) (bool, error) {
	dir, err := r.Resolve(path.Dir(link))
	if err != nil {
		return false, unlessAbsent(err)
	}
	place := filepath.Join(dir, path.Base(link))
	if info, err := os.Lstat(place); err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return false, unlessAbsent(err)
	}
	// A link to /dev/null masks the unit, whether or not the host's /dev is visible from here.
	if target, err := os.Readlink(place); err != nil || strings.HasSuffix(target, "/dev/null") {
		return false, err
	}
	if _, err := r.Resolve(link); !Absent(err) {
		return false, err
	}
	err = os.Remove(place)
	return err == nil, err
}

func unlessAbsent(err error) error {
	if Absent(err) {
		return nil
	}
	return err
}
