package tests

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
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
var patience time.Duration

// cluster is a lab with its controller.
type cluster struct {
	*dev.Lab
	controller *dev.Controller
	// judges has, by node, how the stand-in for NVCRE lets a variant go.
	judges sync.Map
	// release is what the chart gives the cluster's controllers and agents.
	release *release
}

func startCluster(dir, binary string, servers dev.Servers) (*cluster, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute) // tools may have to be installed
	defer cancel()
	servers.Dir, servers.Helm, servers.DefaultSettings = dir, true, *defaultTemporal
	lab, err := dev.StartLab(ctx, binary, servers)
	if err != nil {
		return nil, err
	}
	c := &cluster{Lab: lab, release: &release{dir: filepath.Join(dir, "release")}}
	if err := c.render(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *cluster) installNVCRE() error {
	return c.InstallNVCRE(context.Background(), func(node, variant string) dev.Verdict {
		if judge, ok := c.judges.Load(node); ok {
			return judge.(func(string) dev.Verdict)(variant)
		}
		return dev.Verdict{}
	})
}

// fixture is one test's share of a cluster: a pool, a namespace and nodes, all named after its id.
type fixture struct {
	*cluster
	t   testing.TB
	ctx context.Context
	id  string
}

var fixtures atomic.Int32

func newFixture(t testing.TB, c *cluster) *fixture {
	f := &fixture{cluster: c, t: t, ctx: t.Context(), id: fmt.Sprintf("t%d", fixtures.Add(1))}
	f.must(f.Kube.Create(f.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.id}}))
	return f
}

// common is for a test that stops no server and no controller.
func common(t *testing.T) *fixture {
	t.Parallel()
	c, err := commonCluster()
	if err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, c)
	t.Cleanup(func() {
		f.showNodes()
		// A node that is left held would keep the shared controller busy.
		err := c.Kube.DeleteAllOf(context.Background(), &corev1.Node{}, client.MatchingLabels{"pool": f.id})
		if err = errors.Join(err, f.dropPool(context.Background())); err != nil {
			t.Error(err)
		}
	})
	return f
}

// dropPool deletes the pool with no teardown. Left there, it would be counted again for every other test's node.
func (f *fixture) dropPool(ctx context.Context) error {
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: f.id}}
	err := f.Kube.Delete(ctx, pool)
	if err == nil {
		err = f.Kube.Patch(ctx, pool, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
	}
	return client.IgnoreNotFound(err)
}

// own starts a cluster for this test alone, with a controller.
func own(t *testing.T, servers dev.Servers) *fixture {
	t.Parallel()
	f := alone(t, servers)
	f.startController()
	return f
}

// alone starts a cluster with no controller, for a test that may be too heavy to run beside others.
func alone(t testing.TB, servers dev.Servers) *fixture { return aloneWith(t, binary, servers) }

func aloneWith(t testing.TB, binary string, servers dev.Servers) *fixture {
	c, err := startCluster(filepath.Join(scratch, fmt.Sprintf("%s-%d", strings.ReplaceAll(t.Name(), "/", "-"), fixtures.Add(1))), binary, servers)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.stop)
	f := newFixture(t, c)
	t.Cleanup(f.showNodes)
	return f
}

// showNodes tells after any failure where the fixture's first nodes stand.
func (f *fixture) showNodes() {
	if !f.t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var nodes corev1.NodeList
	_ = f.Kube.List(ctx, &nodes, client.MatchingLabels{"pool": f.id}, client.Limit(4)) // the test may have stopped the server
	for _, node := range nodes.Items {
		f.t.Logf("%s: taints %v, labels %v, annotations %v", node.Name, node.Spec.Taints, node.Labels, node.Annotations)
	}
}

func (f *fixture) startController(words ...string) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	var err error
	// A controller that is killed keeps its lease for 15 s. The common cluster's is elected as the chart says.
	f.controller, err = f.StartController(ctx, append([]string{quickResync, "--leader-elect=false"}, words...)...)
	f.must(err)
}

