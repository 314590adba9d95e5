package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/activities/power"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// cyclePower reads the host's power, takes the next step, and stores that before it tells the BMC. So a retry goes on
// where the last try stood, and neither leaves the host off nor cycles it again.
func (c *Cluster) cyclePower(ctx context.Context, in task.StepResult, e edit.Result) (*task.RunResult, error) {
	a := e.Record.Incident.Attempt
	rung := e.RungOf(a)
	switch {
	case rung.Metal3 != nil && a.Power.Stage == "":
		return c.ask(ctx, in, e, rebootRequest(rung.Metal3))
	case a.Power.Stage == "" && a.Subject != "":
		return ended(task.Finished, "") // Metal3 has been asked, and the rung has changed since
	case a.Power.Stage == "" && (rung.Redfish == nil || e.Step.Attempt.AttachOnly):
		return lapsed()
	}
	// A host that is off is switched on by any rung that can.
	for _, other := range e.Pool.Spec.Repair.Ladder {
		rung.Redfish = cmp.Or(rung.Redfish, other.Redfish)
	}
	if rung.Redfish == nil {
		return ended(task.Failed, "the pool no longer says how to reach the BMC, and the host may be off")
	}
	system, err := power.Find(ctx, c.Live, c.Namespace, rung.Redfish, e.Node.Name, cmp.Or(a.Subject, e.Node.Status.NodeInfo.SystemUUID))
	view := power.View{
		Attempt: a, Now: e.Now, State: system.State, Err: err, Rebooted: a.Boot != e.Node.Status.NodeInfo.BootID, Config: rung.Redfish,
	}
	if a.Power.OutOfService {
		pods, err := c.podsOn(ctx, in.Node)
		if err != nil {
			return nil, err
		}
		view.PodsLeft = slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return drain.Workload(&pod) })
	}
	next := view.Next()
	if next.Result != nil || next.Power == a.Power {
		return next.Result, nil
	}
	if stored, err := c.advancePower(ctx, in, a.Power, next.Power); !stored || next.Send == "" {
		return nil, err
	}
	// Without an answer the BMC may have acted, so only a refusal has the next round ask again at once.
	if err := system.Reset(ctx, next.Send); errors.Is(err, power.ErrRefused) {
		_, err = c.advancePower(ctx, in, next.Power, record.Power{Stage: next.Power.Stage, Problem: err.Error()})
		return nil, err
	}
	return nil, nil
}

func (c *Cluster) advancePower(ctx context.Context, in task.StepResult, from, to record.Power) (stored bool, err error) {
	_, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, func(s *plan.NodeState) error {
		stored = s.Next().Key == in.Key && s.AdvancePower(from, to)
		return nil
	})
	return stored && err == nil, err
}
