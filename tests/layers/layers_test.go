// Package layers_test keeps the packages in their layers. Test files may import anything.
package layers_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/gpuward/gpuward"
	root   = "../.."
)

// rows lists the layers from the top. A package may import from its own row and those below.
// A folder stands for everything beneath it, except what a longer entry claims.
var rows = [][]string{
	{"tests"},
	{".", "internal/cli"},
	{"dev"},
	{"workers"},
	{"starters"},
	{"workflows"},
	{"activities"},
	{"internal"},
	{"workflows/contract", "k8s"},
}

func TestAPackageImportsNothingFromAHigherRow(t *testing.T) {
	imports := load(t)
	for _, pkg := range imports.under(module) {
		own, placed := row(pkg)
		if !placed {
			t.Errorf("%s is in no row: move it, or give its folder one", pkg)
		}
		for _, imported := range imports[pkg] {
			if theirs, placed := row(imported); placed && theirs < own {
				t.Errorf("%s imports %s, which is in a higher row", pkg, imported)
			}
		}
	}
}

func TestWorkflowsReachNeitherKubernetesNorNVML(t *testing.T) {
	forbid(t, module+"/workflows", "k8s.io/client-go", "sigs.k8s.io/controller-runtime", "github.com/NVIDIA/go-nvml")
}

func TestEachFolderOfInternalKeepsToItsOwnJob(t *testing.T) {
	clients := []string{"k8s.io/client-go/rest", "sigs.k8s.io/controller-runtime", "go.temporal.io/sdk/client", "github.com/NVIDIA/go-nvml"}
	forbid(t, internal("node")[0], append(internal("kube", "host", "ops"), clients...)...)
	forbid(t, internal("pool")[0], internal("host")...)
	forbid(t, internal("certification")[0], internal("host")...)
	forbid(t, internal("finding")[0], internal("node", "pool", "certification", "host", "kube", "temporal", "ops", "cli")...)
	forbid(t, internal("host")[0], internal("kube", "pool", "node/plan")...)
}

// Libraries reach these too, so only the packages' own imports count.
func TestTheDecisionsAboutANodeDoNoIO(t *testing.T) {
	imports := load(t)
	for _, pkg := range imports.under(internal("node")[0]) {
		for _, imported := range imports[pkg] {
			if within(imported, "os") || within(imported, "net") || within(imported, "io") || imported == "syscall" {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestWorkflowsDecideNothingThemselves(t *testing.T) {
	forbid(t, module+"/workflows", internal("node/plan", "node/ladder", "pool", "certification", "host", "kube")...)
}

func internal(folders ...string) (packages []string) {
	for _, folder := range folders {
		packages = append(packages, module+"/internal/"+folder)
	}
	return packages
}

// With plugin linked, the loader binds every symbol at start, and the binary dies before main
// wherever NVIDIA's library is absent.
func TestNothingLinksThePluginPackage(t *testing.T) {
	forbid(t, module, "plugin")
}

func TestTheImageHasNoDemoAndAPlainBuildHas(t *testing.T) {
	dockerfile, err := os.ReadFile(filepath.Join(root, "Dockerfile"))
	if err != nil {
		t.Fatal(err)
	}
	tags := regexp.MustCompile(`go build -tags (\S+)`).FindSubmatch(dockerfile)
	if tags == nil {
		t.Fatal("the Dockerfile builds without tags")
	}
	if chain := load(t, string(tags[1])).chain(module, module+"/dev", map[string]bool{}); chain != nil {
		t.Errorf("the image's binary reaches dev: %s", strings.Join(chain, " -> "))
	}
	if load(t).chain(module, module+"/dev/internal/demo", map[string]bool{}) == nil {
		t.Error("go build leaves the demo out")
	}
}

func forbid(t *testing.T, from string, banned ...string) {
	t.Helper()
	imports := load(t)
	packages := imports.under(from)
	if len(packages) == 0 {
		t.Fatalf("there is no package under %s", from)
	}
	for _, pkg := range packages {
		for _, target := range banned {
			if chain := imports.chain(pkg, target, map[string]bool{}); chain != nil {
				t.Errorf("%s must not be reached: %s", target, strings.Join(chain, " -> "))
			}
		}
	}
}

func row(pkg string) (index int, placed bool) {
	longest := 0
	for i, folders := range rows {
		for _, folder := range folders {
			claims := within(pkg, module+"/"+folder) || folder == "." && pkg == module
			if claims && len(folder) > longest {
				index, longest = i, len(folder)
			}
		}
	}
	return index, longest > 0
}

func within(pkg, prefix string) bool { return pkg == prefix || strings.HasPrefix(pkg, prefix+"/") }

// graph maps a package to those that it imports directly.
type graph map[string][]string

func (g graph) under(prefix string) (packages []string) {
	for pkg := range g {
		if within(pkg, prefix) {
			packages = append(packages, pkg)
		}
	}
	slices.Sort(packages)
	return packages
}

// chain returns imports that lead from a package to the target, or nil.
func (g graph) chain(from, target string, seen map[string]bool) []string {
	if within(from, target) {
		return []string{from}
	}
	if seen[from] {
		return nil
	}
	seen[from] = true
	for _, next := range g[from] {
		if rest := g.chain(next, target, seen); rest != nil {
			return append([]string{from}, rest...)
		}
	}
	return nil
}

func load(t *testing.T, tags ...string) graph {
	t.Helper()
	dependOnSources(t)
	var stderr bytes.Buffer
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-tags="+strings.Join(tags, ","), "-json=ImportPath,Imports", "./...")
	list.Dir, list.Stderr = root, &stderr
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	imports := graph{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg struct {
			ImportPath string
			Imports    []string
		}
		if err := decoder.Decode(&pkg); err != nil {
			t.Fatal(err)
		}
		imports[pkg.ImportPath] = pkg.Imports
	}
	return imports
}

// dependOnSources reads every folder, since go test would otherwise reuse a cached pass: it sees
// what the test opens, but not what go list does.
func dependOnSources(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
