package ownership_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestWhichOfTwoPoolsLooksAfterANode(t *testing.T) {
	type edit func(*v1alpha1.GPUPool)
	var (
		same     edit = func(*v1alpha1.GPUPool) {}
		unseen   edit = func(p *v1alpha1.GPUPool) { p.Status.EnforcingSince = nil }
		observes edit = func(p *v1alpha1.GPUPool) { p.Spec.Mode = v1alpha1.ModeObserve }
		other    edit = func(p *v1alpha1.GPUPool) { p.Spec.NodeSelector.MatchLabels["gpu"] = "other" }
		deleted  edit = func(p *v1alpha1.GPUPool) { p.DeletionTimestamp = new(metav1.Now()) }
		strayed  edit = func(p *v1alpha1.GPUPool) { other(p); deleted(p); p.Status.Strays = []string{"n"} }
		idle     edit = func(p *v1alpha1.GPUPool) { observes(p); deleted(p) }
	)
	for _, c := range []struct {
		name           string
		older, younger edit
		present        string
		held           bool
		want           string
	}{
		{"the older gets a new node", same, same, "", false, "older"},
		{"even if the controller sees the younger first", unseen, same, "", false, ""},
		{"the present owner keeps it", same, same, "younger", false, "younger"},
		{"until it no longer matches", same, other, "younger", false, "older"},
		{"unless it is held", same, other, "younger", true, "younger"},
		{"an observing pool owns nothing", observes, same, "older", true, "younger"},
		{"a deleted pool keeps what it has", same, deleted, "younger", false, ""},
		{"and what it has unmarked", same, deleted, "", false, ""},
		{"also where the label was lost", same, strayed, "", false, ""},
		{"but takes nothing from an owner", same, deleted, "older", false, "older"},
		{"and blocks nothing if it only observed", idle, same, "", false, "younger"},
	} {
		pools := make([]v1alpha1.GPUPool, 2)
		for i, name := range []string{"younger", "older"} {
			pool := &pools[i]
			pool.Name, pool.CreationTimestamp, pool.Status.EnforcingSince = name, metav1.Unix(int64(10-i), 0), new(metav1.Now())
			pool.Spec.Mode, pool.Spec.NodeSelector.MatchLabels = v1alpha1.ModeEnforce, map[string]string{"gpu": "yes"}
		}
		c.younger(&pools[0])
		c.older(&pools[1])
		got := ""
		if pool := ownership.Owner(pools, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"gpu": "yes"}}}, c.present, c.held); pool != nil {
			got = pool.Name
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// A sync tool may delete a pool and create it again, in Observe mode.
func TestAnObservingPoolReleasesItsOwnHeldNodesButNotThoseThatATeardownLeft(t *testing.T) {
	pool := &v1alpha1.GPUPool{Spec: v1alpha1.GPUPoolSpec{Mode: v1alpha1.ModeObserve}}
	own := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelPhase: "Quarantined"}}}
	if !ownership.LetsGo(pool, own, true) || ownership.LetsGo(pool, &corev1.Node{}, true) {
		t.Fatal("the phase label does not decide")
	}
}
