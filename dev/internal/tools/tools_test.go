package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// mirror serves releases on loopback, laid out as their makers publish them.
type mirror struct {
	mu       sync.Mutex
	files    map[string]http.HandlerFunc
	requests map[string]int
}

const (
	arch        = runtime.GOARCH
	kubectlPath = "/dl.k8s.io/release/v1.34.3/bin/linux/" + arch + "/kubectl"
	helmPath    = "/get.helm.sh/helm-v4.2.0-linux-" + arch + ".tar.gz"
)

// freshMachine leaves an empty folder, which it returns, as the whole PATH, and an empty cache.
func freshMachine(t *testing.T) (bin string, m *mirror) {
	t.Helper()
	m = &mirror{files: map[string]http.HandlerFunc{}, requests: map[string]int{}}
	for _, name := range []string{APIServer, Scheduler, ControllerManager, Kubectl, Kubelet, KubeProxy} {
		path := "/dl.k8s.io/release/v1.34.3/bin/linux/" + arch + "/" + name
		m.put(path, script(name))
		m.put(path+".sha256", fmt.Appendf(nil, "%x", sha256.Sum256(script(name))))
	}
	etcd, lint := "etcd-v3.4.16-linux-"+arch, "golangci-lint-2.12.2-linux-"+arch
	m.release("/github.com/etcd-io/etcd/releases/download/v3.4.16/"+etcd+".tar.gz", "SHA256SUMS", etcd+"/etcd")
	m.release("/github.com/temporalio/cli/releases/download/v1.7.0/temporal_cli_1.7.0_linux_"+arch+".tar.gz", "checksums.txt", "temporal")
	m.release("/github.com/golangci/golangci-lint/releases/download/v2.12.2/"+lint+".tar.gz", "golangci-lint-2.12.2-checksums.txt", lint+"/golangci-lint")
	m.release(helmPath, filepath.Base(helmPath)+".sha256sum", "linux-"+arch+"/helm")
	prom := "prometheus-2.34.0.linux-" + arch
	m.release("/github.com/prometheus/prometheus/releases/download/v2.34.0/"+prom+".tar.gz", "sha256sums.txt", prom+"/prometheus", prom+"/promtool")

	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	bin = t.TempDir()
	t.Setenv("PATH", bin)
	t.Setenv(DirVariable, t.TempDir())
	t.Setenv(MirrorVariable, server.URL)
	t.Setenv(PinnedVariable, "")
	return bin, m
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests[r.URL.Path]++
	serve := m.files[r.URL.Path]
	m.mu.Unlock()
	if serve == nil {
		serve = http.NotFound
	}
	serve(w, r)
}

func (m *mirror) handle(path string, serve http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files[path] = serve
}

func (m *mirror) count(path string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests[path]
}

func (m *mirror) put(path string, content []byte) { m.promise(path, content, len(content)) }

func (m *mirror) promise(path string, content []byte, length int) {
	m.handle(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(length))
		_, _ = w.Write(content)
	})
}

func (m *mirror) release(path, sums string, members ...string) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	for _, name := range append([]string{"LICENSE"}, members...) {
		content := script(filepath.Base(name))
		_ = entries.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		_, _ = entries.Write(content)
	}
	_, _ = entries.Close(), zipped.Close()
	m.put(path, archive.Bytes())
	asset := filepath.Base(path)
	m.put(filepath.Join(filepath.Dir(path), sums),
		fmt.Appendf(nil, "%064d  %s.sbom.json\n%x  %s\n", 0, asset, sha256.Sum256(archive.Bytes()), asset))
}

func script(name string) []byte { return []byte("#!/bin/sh\necho " + name + "\n") }

func mustRun(t *testing.T, name string) (path string) {
	t.Helper()
	paths, err := Find(t.Context(), nil, name)
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(paths[name]).Output(); err != nil || string(out) != name+"\n" {
		t.Fatalf("%s printed %q, %v", paths[name], out, err)
	}
	return paths[name]
}

func mustFail(t *testing.T, name string, wants ...string) {
	t.Helper()
	_, err := Find(t.Context(), nil, name)
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
}

func install(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o700); err != nil {
		t.Fatal(err)
	}
}

