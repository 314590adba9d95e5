package census

import (
	"flag"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "20261225") // the command line can still name another
	m.Run()
}

func gpus(count int) corev1.ResourceList {
	return corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(int64(count), resource.DecimalSI)}
}

// poolOf selects the nodes that have its name as a label.
func poolOf(name string, mode v1alpha1.Mode) v1alpha1.GPUPool {
	return v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1alpha1.GPUPoolSpec{
		Mode: mode, ResourceName: new("nvidia.com/gpu"), NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{name: "yes"}},
		Budget: v1alpha1.Budget{Per: &v1alpha1.DomainBudget{Label: corev1.LabelTopologyZone}},
	}}
}

func sight(name, owner string, held bool, labels map[string]string) NodeSummary {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Status: corev1.NodeStatus{
		Allocatable: gpus(8), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
	_, _ = informer.Object(node)
	r := &record.Record{Pool: owner}
	if held {
		r.Holds = []record.Hold{{Kind: record.Fault}}
	}
	return Summarize(node, r, false)
}

func podOn(node string, count int) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: gpus(count)}}}}}
}

func TestPodsOnAHeldNodeSetTheFloorUntilTheyEnd(t *testing.T) {
	r, pools, pod := New(), []v1alpha1.GPUPool{poolOf("a", v1alpha1.ModeEnforce)}, podOn("n", 3)
	offered := func() (offers []v1alpha1.Offer) {
		r.Read(pools, func(t *Tally) { offers = t.Stock(&pools[0]).Offers() })
		return offers
	}
	r.PodChanged(nil, pod) // the watches keep no order between them
	r.Swap("n", sight("n", "a", true, map[string]string{"a": "yes"}))
	if got := offered(); len(got) != 1 || got[0].GPUs != 3 || got[0].HostGPUs != 0 {
		t.Errorf("got %+v, want only the 3 GPUs in use", got)
	}
	if r.PodChanged(pod, nil); offered() != nil {
		t.Errorf("got %+v once the pod is gone, want nothing", offered())
	}
}

func TestOneNodesChangeCountsNoOtherAgain(t *testing.T) {
	r, pools := New(), []v1alpha1.GPUPool{poolOf("a", v1alpha1.ModeEnforce)}
	other := func() (e *entry) {
		r.Read(pools, func(t *Tally) { e = t.entries["other"] })
		return e
	}
	r.Swap("other", sight("other", "a", false, map[string]string{"a": "yes"}))
	before := other()
	r.Swap("one", sight("one", "a", true, map[string]string{"a": "yes"}))
	if before == nil || other() != before {
		t.Error("the other node was counted again")
	}
}

// summary is all that a Tally says of the pools.
func summary(r *Fleet, pools []v1alpha1.GPUPool) (all []any) {
	r.Read(pools, func(t *Tally) {
		for i, pool := range pools {
			census, held := t.Census(pool.Name)
			observed, suspects := t.Observed(pool.Name)
			all = append(all, census, held, observed, suspects, t.Conflicts(pool.Name), t.Stock(&pools[i]).Offers(), t.Out(pool.Name, "n0"))
		}
	})
	return all
}

func TestRunningSumsEqualACountFromNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, pods := New(), map[string]*corev1.Pod{}
		pools := []v1alpha1.GPUPool{poolOf("a", v1alpha1.ModeEnforce), poolOf("b", v1alpha1.ModeEnforce), poolOf("c", v1alpha1.ModeObserve)}
		one := func(of ...string) string { return rapid.SampledFrom(of).Draw(t, "choice") }
		node := func() string { return one("n0", "n1", "n2", "n3") }
		t.Repeat(map[string]func(*rapid.T){
			"a node changes": func(*rapid.T) {
				name := node()
				s := sight(name, one("", "a", "b"), one("held", "") != "", map[string]string{
					"a": one("yes", "no"), "b": one("yes", "no"), "c": one("yes", "no"), corev1.LabelTopologyZone: one("x", "y"), v1alpha1.LabelPhase: one("Ready", "Repairing"),
				})
				s.Ticket = one("", name)
				r.Swap(name, s)
			},
			"a node goes": func(*rapid.T) { r.Swap(node(), NodeSummary{}) },
			"a node is observed": func(*rapid.T) {
				r.Observe(node(), &v1alpha1.ObservedAction{Holds: []string{"fault"}[:len(one("", "1"))]})
			},
			"a pod is replaced": func(t *rapid.T) {
				name, pod := one("p", "q", "r"), podOn(node(), rapid.IntRange(0, 12).Draw(t, "GPUs"))
				r.PodChanged(pods[name], pod)
				pods[name] = pod
			},
			"a pool changes": func(t *rapid.T) {
				pool := &pools[rapid.IntRange(0, 2).Draw(t, "pool")]
				pool.Generation, pool.Spec.Mode = pool.Generation+1, v1alpha1.Mode(one("Enforce", "Observe"))
			},
			"the sums are read": func(t *rapid.T) {
				fresh := New()
				for name, s := range r.nodes {
					fresh.Swap(name, *s)
					fresh.Observe(name, s.Observation)
				}
				for _, pod := range pods {
					fresh.PodChanged(nil, pod)
				}
				if got, want := summary(r, pools), summary(fresh, pools); !reflect.DeepEqual(got, want) {
					t.Fatalf("got\n%+v\nwant\n%+v", got, want)
				}
			},
		})
	})
}
