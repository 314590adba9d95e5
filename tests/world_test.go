package tests

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// patience only ends a test that has gone wrong. It is no measure of speed.
const patience = 3 * time.Minute

// site is a lab with its controller.
type site struct {
	*dev.Lab
	controller *dev.Controller
	// judges has, by node, how the stand-in for NVCRE lets a variant go.
	judges sync.Map
	// release is what the chart gives the site's controllers and agents.
	release *release
}

func startSite(dir, binary string, servers dev.Servers) (*site, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute) // tools may have to be installed
	defer cancel()
	servers.Dir, servers.Helm = dir, true
	lab, err := dev.StartLab(ctx, binary, servers)
	if err != nil {
		return nil, err
	}
	s := &site{Lab: lab, release: &release{dir: filepath.Join(dir, "release")}}
	if err := s.render(ctx); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *site) installNVCRE() error {
	return s.InstallNVCRE(context.Background(), func(node, variant string) dev.Verdict {
		if judge, ok := s.judges.Load(node); ok {
			return judge.(func(string) dev.Verdict)(variant)
		}
		return dev.Verdict{}
	})
}

// world is one test's share of a site: a pool, a namespace and nodes, all named after its id.
type world struct {
	*site
	t   testing.TB
	ctx context.Context
	id  string
}

var worlds atomic.Int32

func newWorld(t testing.TB, s *site) *world {
	w := &world{site: s, t: t, ctx: t.Context(), id: fmt.Sprintf("t%d", worlds.Add(1))}
	w.must(w.Kube.Create(w.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.id}}))
	return w
}

// common is for a test that stops no server and no controller.
func common(t *testing.T) *world {
	t.Parallel()
	s, err := commonSite()
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, s)
	t.Cleanup(func() {
		// A node that is left held would keep the shared controller busy.
		err := s.Kube.DeleteAllOf(context.Background(), &corev1.Node{}, client.MatchingLabels{"pool": w.id})
		if err = errors.Join(err, w.dropPool(context.Background())); err != nil {
			t.Error(err)
		}
	})
	return w
}

// dropPool deletes the pool with no teardown. Left there, it would be counted again for every other test's node.
func (w *world) dropPool(ctx context.Context) error {
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: w.id}}
	err := w.Kube.Delete(ctx, pool)
	if err == nil {
		err = w.Kube.Patch(ctx, pool, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
	}
	return client.IgnoreNotFound(err)
}

// own starts a site for this test alone, with a controller.
func own(t *testing.T, servers dev.Servers) *world {
	t.Parallel()
	w := alone(t, servers)
	w.startController()
	return w
}

// alone starts a site with no controller, for a test that may be too heavy to run beside others.
func alone(t testing.TB, servers dev.Servers) *world { return aloneWith(t, binary, servers) }

func aloneWith(t testing.TB, binary string, servers dev.Servers) *world {
	s, err := startSite(filepath.Join(scratch, fmt.Sprintf("%s-%d", strings.ReplaceAll(t.Name(), "/", "-"), worlds.Add(1))), binary, servers)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.stop)
	return newWorld(t, s)
}

func (w *world) startController(words ...string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	var err error
	// A controller that is killed keeps its lease for 15 s. The common site's is elected as the chart says.
	w.controller, err = w.StartController(ctx, append([]string{quickResync, "--leader-elect=false"}, words...)...)
	w.must(err)
}

func (w *world) restartController() {
	w.t.Helper()
	w.controller.Kill()
	w.startController()
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// await polls until the condition holds. If it never does, the failure shows the named nodes.
func (w *world) await(what string, condition func() bool, nodes ...string) {
	w.t.Helper()
	deadline := time.After(patience)
	for pause := 10 * time.Millisecond; !condition(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-deadline:
			for _, name := range nodes {
				node := w.node(name)
				w.t.Logf("%s: taints %v, labels %v, annotations %v", name, node.Spec.Taints, node.Labels, node.Annotations)
			}
			w.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// manifest is the world's pool with a spec merged into it. Pauses are short, and the brakes and the admission policies are off unless a test sets them.
func (w *world) manifest(name, spec string) string {
	w.t.Helper()
	base, err := yaml.YAMLToJSON(fmt.Appendf(nil, `
apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata: {name: %s}
spec:
  nodeSelector: {matchLabels: {pool: %s}}
  mode: Enforce
  admission: {disabled: true}
  repair: {backoff: 200ms, maxBackoff: 2s}
  breaker: {disabled: true}
  budget: {max: 100%%, maxNeedsHuman: 100%%}`, name, w.id))
	w.must(err)
	merged, err := jsonpatch.MergePatch(base, w.specPatch(spec))
	w.must(err)
	return string(merged)
}

func (w *world) specPatch(spec string) []byte {
	w.t.Helper()
	patch, err := yaml.YAMLToJSON([]byte("spec: " + spec))
	w.must(err)
	return patch
}

// createPool takes a spec in YAML's flow style, and returns once the controller has seen it.
func (w *world) createPool(spec string) {
	w.t.Helper()
	w.must(w.Create(w.ctx, w.manifest(w.id, spec)))
	w.awaitPoolSeen()
}

func (w *world) changePool(spec string) {
	w.t.Helper()
	w.must(w.Kube.Patch(w.ctx, w.pool(), client.RawPatch(types.MergePatchType, w.specPatch(spec)), client.FieldValidation("Strict")))
	w.awaitPoolSeen()
}

func (w *world) awaitPoolSeen() {
	w.t.Helper()
	w.await("the controller has seen the pool", func() bool {
		pool := w.pool()
		return len(pool.Status.Conditions) > 0 && pool.Status.Conditions[0].ObservedGeneration == pool.Generation
	})
}

func (w *world) pool() *v1alpha1.GPUPool {
	w.t.Helper()
	pool := &v1alpha1.GPUPool{}
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Name: w.id}, pool))
	return pool
}

// patch applies a merge patch that is written in YAML.
func (w *world) patch(object client.Object, patch string) {
	w.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	w.must(err)
	w.must(w.Kube.Patch(w.ctx, object, client.RawPatch(types.MergePatchType, data)))
}

// awaitEvent returns the message of the object's first Event with this reason that contains the text.
func (w *world) awaitEvent(object, reason, text string) (message string) {
	w.t.Helper()
	w.await(fmt.Sprintf("%s has a %s Event with %q", object, reason, text), func() bool {
		var events corev1.EventList
		w.must(w.Kube.List(w.ctx, &events, client.MatchingFields{"involvedObject.name": object, "reason": reason}))
		for _, event := range events.Items {
			if message = event.Message; strings.Contains(message, text) {
				return true
			}
		}
		return false
	})
	return message
}

func (w *world) awaitMetric(prefix string) {
	w.t.Helper()
	w.await("the controller serves "+prefix, func() bool {
		metrics, err := w.controller.Get(w.ctx, "/metrics")
		w.must(err)
		return strings.Contains(metrics, "\n"+prefix)
	})
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, what, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Fatalf("%s lacks %q: %s", what, want, got)
		}
	}
}