func TestEveryToolComesFromItsMakersRelease(t *testing.T) {
	freshMachine(t)
	for _, tool := range catalog() {
		var progress strings.Builder
		if _, err := Find(t.Context(), &progress, tool.name); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(progress.String(), "downloading "+tool.name) || !strings.Contains(progress.String(), "100%") {
			t.Errorf("progress was %q", progress.String())
		}
		mustRun(t, tool.name)
	}
}

func TestPATHWinsOverTheCacheUnlessTheToolsArePinned(t *testing.T) {
	bin, _ := freshMachine(t)
	mustRun(t, Helm)
	install(t, filepath.Join(bin, Helm), script(Helm))
	if path := mustRun(t, Helm); filepath.Dir(path) != bin {
		t.Fatalf("got %s", path)
	}
	t.Setenv(PinnedVariable, "1")
	if path := mustRun(t, Helm); filepath.Dir(path) == bin {
		t.Fatalf("got %s in spite of %s", path, PinnedVariable)
	}
}

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	_, m := freshMachine(t)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if _, err := Find(t.Context(), nil, Helm); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if n := m.count(helmPath); n != 1 {
		t.Fatalf("%d downloads", n)
	}
}

func TestABadDownloadInstallsNothingAndSaysHowToGetTheTool(t *testing.T) {
	faults := map[string]func(*mirror){
		"has the checksum":     func(m *mirror) { m.put(kubectlPath, script("another")) },
		"has no checksum":      func(m *mirror) { m.put(kubectlPath+".sha256", []byte("<html>Sign in</html>")) },
		"404":                  func(m *mirror) { m.handle(kubectlPath, nil) },
		"unexpected EOF":       func(m *mirror) { m.promise(kubectlPath, script(Kubectl), 1000) },
		"the limit of 512 MiB": func(m *mirror) { m.promise(kubectlPath, script(Kubectl), maxAssetSize+1) },
		"the limit of 1 MiB":   func(m *mirror) { m.put(kubectlPath+".sha256", make([]byte, maxSumsSize+1)) },
	}
	for want, inject := range faults {
		t.Run(want, func(t *testing.T) {
			_, m := freshMachine(t)
			inject(m)
			mustFail(t, Kubectl, want, "Put it on PATH", "kubernetes-client=1.34.3", kubectlPath)
			if left, _ := filepath.Glob(filepath.Join(os.Getenv(DirVariable), "release", "*", "*")); len(left) > 0 {
				t.Fatalf("left behind: %v", left)
			}
		})
	}
}

func TestAnArchiveWithoutTheProgramIsRefused(t *testing.T) {
	_, m := freshMachine(t)
	m.release(helmPath, filepath.Base(helmPath)+".sha256sum", "README")
	mustFail(t, Helm, "has no file linux-"+arch+"/helm")
}

func TestAnUnknownToolIsRefused(t *testing.T) {
	freshMachine(t)
	mustFail(t, "containerd", `unknown tool "containerd"`)
}

// fakeConda leaves a half-written program and fails on its first run, and works on its second.
const fakeConda = `#!/bin/sh
PATH=/usr/bin:/bin
echo "$@" >> "$0.calls"
test ! -e "$4" || exit 9
mkdir -p "$4/bin"
printf '#!/bin/sh\n' > "$4/bin/helm"
chmod +x "$4/bin/helm"
test "$(wc -l < "$0.calls")" -gt 1 || { echo connection lost; exit 1; }
echo 'echo helm' >> "$4/bin/helm"
`

func TestCondaWinsOverReleasesAndAnInterruptedInstallStartsAgain(t *testing.T) {
	for _, manager := range []string{"micromamba", "mamba", "conda"} {
		t.Run(manager, func(t *testing.T) {
			bin, m := freshMachine(t)
			install(t, filepath.Join(bin, manager), []byte(fakeConda))
			mustFail(t, Helm, "connection lost", "Put it on PATH")
			mustRun(t, Helm)
			mustRun(t, Helm)
			calls, _ := os.ReadFile(filepath.Join(bin, manager+".calls"))
			if strings.Count(string(calls), "--override-channels --channel conda-forge kubernetes-helm=4.2.0\n") != 2 || m.count(helmPath) != 0 {
				t.Fatalf("%d downloads, and these calls:\n%s", m.count(helmPath), calls)
			}
		})
	}
}
