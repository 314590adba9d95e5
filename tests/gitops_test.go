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
func (w *world) copyOfChart(file, text, instead string) string {
	w.t.Helper()
	dir, content := w.t.TempDir(), readFile(w.t, filepath.Join(chartDir, file))
	contains(w.t, file, content, text)
	w.must(os.CopyFS(dir, os.DirFS(chartDir)))
	w.must(os.WriteFile(filepath.Join(dir, file), []byte(strings.Replace(content, text, instead, 1)), 0o600))
	return dir
}

// releaseOf is the command line for a release whose pool is the world's, and whose other pods run on the system node.
func (w *world) releaseOf(verb, chart string, flags ...string) []string {
	return append([]string{verb, "gpuward", chart, "--values", w.valuesFile(`{
		image: {repository: gpuward}, pool: {name: ` + w.id + `}, gpuNodes: {pool: ` + w.id + `}, temporal: {address: "127.0.0.1:1"},
		controller: {nodeSelector: {kubernetes.io/hostname: system}}, agent: {skipDownNodes: true, maxUnavailable: 2}}`)}, flags...)
}

// syncPool does what Argo CD does: it renders the chart without a cluster, and applies the result.
func (w *world) syncPool(flags ...string) error {
	rendered := w.helm(w.releaseOf("template", chartDir, append(flags, "--show-only=templates/pool.yaml")...)...)
	_, err := w.runWith(nil, w.Tools["kubectl"], "apply", "--server-side", "--force-conflicts", "--filename", w.valuesFile(rendered))
	return err
}

func (w *world) setMode(pool string, mode v1alpha1.Mode) error {
	_, err := w.runWith(nil, w.Tools["kubectl"], "patch", "gpupool", pool, "--type=merge", fmt.Sprintf(`--patch={"spec": {"mode": %q}}`, mode))
	return err
}

func (w *world) expectRefused(what string, err error) {
	w.t.Helper()
	contains(w.t, "the answer to "+what, fmt.Sprint(err), "drops all its holds")
	equal(w.t, "the mode after "+what, w.pool().Spec.Mode, v1alpha1.ModeEnforce)
}

func TestNoRevertTakesTheChartsPoolBackToObserveUnasked(t *testing.T) {
	w := bareCluster(t)
	const enforce, confirm = "--set=pool.mode=Enforce", "--set=pool.confirmObserve=true"
	rollBack := func(revision string) error {
		_, err := helm(w.ctx, w.Lab, "rollback", "gpuward", revision)
		return err
	}
	w.helm(w.releaseOf("install", chartDir, "--no-hooks")...)
	w.helm(w.releaseOf("upgrade", chartDir, "--no-hooks", enforce)...)
	w.helm(w.releaseOf("upgrade", chartDir, "--no-hooks", confirm)...)
	equal(t, "the mode after a confirmed upgrade", w.pool().Spec.Mode, v1alpha1.ModeObserve)
	w.helm(w.releaseOf("upgrade", chartDir, "--no-hooks", enforce)...)
	w.await("the policy is in force", func() bool {
		_, err := w.runWith(nil, w.Tools["kubectl"], "patch", "gpupool", w.id, "--dry-run=server", "--type=merge", `--patch={"spec": {"mode": "Observe"}}`)
		return err != nil
	})
	w.expectRefused("a rollback", rollBack("1"))
	w.expectRefused("a rollback to a revision that was confirmed at the time", rollBack("3"))
	w.expectRefused("a sync that has lost the mode", w.syncPool())

	w.must(w.syncPool(confirm))
	w.must(w.setMode(w.id, v1alpha1.ModeEnforce))
	w.expectRefused("a self-heal with the confirmation still in Git", w.syncPool(confirm))
	_, remedy, _ := strings.Cut(w.setMode(w.id, v1alpha1.ModeObserve).Error(), "run: kubectl ")
	w.kubectl(strings.Fields(remedy)...)
	w.must(w.setMode(w.id, v1alpha1.ModeObserve))

	w.must(w.Create(w.ctx, w.manifest("by-hand", `{}`)))
	w.patch(&v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}}, `{metadata: {annotations: {gpuward.io/guarded: `+w.id+`}}}`)
	w.must(w.setMode("by-hand", v1alpha1.ModeObserve))
}

func TestAnUpgradeWaitsForNoDeadNodeAndAnInstallTakesOldCRDsOver(t *testing.T) {
	w := bareCluster(t)
	w.register(w.registration("alive"))
	dead := w.register(w.registration("dead"))
	w.helm(w.releaseOf("install", chartDir)...)
	var agents appsv1.DaemonSet
	w.await("both agents run", func() bool {
		w.installed("gpuward-agent", &agents)
		return agents.Status.NumberReady == 2
	})
	w.must(dead.Post(w.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	// The first release's hook applied the CRDs under this name.
	w.kubectl("apply", "--server-side", "--field-manager=gpuward", "--filename", chartDir+"/crds")
	w.helm(w.releaseOf("upgrade", chartDir, "--set=agent.logLevel=debug", "--wait", "--timeout="+patience.String())...)
	w.installed("gpuward-agent", &agents)
	equal(t, "agents that are wanted, and new", []int32{agents.Status.DesiredNumberScheduled, agents.Status.UpdatedNumberScheduled}, []int32{1, 1})

	w.helm("uninstall", "gpuward")
	w.helm(w.releaseOf("install", w.copyOfChart("crds/gpuward.io_gpupools.yaml", "selects GPU nodes", "picks GPU nodes"))...)
}
