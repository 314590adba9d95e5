// Package cluster has gpuward's effects on Kubernetes. It is exported for the controller's wiring,
// and is no API for other programs.
package cluster

import (
	temporal "go.temporal.io/sdk/client"

	"context"
	"sync"
	"sync/atomic"

	"go.temporal.io/sdk/worker"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/machines"
	"github.com/gpuward/gpuward/internal/kube/reconcile"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/census"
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
	// Roster is the fleet as the watches have it. It knows which nodes are busy once AwaitPods has returned.
	Roster    *census.Fleet
	AwaitPods func(context.Context) error
	Temporal  temporal.Client
	// Searchable says whether Temporal has the search attributes for node, pool and phase, and SearchableByIncident
	// whether it has the others too.
	Searchable, SearchableByIncident atomic.Bool

	once       sync.Once
	reconciler *reconcile.Reconciler
}

// Reconciler has the work outside workflows. Set the Cluster's fields before the first call.
func (c *Cluster) Reconciler() *reconcile.Reconciler {
	c.once.Do(func() {
		c.reconciler = &reconcile.Reconciler{RegistryStock: c.registryStock, Editor: &edit.Editor{
			Live: c.Live, Cache: c.Cache, Namespace: c.Namespace, Certifications: c.Certifications,
			Events: c.Events, Metrics: c.Metrics, Settings: &c.Settings,
			Machines: machines.New(c.Live, c.Cache, c.Namespace), Losses: census.NewLosses(),
		}}
	})
	return c.reconciler
}

func (c *Cluster) editor() *edit.Editor { return c.Reconciler().Editor }

// Register adds the activities to a worker.
func (c *Cluster) Register(w worker.ActivityRegistry) {
	task.Assess.Register(w, c.assess)
	task.SubmitRequest.Register(w, c.submitRequest)
	task.ApplyCommand.Register(w, c.applyCommand)
	task.MintToken.Register(w, c.mintToken)
	task.TearDown.Register(w, c.tearDown)
	task.BeginWork.Register(w, c.beginWork)
	task.AdvanceRollout.Register(w, c.advanceRollout)
	task.AdvanceIsolation.Register(w, c.advanceIsolation)
	task.AdvanceBurnIn.Register(w, c.advanceBurnIn)

	// Names share a function where the record tells which of them is due.
	register := func(fn func(context.Context, task.StepResult) (task.Assessment, error), names ...task.StepActivity) {
		for _, name := range names {
			name.Register(w, fn)
		}
	}
	register(c.applyStep, task.Transitions()...)
	register(c.applyStep, task.LegacyCommit)
	register(c.consultHistories, task.CheckRepeatLimit, task.StartAttempt, task.LegacyCountRepair)
	register(c.actOnPods, task.AlertPods, task.AwaitPods, task.DrainNode)
	register(c.manageTest, task.CreateTest, task.ConcludeTest, task.LegacyManageTest)
	register(c.saveEvidence, task.SaveEvidence)
	register(c.runInCluster, task.RunInCluster)
}