func (f *fixture) restartController() {
	f.t.Helper()
	f.controller.Kill()
	f.startController()
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// await polls until the condition holds. If it never does, the failure shows the named nodes.
func (f *fixture) await(what string, condition func() bool, nodes ...string) {
	f.t.Helper()
	deadline := time.After(patience)
	for pause := 10 * time.Millisecond; !condition(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-deadline:
			for _, name := range nodes {
				node := f.node(name)
				f.t.Logf("%s: taints %v, labels %v, annotations %v", name, node.Spec.Taints, node.Labels, node.Annotations)
			}
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// noBrakes is part of a spec, for a test that has many nodes fail or be repaired at once.
const noBrakes = `breaker: {disabled: true}, budget: {max: 100%, maxNeedsHuman: 100%},`

// manifest is the fixture's pool with a spec merged into it. It has the shipped defaults, but its pauses are short, and
// its admission policies, which every other test's writes would pass through, are off unless the spec sets them to null.
func (f *fixture) manifest(name, spec string) string {
	f.t.Helper()
	base, err := yaml.YAMLToJSON(fmt.Appendf(nil, `
apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata: {name: %s}
spec:
  nodeSelector: {matchLabels: {pool: %s}}
  mode: Enforce
  admission: {disabled: true}
  repair: {backoff: 200ms, maxBackoff: 2s}`, name, f.id))
	f.must(err)
	merged, err := jsonpatch.MergePatch(base, f.specPatch(spec))
	f.must(err)
	return string(merged)
}

func (f *fixture) specPatch(spec string) []byte {
	f.t.Helper()
	patch, err := yaml.YAMLToJSON([]byte("spec: " + spec))
	f.must(err)
	return patch
}

// createPool takes a spec in YAML's flow style, and returns once the controller has seen it.
func (f *fixture) createPool(spec string) {
	f.t.Helper()
	f.must(f.Create(f.ctx, f.manifest(f.id, spec)))
	f.awaitPoolSeen()
}

func (f *fixture) changePool(spec string) {
	f.t.Helper()
	f.must(f.Kube.Patch(f.ctx, f.pool(), client.RawPatch(types.MergePatchType, f.specPatch(spec)), client.FieldValidation("Strict")))
	f.awaitPoolSeen()
}

func (f *fixture) awaitPoolSeen() {
	f.t.Helper()
	f.await("the controller has seen the pool", func() bool {
		pool := f.pool()
		return len(pool.Status.Conditions) > 0 && pool.Status.Conditions[0].ObservedGeneration == pool.Generation
	})
}

func (f *fixture) pool() *v1alpha1.GPUPool {
	f.t.Helper()
	pool := &v1alpha1.GPUPool{}
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Name: f.id}, pool))
	return pool
}

// patch applies a merge patch that is written in YAML.
func (f *fixture) patch(object client.Object, patch string) {
	f.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	f.must(err)
	f.must(f.Kube.Patch(f.ctx, object, client.RawPatch(types.MergePatchType, data)))
}

// awaitEvent returns the message of the object's first Event with this reason that contains the text.
func (f *fixture) awaitEvent(object, reason, text string) (message string) {
	f.t.Helper()
	f.await(fmt.Sprintf("%s has a %s Event with %q", object, reason, text), func() bool {
		var events corev1.EventList
		f.must(f.Kube.List(f.ctx, &events, client.MatchingFields{"involvedObject.name": object, "reason": reason}))
		for _, event := range events.Items {
			if message = event.Message; strings.Contains(message, text) {
				return true
			}
		}
		return false
	})
	return message
}

func (f *fixture) awaitMetric(prefix string) {
	f.t.Helper()
	f.await("the controller serves "+prefix, func() bool {
		metrics, err := f.controller.Get(f.ctx, "/metrics")
		f.must(err)
		return strings.Contains(metrics, "\n"+prefix)
	})
}

// equal takes nil and empty for the same, and compares errors by their messages.
func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	byMessage := cmp.Comparer(func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) })
	everyField := cmp.Exporter(func(reflect.Type) bool { return true })
	if diff := cmp.Diff([]T{want}, []T{got}, cmpopts.EquateEmpty(), byMessage, everyField); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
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
