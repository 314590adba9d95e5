package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/gpuward/gpuward/activities/host"
	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const requestTimeout = 10 * time.Second

// cluster is the agent's view of Kubernetes: one Node, which it reads, and one NodeHealth, which it writes.
type cluster struct {
	name        string
	log         *zap.Logger
	host        *host.Host
	core, group *rest.RESTClient

	node                     atomic.Pointer[corev1.Node]
	nodeChanged, reportStale wakeup

	publishing sync.Mutex
	// published is the resourceVersion at which the NodeHealth was last known to be right.
	published atomic.Pointer[string]
	writes    prometheus.Counter
}

// wakeup says "look again". Many that arrive together count as one.
type wakeup chan struct{}

func (w wakeup) send() {
	select {
	case w <- struct{}{}:
	default:
	}
}

func newCluster(name string, log *zap.Logger, metrics prometheus.Registerer) *cluster {
	writes := prometheus.NewCounter(prometheus.CounterOpts{Name: "gpuward_agent_reports_total", Help: "Writes of the NodeHealth."})
	metrics.MustRegister(writes)
	return &cluster{name: name, log: log, nodeChanged: make(wakeup, 1), reportStale: make(wakeup, 1), writes: writes}
}

// connect makes no request. Plain REST clients need no discovery, so the API server may be down.
func (c *cluster) connect(local *host.Host) error {
	c.host = local
	config, err := process.Kubernetes()
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	client := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config := rest.CopyConfig(config)
		config.APIPath, config.GroupVersion = path, &version
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		return rest.RESTClientFor(config)
	}
	if c.core, err = client("/api", corev1.SchemeGroupVersion); err == nil {
		c.group, err = client("/apis", v1alpha1.GroupVersion)
	}
	return err
}

func (c *cluster) run(ctx context.Context) {
	// Nobody waits for the watches to end: one that is backing off would delay the exit.
	go c.watch(ctx, c.core, "nodes", &corev1.Node{}, c.sawNode)
	go c.watch(ctx, c.group, reports, &v1alpha1.NodeHealth{}, c.sawReport)
	c.keepPublished(ctx)
}

// watch calls saw with each state of the one object that has the node's name, and with nil once it is deleted.
func (c *cluster) watch(ctx context.Context, client *rest.RESTClient, resource string, kind runtime.Object, saw func(any)) {
	_, watcher := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: informer.Relisting(cache.NewListWatchFromClient(client, resource, "", fields.OneTermEqualSelector("metadata.name", c.name))),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    saw,
			UpdateFunc: func(_, object any) { saw(object) },
			DeleteFunc: func(any) { saw(nil) },
		},
	})
	watcher.RunWithContext(ctx)
}

func (c *cluster) sawNode(object any) {
	node, _ := object.(*corev1.Node)
	if old := c.node.Swap(node); node != nil && (old == nil || old.UID != node.UID) {
		c.reportStale.send()
	}
	c.nodeChanged.send()
}

func (c *cluster) sawReport(object any) {
	report, _ := object.(*v1alpha1.NodeHealth)
	if published := c.published.Load(); report == nil || published == nil || *published != report.ResourceVersion {
		c.reportStale.send()
	}
}

func (c *cluster) CachedNode() *corev1.Node { return c.node.Load() }

func (c *cluster) LiveNode(ctx context.Context) (*corev1.Node, error) {
	node := &corev1.Node{}
	err := c.core.Get().Resource("nodes").Name(c.name).Timeout(requestTimeout).Do(ctx).Into(node)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read Node %s: %w", c.name, err)
	}
	return node, nil
}

func (c *cluster) ready() error {
	if c.published.Load() == nil {
		return fmt.Errorf("NodeHealth %s has not been published yet", c.name)
	}
	return nil
}
