// Package agentcount counts the nodes that should have a working agent and have none, and those whose agent cannot tell.
// An idle agent neither writes nor polls, so its pod's readiness is the only sign of life.
package agentcount

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// WatchPods returns an informer of the pods of one ServiceAccount. It keeps a pod's node only while the pod is Ready.
func WatchPods(kube kubernetes.Interface, namespace, account string) (cache.SharedIndexInformer, error) {
	theirs := fields.OneTermEqualSelector("spec.serviceAccountName", account)
	source := informer.Relisting(cache.NewListWatchFromClient(kube.CoreV1().RESTClient(), "pods", namespace, theirs))
	pods := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil)
	return pods, pods.SetTransform(func(object any) (any, error) {
		pod, whole := object.(*corev1.Pod)
		if !whole {
			return object, nil
		}
		small := &agentPod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, ResourceVersion: pod.ResourceVersion}}
		if objects.PodReady(pod) {
			small.readyOn = pod.Spec.NodeName
		}
		return small, nil
	})
}

type agentPod struct {
	metav1.ObjectMeta
	readyOn string
}

// Counter keeps two gauges up to date.
type Counter struct {
	// Cache has the controller's watches, with Nodes as package informer stores them.
	Cache client.Reader
	// Pods comes from WatchPods. It is nil where the agents are not pods, and then only their reports count.
	Pods           cache.SharedIndexInformer
	Missing, Blind *prometheus.GaugeVec
	Log            *zap.Logger
}

// Run counts at each interval until ctx ends.
func (c *Counter) Run(ctx context.Context, interval time.Duration) {
	if c.Pods != nil {
		go c.Pods.RunWithContext(ctx)
		cache.WaitForCacheSync(ctx.Done(), c.Pods.HasSynced)
	}
	var before map[string]*tally
	for pause := time.Duration(0); sleep.For(ctx, pause); pause = interval {
		tallies, err := c.count(ctx)
		if err != nil {
			c.Log.Warn("cannot count the missing agents", zap.Error(err))
			continue
		}
		for pool := range before {
			if tallies[pool] == nil {
				c.Missing.DeleteLabelValues(pool)
				c.Blind.DeletePartialMatch(prometheus.Labels{"pool": pool})
			}
		}
		for pool, t := range tallies {
			c.Missing.WithLabelValues(pool).Set(float64(t.missing))
			for _, source := range plan.Sources {
				c.Blind.WithLabelValues(pool, source).Set(float64(t.blind[source]))
			}
		}
		before = tallies
	}
}

// tally counts the nodes of one pool.
type tally struct {
	missing int
	blind   map[string]int
}

// count leaves out the nodes that are not Ready: they are out of service anyway.
func (c *Counter) count(ctx context.Context) (map[string]*tally, error) {
	var pools v1alpha1.GPUPoolList
	var nodes corev1.NodeList
	reports, err := c.liveReports(ctx)
	err = errors.Join(err, c.Cache.List(ctx, &pools, client.UnsafeDisableDeepCopy), c.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy))
	tallies := map[string]*tally{}
	for i := range pools.Items {
		tallies[pools.Items[i].Name] = &tally{blind: map[string]int{}}
	}
	for i := range nodes.Items {
		node, report := &nodes.Items[i], reports[nodes.Items[i].Name]
		missing, spots := plan.Ready(node) && (report == nil || report.BootID != node.Status.NodeInfo.BootID), plan.BlindSpots(node, report)
		if !missing && len(spots) == 0 {
			continue
		}
		node.Labels = informer.LabelsOf(node).Map()
		pool := cmp.Or(ownership.Owner(pools.Items, node, "", false), ownership.Observer(pools.Items, node))
		if pool == nil || pool.Spec.Agent == v1alpha1.AgentNone {
			continue
		}
		if missing {
			tallies[pool.Name].missing++
		}
		for source := range plan.Watched(spots, pool) {
			tallies[pool.Name].blind[source]++
		}
	}
	return tallies, err
}

// liveReports has, by node, the reports of the agents that still run.
func (c *Counter) liveReports(ctx context.Context) (map[string]*v1alpha1.NodeHealthStatus, error) {
	running := map[string]bool{}
	if c.Pods != nil {
		for _, pod := range c.Pods.GetStore().List() {
			running[pod.(*agentPod).readyOn] = true
		}
	}
	var stored v1alpha1.NodeHealthList
	err := c.Cache.List(ctx, &stored, client.UnsafeDisableDeepCopy)
	reports := map[string]*v1alpha1.NodeHealthStatus{}
	for i := range stored.Items {
		if report := &stored.Items[i]; c.Pods == nil || running[report.Name] {
			reports[report.Name] = &report.Status
		}
	}
	return reports, err
}
