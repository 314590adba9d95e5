package kubelet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/gpuward/gpuward/dev/internal/plane"
)

type cluster struct {
	fleet *Fleet
	kube  kubernetes.Interface
}

func TestFleet(t *testing.T) {
	var progress strings.Builder
	p, err := plane.Start(t.Context(), plane.Options{Dir: t.TempDir(), NoTemporal: true, Scheduler: true, ControllerManager: true, Progress: &progress})
	must(t, err)
	t.Cleanup(p.Stop)
	t.Log(progress.String())
	fleet, err := New(p.Config)
	must(t, err)
	stop, err := fleet.RunPods(t.Context())
	must(t, err)
	t.Cleanup(stop)

	c := cluster{fleet: fleet, kube: kubernetes.NewForConfigOrDie(p.Config)}
	for name, check := range map[string]func(*testing.T){
		"a post changes only what it names":           c.checkPost,
		"a reboot loses the GPUs and their pods":      c.checkReboot,
		"the readiness taint follows Ready":           c.checkReadinessTaints,
		"the taints of another writer survive":        c.checkForeignTaints,
		"a longest name registers again after Delete": c.checkDelete,
		"a deleted pod is removed unless it is stuck": c.checkDeletion,
		"the Job controller accepts how its pods end": c.checkJobs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

func (c cluster) checkPost(t *testing.T) {
	n := c.register(t, "post")
	_, err := c.kube.CoreV1().Nodes().PatchStatus(t.Context(), n.Name(), []byte(`{"status":{"conditions":[{"type":"Theirs","status":"True"}]}}`))
	must(t, err)
	must(t, n.Post(t.Context(), Status{BootID: "boot-2", Ready: corev1.ConditionTrue, GPUs: new(0)}))
	if got := summary(c.node(t, n)); got != "boot-2, 0 GPUs, 110 pods, [Ready=True Theirs=True]" {
		t.Fatal(got)
	}
	must(t, n.Post(t.Context(), Status{GPUs: new(7)}))
	if got := summary(c.node(t, n)); got != "boot-2, 7 GPUs, 110 pods, [Ready=True Theirs=True]" {
		t.Fatal(got)
	}
}

// make test-node expects the same of a real kubelet.
func (c cluster) checkReboot(t *testing.T) {
	n := c.register(t, "rebooted")
	must(t, n.Post(t.Context(), Status{GPUs: new(8)}))
	pods := c.kube.CoreV1().Pods(plane.Namespace)
	state := func(name string) string {
		pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		return string(pod.Status.Phase) + pod.Status.Reason
	}
	for name, gpus := range map[string]int{"web": 0, "training": 8} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: podOn(n)}
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{GPUResource: count(gpus)}
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
		eventually(t, name+" runs", func() bool { return state(name) == "Running" })
	}
	writes, err := c.kube.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(c.node(t, n).ObjectMeta))
	must(t, err)
	defer writes.Stop()

	must(t, n.Reboot(t.Context(), "boot-2"))
	for _, want := range []string{"boot-2, 0 GPUs, 110 pods, [Ready=True]", "boot-2, 8 GPUs, 110 pods, [Ready=True]"} {
		node := (<-writes.ResultChan()).Object.(*corev1.Node)
		if got := summary(node); got != want || !node.Status.Capacity[GPUResource].Equal(node.Status.Allocatable[GPUResource]) {
			t.Fatalf("got %s with a capacity of %v, want %s", got, node.Status.Capacity, want)
		}
	}
	eventually(t, "the GPU pod is refused", func() bool { return state("training") == "FailedUnexpectedAdmissionError" })
	if got := state("web"); got != "Running" {
		t.Fatal("the pod without GPUs is", got)
	}
}

func summary(node *corev1.Node) string {
	var conditions []string
	for _, c := range node.Status.Conditions {
		conditions = append(conditions, fmt.Sprintf("%s=%s", c.Type, c.Status))
	}
	slices.Sort(conditions)
	gpus := node.Status.Allocatable[GPUResource]
	return fmt.Sprintf("%s, %s GPUs, %s pods, %s", node.Status.NodeInfo.BootID, &gpus, node.Status.Allocatable.Pods(), conditions)
}

func (c cluster) checkReadinessTaints(t *testing.T) {
	gate := corev1.Taint{Key: "gate", Effect: corev1.TaintEffectNoSchedule}
	n, err := c.fleet.Register(t.Context(), Registration{Name: "flapping", Taints: []corev1.Taint{gate}, NotReady: true})
	must(t, err)
	for _, step := range []struct {
		ready corev1.ConditionStatus
		want  []string
	}{
		{"", []string{"gate", corev1.TaintNodeNotReady}},
		{corev1.ConditionTrue, []string{"gate"}},
		{corev1.ConditionUnknown, []string{"gate", corev1.TaintNodeUnreachable}},
		{corev1.ConditionFalse, []string{"gate", corev1.TaintNodeNotReady}},
	} {
		must(t, n.Post(t.Context(), Status{Ready: step.ready}))
		var keys []string
		for _, taint := range c.node(t, n).Spec.Taints {
			keys = append(keys, taint.Key)
		}
		if !slices.Equal(keys, step.want) {
			t.Fatalf("Ready %q: got %v, want %v", step.ready, keys, step.want)
		}
	}
}

