// Package cluster has gpuward's effects on Kubernetes. It is exported for the controller's wiring,
// and is no API for other programs.
package cluster

import (
	"sync"
	"sync/atomic"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// Cluster reads and changes one cluster.
type Cluster struct {
	// Live asks the API server, and Cache the watches.
	Live  client.Client
	Cache client.Reader
	// Namespace is the controller's own.
	Namespace      string
	Certifications *index.Index
	Events         *events.Recorder
	Metrics        *metrics.Metrics
	Settings       settings.Store
	// Searchable says whether Temporal has the search attributes.
	Searchable atomic.Bool

	policies policyCache
	// counting lines up this process's writes to a breaker, which would otherwise only conflict.
	counting sync.Mutex
}

// Register adds the activities to a worker.
func (c *Cluster) Register(w worker.ActivityRegistry) {
	for name, fn := range map[string]any{
		task.Assess: c.assess, task.Commit: c.commit, task.Obey: c.obey, task.File: c.file,
		task.AlertPods: c.alertPods, task.AwaitPods: c.awaitPods, task.DrainNode: c.drainNode,
		task.RunInCluster: c.runInCluster, task.ManageTrial: c.manageTest, task.MintToken: c.mintToken, task.TearDown: c.tearDown,
		task.CountRepair: c.recall, task.SaveEvidence: c.saveEvidence,
	} {
		w.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
}
