package hostfs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// tree makes files, and links where the content starts with "->".
func tree(t *testing.T, files map[string]string) Root {
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "->"); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o640)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return Root(root)
}

func TestTheSweepRemovesOnlyLinksThatDangleOnTheHost(t *testing.T) {
	outside := filepath.Join(string(tree(t, map[string]string{"a.service": "unit"})), "a.service")
	root := tree(t, map[string]string{
		"lib": "->usr/lib", "usr/lib/systemd/system/a.service": "unit",
		"etc/systemd/system/a.service":                  "->/lib/systemd/system/a.service",
		"etc/systemd/system/chain.wants/a.service":      "->../a.service",
		"etc/systemd/system/above.wants/a.service":      "->../../../../../../lib/systemd/system/a.service",
		"etc/systemd/system/masked.wants/a.service":     "->/dev/null",
		"etc/systemd/system/loop.wants/a.service":       "->a.service",
		"etc/systemd/system/gone.wants/other.service":   "->/gone",
		"etc/systemd/system/gone.wants/a.service":       "->/run/systemd/transient/a.service",
		"etc/systemd/system/outside.requires/a.service": "->" + outside,
		"run/systemd/system/a.service":                  "->/etc/systemd/system/gone.wants/other.service",
	})
	removed, err := root.SweepUnits([]string{"a.service"})
	want := []string{"/etc/systemd/system/gone.wants/a.service", "/etc/systemd/system/outside.requires/a.service", "/run/systemd/system/a.service"}
	if !slices.Equal(removed, want) {
		t.Errorf("it removed %v", removed)
	}
	if err == nil || !strings.Contains(err.Error(), "loop.wants") {
		t.Errorf("a loop cannot be judged, but the error is %v", err)
	}
}

func TestWriteFollowsLinksAndKeepsTheMode(t *testing.T) {
	root := tree(t, map[string]string{"etc/env": "->/opt/env", "opt/env": "old"})
	for name, want := range map[string]struct {
		at   string
		mode os.FileMode
	}{"/etc/env": {"opt/env", 0o640}, "/etc/new/folder/env": {"etc/new/folder/env", 0o600}} {
		if err := root.Write(name, []byte("new")); err != nil {
			t.Fatal(err)
		}
		data, _ := root.Read(want.at, 3)
		if info, err := os.Lstat(root.join(want.at)); err != nil || info.Mode() != want.mode || string(data) != "new" {
			t.Errorf("%s: got %v, %q and %v", name, info, data, err)
		}
	}
}

func TestReadRefusesALongFileAndAPipe(t *testing.T) {
	root := tree(t, map[string]string{"long": "12345"})
	if err := syscall.Mkfifo(root.join("pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"long", "pipe"} {
		if _, err := root.Read(name, 4); err == nil || Absent(err) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
