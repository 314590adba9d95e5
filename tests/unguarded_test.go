//go:build soak

package tests

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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

// The simulation has the planner and the budget, so it must miss none of their guards.
func TestTheSimulationFailsWhenAGuardIsRemoved(t *testing.T) {
	elsewhere := func(c cut) bool {
		return !strings.HasPrefix(c.file, "internal/node/") && !strings.HasPrefix(c.file, "internal/pool/")
	}
	for _, g := range guards {
		if slices.ContainsFunc(g.cuts, elsewhere) {
			continue
		}
		t.Run(g.name, func(t *testing.T) {
			simulate := exec.Command("go", "test", "-vet=off", "-overlay", g.overlay(t), "-run", "InASimulation", "../dev/internal/sim")
			output, err := simulate.CombinedOutput()
			found := regexp.MustCompile(`episode \d+: .{0,150}`).Find(output)
			if err == nil || found == nil {
				t.Fatalf("no rule was broken: %v\n%s", err, output)
			}
			t.Logf("%s", found)
		})
	}
}

func (g guard) build(t *testing.T) string {
	unguarded := filepath.Join(t.TempDir(), "gpuward")
	if output, err := exec.Command("go", "build", "-overlay", g.overlay(t), "-o", unguarded, "..").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return unguarded
}

// overlay has the go command build without the guard, and leaves the source as it is.
func (g guard) overlay(t *testing.T) string {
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
	return write("overlay.json", overlay)
}
