package nvcre

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/plane"
)

type cluster struct {
	*Writer
	fleet    *kubelet.Fleet
	slowAsks atomic.Int32
	slowEnds atomic.Bool
}

func TestCertifications(t *testing.T) {
	p, err := plane.Start(t.Context(), plane.Options{Dir: t.TempDir(), NoTemporal: true})
	must(t, err)
	t.Cleanup(p.Stop)
	must(t, InstallCRD(t.Context(), p.Config))
	c := &cluster{}
	c.Writer, err = NewWriter(p.Config)
	must(t, err)
	c.fleet, err = kubelet.New(p.Config)
	must(t, err)
	engine, err := StartEngine(t.Context(), p.Config, c.judge)
	must(t, err)
	t.Cleanup(engine.Stop)

	t.Run("the spec needs a target and cannot change", c.checkSchema)
	t.Run("a published result can reopen and end again", c.checkReopening)
	t.Run("the status can come before its lists, and without a time", c.checkSeparateSteps)
	t.Run("the engine reports what the judge says, step by step", c.checkRun)
	t.Run("the engine honours the target", c.checkTargets)
	t.Run("taints and cordons act during a run", c.checkChangesDuringARun)
}

func (c *cluster) judge(node, variant string) Verdict {
	switch {
	case variant == "slow" && !c.slowEnds.Load():
		c.slowAsks.Add(1)
		return Hang()
	case node == "bad" && variant == "nccl":
		return Fail(ThresholdViolation, "too slow")
	case node == "odd":
		return Skip()
	default:
		return Pass()
	}
}

func (c *cluster) checkSchema(t *testing.T) {
	if err := c.Publish(t.Context(), Result{Namespace: plane.Namespace, Name: "aimless", Spec: map[string]any{}}); !apierrors.IsInvalid(err) {
		t.Errorf("without a target: %v", err)
	}
	must(t, c.Publish(t.Context(), Result{Namespace: plane.Namespace, Name: "fixed"}))
	for _, spec := range []string{`{"target":{"nodeNames":["other"]}}`, `{"categories":[{"variant":"other"}]}`} {
		_, err := c.certifications(plane.Namespace).Patch(t.Context(), "fixed", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
		if !apierrors.IsInvalid(err) {
			t.Errorf("changing %s: %v", spec, err)
		}
	}
}

func (c *cluster) checkReopening(t *testing.T) {
	r := Result{
		Namespace: plane.Namespace, Name: "reopened", Completed: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Categories: []Category{{Variant: "nccl", Failed: []Failure{{Name: "a", Reason: WorkloadFailed}}, Passed: []string{"b", "c"}}},
	}
	must(t, c.Publish(t.Context(), r))
	c.await(t, r.Name, `Failed; nccl Failed [{"name":"a","reason":"WorkloadFailed"}] b,c`)
	first := c.get(t, r.Name)
	if at := trueCondition(t, first)["lastTransitionTime"]; at != "2026-01-02T03:04:05Z" {
		t.Errorf("completed at %v", at)
	}

	r.State, r.Completed, r.Categories = InProgress, time.Time{}, []Category{{Variant: "nccl", State: InProgress}}
	must(t, c.Publish(t.Context(), r))
	c.await(t, r.Name, "InProgress; nccl InProgress")

	r.State, r.Categories = "", []Category{{Variant: "nccl", Passed: []string{"a"}}}
	must(t, c.Publish(t.Context(), r))
	c.await(t, r.Name, "Succeeded; nccl Succeeded a")
	if c.get(t, r.Name).GetUID() != first.GetUID() || c.lists(t, first) != 1 {
		t.Error("the object was replaced, or an emptied list was kept")
	}
	must(t, c.Delete(t.Context(), r.Namespace, r.Name))
	if c.lists(t, first) != 0 {
		t.Error("a list outlived its Certification")
	}
}

func (c *cluster) checkSeparateSteps(t *testing.T) {
	r := Result{Namespace: plane.Namespace, Name: "stepwise", NoTime: true, Categories: []Category{{Variant: "nccl", Passed: []string{"a"}}}}
	must(t, c.WriteStatus(t.Context(), r))
	c.await(t, r.Name, "Succeeded; nccl Succeeded missing")
	must(t, c.WriteLists(t.Context(), r))
	c.await(t, r.Name, "Succeeded; nccl Succeeded a")
	if at, ok := trueCondition(t, c.get(t, r.Name))["lastTransitionTime"]; ok {
		t.Errorf("completed at %v", at)
	}
}

func (c *cluster) checkRun(t *testing.T) {
	for _, name := range []string{"bad", "good", "odd"} {
		c.register(t, name, "run")
	}
	created := c.create(t, "run", `{nodeSelector: {rack: run}}`, "nccl", "dcgm")
	events, err := c.certifications(plane.Namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: created.GetResourceVersion()})
	must(t, err)
	defer events.Stop()
	const nccl = `nccl Failed [{"name":"bad","reason":"ThresholdViolation","message":"too slow"}] good`
	for _, want := range []string{
		"InProgress; nccl Pending; dcgm Pending",
		"InProgress; nccl InProgress; dcgm Pending",
		"InProgress; " + nccl + "; dcgm InProgress",
		"Failed; " + nccl + "; dcgm Succeeded bad,good",
	} {
		if got := c.describe(t, certification((<-events.ResultChan()).Object)); got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	}
	must(t, c.certifications(plane.Namespace).Delete(t.Context(), "run", metav1.DeleteOptions{}))
	eventually(t, "0", func() string { return fmt.Sprint(c.lists(t, created)) })
}

