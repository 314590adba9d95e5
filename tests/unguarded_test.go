//go:build soak

package tests

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev"
)

// Each story passes with the real binary, and breaks its rule with one that was built without the guard.
func TestTheCheckerFailsWhenAGuardIsRemoved(t *testing.T) {
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) {
			t.Run("with", func(t *testing.T) {
				equal(t, "violations", g.play(alone(t, dev.Servers{}), patience), nil)
			})
			t.Run("without", func(t *testing.T) {
				found := g.play(aloneWith(t, g.build(t), dev.Servers{}), 45*time.Second)
				if len(found) == 0 || found[0].Rule != g.rule {
					t.Fatalf("expected %q, and the checker found %v", g.rule, found)
				}
				t.Logf("%s: %.150s", found[0].Rule, found[0].Detail)
			})
		})
	}
}

// build leaves the source as it is.
func (g guard) build(t *testing.T) string {
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	replace := map[string]string{}
	for path, source := range g.without(t) {
		replace[path] = write(filepath.Base(path), []byte(source))
	}
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": replace}) // plain data
	unguarded := filepath.Join(dir, "gpuward")
	if output, err := exec.Command("go", "build", "-overlay", write("overlay.json", overlay), "-o", unguarded, "..").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return unguarded
}
