package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// copyOfChart has some text of one file replaced.
func (f *fixture) copyOfChart(file, text, instead string) string {
	f.t.Helper()
	dir, content := f.t.TempDir(), readFile(f.t, filepath.Join(chartDir, file))
	contains(f.t, file, content, text)
	f.must(os.CopyFS(dir, os.DirFS(chartDir)))
	f.must(os.WriteFile(filepath.Join(dir, file), []byte(strings.Replace(content, text, instead, 1)), 0o600))
	return dir
}

// releaseOf is the command line for a release whose pool is the fixture's, and whose other pods run on the system node.
func (f *fixture) releaseOf(verb, chart string, flags ...string) []string {
	return append([]string{verb, "gpuward", chart, "--values", f.valuesFile(`{
		image: {repository: gpuward}, pool: {name: ` + f.id + `}, gpuNodes: {pool: ` + f.id + `}, temporal: {address: "127.0.0.1:1"},
		controller: {nodeSelector: {kubernetes.io/hostname: system}}, agent: {skipDownNodes: true, maxUnavailable: 2}}`)}, flags...)
}

// syncPool does what Argo CD does: it renders the chart without a cluster, and applies the result.
func (f *fixture) syncPool(flags ...string) error {
	rendered := f.helm(f.releaseOf("template", chartDir, append(flags, "--show-only=templates/pool.yaml")...)...)
	_, err := f.runWith(nil, f.Tools["kubectl"], "apply", "--server-side", "--force-conflicts", "--filename", f.valuesFile(rendered))
	return err
}

func (f *fixture) setMode(pool string, mode v1alpha1.Mode) error {
	_, err := f.runWith(nil, f.Tools["kubectl"], "patch", "gpupool", pool, "--type=merge", fmt.Sprintf(`--patch={"spec": {"mode": %q}}`, mode))
	return err
}

func (f *fixture) expectRefused(what string, err error) {
	f.t.Helper()
	contains(f.t, "the answer to "+what, fmt.Sprint(err), "drops all its holds")
	equal(f.t, "the mode after "+what, f.pool().Spec.Mode, v1alpha1.ModeEnforce)
}

func TestNoRevertTakesTheChartsPoolBackToObserveUnasked(t *testing.T) {
	f := bareCluster(t)
	const enforce, confirm = "--set=pool.mode=Enforce", "--set=pool.confirmObserve=true"
	rollBack := func(revision string) error {
		_, err := helm(f.ctx, f.Lab, "rollback", "gpuward", revision)
		return err
	}
	f.helm(f.releaseOf("install", chartDir, "--no-hooks")...)
	f.helm(f.releaseOf("upgrade", chartDir, "--no-hooks", enforce)...)
	f.helm(f.releaseOf("upgrade", chartDir, "--no-hooks", confirm)...)
	equal(t, "the mode after a confirmed upgrade", f.pool().Spec.Mode, v1alpha1.ModeObserve)
	f.helm(f.releaseOf("upgrade", chartDir, "--no-hooks", enforce)...)
	f.await("the policy is in force", func() bool {
		_, err := f.runWith(nil, f.Tools["kubectl"], "patch", "gpupool", f.id, "--dry-run=server", "--type=merge", `--patch={"spec": {"mode": "Observe"}}`)
		return err != nil
	})
	f.expectRefused("a rollback", rollBack("1"))
	f.expectRefused("a rollback to a revision that was confirmed at the time", rollBack("3"))
	f.expectRefused("a sync that has lost the mode", f.syncPool())

	f.must(f.syncPool(confirm))
	f.must(f.setMode(f.id, v1alpha1.ModeEnforce))
	f.expectRefused("a self-heal with the confirmation still in Git", f.syncPool(confirm))
	_, remedy, _ := strings.Cut(f.setMode(f.id, v1alpha1.ModeObserve).Error(), "run: kubectl ")
	f.kubectl(strings.Fields(remedy)...)
	f.must(f.setMode(f.id, v1alpha1.ModeObserve))

	f.must(f.Create(f.ctx, f.manifest("by-hand", `{}`)))
	f.patch(&v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}}, `{metadata: {annotations: {gpuward.io/guarded: `+f.id+`}}}`)
	f.must(f.setMode("by-hand", v1alpha1.ModeObserve))
}

func TestAnUpgradeWaitsForNoDeadNodeAndAnInstallTakesOldCRDsOver(t *testing.T) {
	f := bareCluster(t)
	f.register(f.registration("alive"))
	dead := f.register(f.registration("dead"))
	f.helm(f.releaseOf("install", chartDir)...)
	var agents appsv1.DaemonSet
	f.await("both agents run", func() bool {
		f.installed("gpuward-agent", &agents)
		return agents.Status.NumberReady == 2
	})
	f.must(dead.Post(f.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	// The first release's hook applied the CRDs under this name.
	f.kubectl("apply", "--server-side", "--field-manager=gpuward", "--filename", chartDir+"/crds")
	f.helm(f.releaseOf("upgrade", chartDir, "--set=agent.logLevel=debug", "--wait", "--timeout="+patience.String())...)
	f.installed("gpuward-agent", &agents)
	equal(t, "agents that are wanted, and new", []int32{agents.Status.DesiredNumberScheduled, agents.Status.UpdatedNumberScheduled}, []int32{1, 1})

	f.helm("uninstall", "gpuward")
	f.helm(f.releaseOf("install", f.copyOfChart("crds/gpuward.io_gpupools.yaml", "selects GPU nodes", "picks GPU nodes"))...)
}
