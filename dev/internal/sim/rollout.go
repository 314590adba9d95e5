package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/rollout"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (n *node) hasFailedWork() bool {
	r := n.record()
	return r != nil && slices.ContainsFunc(r.HoldsOf(record.Planned), func(h record.Hold) bool { return h.Failed })
}

// rollOut reboots the fleet by the real decisions of a rollout, while accidents happen. Each node may be rebooted once.
func (e *episode) rollOut() {
	w := e.w
	e.counts["rollouts"]++
	step := task.RolloutStep{Name: fmt.Sprint(w.now.Unix()), Spec: contract.Rollout{Action: "reboot"}, Began: w.controllerTime().Add(-2 * maxSkew)}
	for _, n := range w.nodes {
		e.approvals[n] = 1
		e.checker.Plan(n.name())
	}
	finished := false
	advance := func() {
		if !w.controllerDown && !e.temporalDown {
			progress := e.giveWork(step)
			step.Acknowledged, finished = progress.LastFailure, progress.Finished && progress.Status.Total == fleetSize && progress.Status.LeftOut == 0
		}
	}
	e.stormy = true
	e.weather(e.upTo(20*time.Minute)+time.Minute, advance)
	e.stormy, finished = false, false
	for end := w.now.Add(patience); !finished && len(e.problems()) == 0; advance() {
		if w.now.After(end) {
			w.fail("stalled: the rollout stands at %+v", e.giveWork(step).Status)
		}
		e.attend()
		w.runUntil(w.now.Add(5 * time.Minute))
	}
	e.recover()
}

func (e *episode) giveWork(step task.RolloutStep) task.RolloutProgress {
	var nodes []rollout.Node
	for _, n := range e.w.nodes {
		if r := n.record(); r != nil {
			nodes = append(nodes, rollout.Node{Name: n.name(), Pool: r.Pool, Selected: true, Out: len(r.Holds) > 0, Held: len(r.Holds) > 0, Works: r.Works()})
		}
	}
	round := rollout.Next(step, nodes, []v1alpha1.GPUPool{*e.w.pool}, e.w.controllerTime())
	for _, n := range e.w.nodes {
		order, given := round.Assign[n.name()]
		if !given && !slices.Contains(round.Withdraw, n.name()) {
			continue
		}
		n.edit(plan.Run{}, func(s *plan.NodeState) error {
			if given && s.Pool != nil {
				s.TakeOrder(order, step.Began)
			} else {
				s.WithdrawWork("its rollout has stopped")
			}
			return nil
		})
	}
	return round.Progress
}