func (c cluster) checkForeignTaints(t *testing.T) {
	const rounds = 20
	n := c.register(t, "contested")
	var flapping sync.WaitGroup
	defer flapping.Wait()
	flapping.Go(func() {
		for _, ready := range slices.Repeat([]corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue}, rounds/2) {
			if err := n.Post(t.Context(), Status{Ready: ready}); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range rounds {
		must(t, retry.RetryOnConflict(conflictBackoff, func() error {
			node := c.node(t, n)
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: fmt.Sprint("theirs-", i), Effect: corev1.TaintEffectNoSchedule})
			_, err := c.kube.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
			return err
		}))
	}
	flapping.Wait()
	if taints := c.node(t, n).Spec.Taints; len(taints) != rounds {
		t.Fatalf("got %v", taints)
	}
}

func (c cluster) checkDelete(t *testing.T) {
	name := strings.Repeat("n", 253)
	first := c.register(t, name)
	uid := c.node(t, first).UID
	must(t, first.Delete(t.Context()))
	if second := c.register(t, name); c.node(t, second).UID == uid || c.fleet.Node(name) != second {
		t.Fatal("the old node is still there")
	}
}

func (c cluster) checkDeletion(t *testing.T) {
	free, stuck := c.register(t, "free"), c.register(t, "stuck")
	stuck.SetStuck(true)
	pods := c.kube.CoreV1().Pods(plane.Namespace)
	gone := func(name string) bool {
		_, err := pods.Get(t.Context(), name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}
	// The last pod is deleted last, so by the time it is gone the others have been looked at.
	for _, pod := range []*corev1.Pod{
		{ObjectMeta: metav1.ObjectMeta{Name: "on-stuck-node"}, Spec: podOn(stuck)},
		{ObjectMeta: metav1.ObjectMeta{Name: "marked", Annotations: map[string]string{StuckAnnotation: ""}}, Spec: podOn(free)},
		{ObjectMeta: metav1.ObjectMeta{Name: "plain"}, Spec: podOn(free)},
	} {
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
		eventually(t, pod.Name+" is Ready", func() bool {
			live, err := pods.Get(t.Context(), pod.Name, metav1.GetOptions{})
			must(t, err)
			return live.Status.Phase == corev1.PodRunning && slices.ContainsFunc(live.Status.Conditions,
				func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
		})
		must(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	}
	eventually(t, "the plain pod is gone", func() bool { return gone("plain") })
	if gone("on-stuck-node") || gone("marked") {
		t.Fatal("a stuck pod was removed")
	}
	stuck.SetStuck(false)
	eventually(t, "the freed pod is gone", func() bool { return gone("on-stuck-node") })
}

func (c cluster) checkJobs(t *testing.T) {
	n := c.register(t, "tester")
	var asked atomic.Int32
	n.OnJob(func(pod *corev1.Pod) Result {
		switch {
		case pod.Labels[batchv1.JobNameLabel] == "failing":
			return Fail
		case asked.Add(1) < 3:
			return KeepRunning
		default:
			return Succeed
		}
	})
	jobs := c.kube.BatchV1().Jobs(plane.Namespace)
	wants := map[string]batchv1.JobConditionType{"failing": batchv1.JobFailed, "slow": batchv1.JobComplete}
	for name := range wants {
		_, err := jobs.Create(t.Context(), &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: podOn(n)}},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	for name, want := range wants {
		eventually(t, fmt.Sprintf("the Job %s is %s", name, want), func() bool {
			job, err := jobs.Get(t.Context(), name, metav1.GetOptions{})
			must(t, err)
			return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == want })
		})
	}
}

// podOn goes through the scheduler, which thereby judges the node.
func podOn(n *Node) corev1.PodSpec {
	return corev1.PodSpec{
		NodeSelector:  map[string]string{corev1.LabelHostname: n.Name()},
		RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{
			Name: "main", Image: "none",
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{GPUResource: count(1)}},
		}},
	}
}

func (c cluster) register(t *testing.T, name string) *Node {
	t.Helper()
	n, err := c.fleet.Register(t.Context(), Registration{Name: name, BootID: "boot-1", GPUs: 8})
	must(t, err)
	return n
}

func (c cluster) node(t *testing.T, n *Node) *corev1.Node {
	t.Helper()
	node, err := c.kube.CoreV1().Nodes().Get(t.Context(), n.Name(), metav1.GetOptions{})
	must(t, err)
	return node
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
