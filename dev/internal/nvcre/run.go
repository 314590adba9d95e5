package nvcre

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// run is the Engine's work on one Certification. Once its context ends, every step does nothing.
type run struct {
	*Engine
	object   *unstructured.Unstructured
	target   target
	selector labels.Selector
	result   Result
}

func newRun(e *Engine, object *unstructured.Unstructured) *run {
	return &run{Engine: e, object: object, result: Result{Namespace: object.GetNamespace(), Name: object.GetName()}}
}

func (r *run) walk(ctx context.Context) {
	if err := r.readSpec(); err != nil || len(r.result.Categories) == 0 {
		r.failSetUp(ctx)
		return
	}
	r.publish(ctx, Pending)
	for i := range r.result.Categories {
		category := &r.result.Categories[i]
		nodes := r.selectNodes(ctx) // anew for each category, so a lifted taint drops a node
		if len(nodes) == 0 {
			category.State = Failed
			r.failSetUp(ctx)
			return
		}
		category.State = InProgress
		r.publish(ctx, InProgress)
		r.test(ctx, category, nodes)
		category.State = ""
	}
	r.publish(ctx, "")
}

func (r *run) readSpec() (err error) {
	var object struct {
		Spec struct {
			Target     target `json:"target"`
			Categories []struct {
				Domain  string `json:"domain"`
				Variant string `json:"variant"`
			} `json:"categories"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(r.object.Object, &object); err != nil {
		return err
	}
	for _, c := range object.Spec.Categories {
		r.result.Categories = append(r.result.Categories, Category{Domain: c.Domain, Variant: c.Variant, State: Pending})
	}
	r.target = object.Spec.Target
	r.selector, err = r.target.labelSelector()
	return err
}

func (r *run) failSetUp(ctx context.Context) {
	r.result.Reason = "WorkflowValidationFailed"
	r.publish(ctx, Failed)
}

// publish takes "" for the state that the categories add up to.
func (r *run) publish(ctx context.Context, state State) {
	r.result.State = state
	uid := r.object.GetUID()
	persist(ctx, func() bool {
		return r.writer.writeLists(ctx, r.result, uid) == nil && r.writer.writeStatus(ctx, r.result, uid) == nil
	})
}

func (r *run) selectNodes(ctx context.Context) (nodes []corev1.Node) {
	persist(ctx, func() bool {
		list, err := r.writer.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: r.selector.String()})
		if err != nil {
			return false
		}
		nodes = slices.DeleteFunc(list.Items, func(node corev1.Node) bool { return !r.target.selects(&node) })
		return true
	})
	return nodes
}

// testPod is a category's test on one node.
type testPod struct {
	node    string
	started bool // a taint that comes later does not stop it
}

func (r *run) test(ctx context.Context, category *Category, nodes []corev1.Node) {
	var open []*testPod
	for _, node := range nodes {
		if !node.Spec.Unschedulable {
			open = append(open, &testPod{node: node.Name})
		}
	}
	persist(ctx, func() bool {
		open = slices.DeleteFunc(open, func(pod *testPod) bool {
			verdict := r.look(ctx, pod, category.Variant)
			category.record(pod.node, verdict)
			return verdict.outcome != hung
		})
		return len(open) == 0
	})
	spec, _ := json.Marshal(r.object.Object["spec"])
	if collective(category.Variant) && len(category.Failed) > 0 && !bytes.Contains(spec, []byte(`"diagnose"`)) {
		for _, name := range category.Passed {
			category.Failed = append(category.Failed, Failure{Name: name, Reason: category.Failed[0].Reason, Message: category.Failed[0].Message})
		}
		category.Passed = nil
	}
	// The order in which tests end is chance, and should not show.
	slices.Sort(category.Passed)
	slices.SortFunc(category.Failed, func(a, b Failure) int { return strings.Compare(a.Name, b.Name) })
}

func (r *run) look(ctx context.Context, pod *testPod, variant string) Verdict {
	node, err := r.writer.kube.CoreV1().Nodes().Get(ctx, pod.node, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Skip()
	case err != nil:
		return Hang()
	case node.Spec.Unschedulable:
		return Fail(HardwareFailureDetected, "the node was cordoned during the run")
	case !pod.started && !r.target.schedules(node) && (len(r.target.TaintSelectors) > 0 || !collective(variant)):
		return Hang()
	}
	pod.started = true
	return r.judge(pod.node, variant)
}

func (c *Category) record(node string, verdict Verdict) {
	switch verdict.outcome {
	case passed:
		c.Passed = append(c.Passed, node)
	case failed:
		c.Failed = append(c.Failed, Failure{Name: node, Reason: verdict.reason, Message: verdict.message})
	case skipped, hung:
	}
}

// collective is true for NCCL's tests across nodes. Their one job fails as a whole, and without selectors its pods tolerate any taint.
func collective(variant string) bool { return strings.HasPrefix(variant, "nccl-all") }