func (c *cluster) checkTargets(t *testing.T) {
	c.register(t, "t-free", "targets")
	c.register(t, "t-held", "targets", "held")
	c.register(t, "t-cordoned", "targets")
	c.patchNode(t, "t-cordoned", `{"unschedulable":true}`)
	for i, test := range []struct{ target, want string }{
		{`{nodeNames: [t-free, t-cordoned, unknown]}`, "Succeeded; dcgm Succeeded t-free"},
		{`{nodeNames: [t-cordoned]}`, "Succeeded; dcgm Succeeded"},
		{`{nodeSelector: {rack: targets}, taintSelectors: [{key: held, effect: NoSchedule}]}`, "Succeeded; dcgm Succeeded t-held"},
		{`{nodeNames: [t-free], matchExpressions: [{key: rack, operator: NotIn, values: [targets]}]}`, "Failed; dcgm Failed"},
		{`{nodeNames: 7}`, "Failed"},
	} {
		name := fmt.Sprint("target-", i)
		c.create(t, name, test.target, "dcgm")
		c.await(t, name, test.want)
	}
}

func (c *cluster) checkChangesDuringARun(t *testing.T) {
	c.register(t, "c-blocked", "changes", "held", "unlisted")
	c.register(t, "c-cordoned", "changes", "held")
	c.register(t, "c-lifted", "changes", "held")
	c.create(t, "changes", `{nodeSelector: {rack: changes}, taintSelectors: [{key: held}]}`, "slow", "dcgm")
	eventually(t, "true", func() string { return fmt.Sprint(c.slowAsks.Load() >= 2) })
	c.patchNode(t, "c-cordoned", `{"unschedulable":true}`)
	c.patchNode(t, "c-lifted", `{"taints":null}`)
	c.await(t, "changes", "InProgress; slow InProgress; dcgm Pending")

	c.create(t, "blocked", `{nodeNames: [c-blocked], taintSelectors: [{key: held}]}`, "dcgm")
	c.await(t, "blocked", "InProgress; dcgm InProgress")
	c.patchNode(t, "c-blocked", `{"taints":[{"key":"held","effect":"NoSchedule"}]}`)
	c.await(t, "blocked", "Succeeded; dcgm Succeeded c-blocked")

	c.slowEnds.Store(true)
	c.await(t, "changes", `Failed; slow Failed [{"name":"c-cordoned","reason":"HardwareFailureDetected",`+
		`"message":"the node was cordoned during the run"}] c-blocked,c-lifted; dcgm Succeeded c-blocked`)
}

func (c *cluster) register(t *testing.T, name, rack string, taintKeys ...string) {
	t.Helper()
	r := kubelet.Registration{Name: name, Labels: map[string]string{"rack": rack}, GPUs: 8}
	for _, key := range taintKeys {
		r.Taints = append(r.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	_, err := c.fleet.Register(t.Context(), r)
	must(t, err)
}

func (c *cluster) patchNode(t *testing.T, name, spec string) {
	t.Helper()
	_, err := c.kube.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	must(t, err)
}

func (c *cluster) create(t *testing.T, name, target string, variants ...string) *unstructured.Unstructured {
	t.Helper()
	manifest := fmt.Sprintf(`{apiVersion: nvcre.nvidia.com/v1alpha1, kind: Certification, metadata: {name: %s},
		spec: {target: %s, categories: [{variant: %s}]}}`, name, target, strings.Join(variants, "}, {variant: "))
	var object unstructured.Unstructured
	must(t, yaml.Unmarshal([]byte(manifest), &object))
	created, err := c.certifications(plane.Namespace).Create(t.Context(), &object, metav1.CreateOptions{})
	must(t, err)
	return created
}

func (c *cluster) get(t *testing.T, name string) *unstructured.Unstructured {
	t.Helper()
	object, err := c.certifications(plane.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return object
}

// lists counts the ConfigMaps that a Certification owns.
func (c *cluster) lists(t *testing.T, owner *unstructured.Unstructured) int {
	t.Helper()
	all, err := c.kube.CoreV1().ConfigMaps(plane.Namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return len(slices.DeleteFunc(all.Items, func(list corev1.ConfigMap) bool { return !metav1.IsControlledBy(&list, owner) }))
}

func trueCondition(t *testing.T, object *unstructured.Unstructured) map[string]any {
	t.Helper()
	all, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	holding := slices.DeleteFunc(slices.Clone(all), func(c any) bool { return c.(map[string]any)["status"] != "True" })
	if len(all) != 3 || len(holding) != 1 {
		t.Fatalf("the conditions are %v", all)
	}
	return holding[0].(map[string]any)
}

// describe gives the state, and each category with the content of its lists.
func (c *cluster) describe(t *testing.T, object *unstructured.Unstructured) string {
	t.Helper()
	if object.Object["status"] == nil {
		return "no status"
	}
	text := fmt.Sprint(trueCondition(t, object)["type"])
	categories, _, _ := unstructured.NestedSlice(object.Object, "status", "categoryStatuses")
	for _, entry := range categories {
		category := entry.(map[string]any)
		text += fmt.Sprintf("; %s %s", category["variant"], category["status"])
		for _, list := range [][2]string{{"failedNodesRef", "failed-nodes.json.gz"}, {"succeededNodesRef", "succeeded-nodes.csv.gz"}} {
			if name, ok, _ := unstructured.NestedString(category, list[0], "name"); ok {
				text += " " + c.unpack(t, name, list[1])
			}
		}
	}
	return text
}

func (c *cluster) unpack(t *testing.T, name, key string) string {
	t.Helper()
	list, err := c.kube.CoreV1().ConfigMaps(plane.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "missing"
	}
	must(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(list.BinaryData[key]))
	must(t, err)
	content, err := io.ReadAll(reader)
	must(t, err)
	return string(content)
}

func (c *cluster) await(t *testing.T, name, want string) {
	t.Helper()
	eventually(t, want, func() string { return c.describe(t, c.get(t, name)) })
}

func eventually(t *testing.T, want string, observe func() string) {
	t.Helper()
	var got string
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		got = observe()
		return got == want, nil
	})
	if err != nil {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
