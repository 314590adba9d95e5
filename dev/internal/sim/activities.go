package sim

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// update stands in for the frame of the controller's activities.
func (n *node) update(run plan.Run, change plan.Change) task.Assessment {
	s, step := n.edit(run, plan.InWorkflow(change))
	if s == nil {
		return task.Assessment{Protocol: task.Protocol, Step: step, Outcome: contract.Outcome{Node: n.name(), Result: contract.Gone}}
	}
	assessment := s.Assessment(step)
	assessment.Searchable, assessment.SearchableByIncident = true, true
	return assessment
}

// apply takes a step that needs nothing but the record and the host's answer.
func (n *node) apply(run plan.Run, result task.StepResult) task.Assessment {
	return n.update(run, func(s *plan.NodeState) error { return s.Apply(result, "gpuward") })
}

func (n *node) command(run plan.Run, command task.OperatorCommand) task.Assessment {
	var answer contract.Answer
	assessment := n.update(run, func(s *plan.NodeState) error {
		answer = s.ApplyCommand(command)
		return nil
	})
	assessment.Answer = &answer
	return assessment
}

// round does one round of a step that acts on other objects than the Node, if that step is still due.
func (n *node) round(run plan.Run, key string) task.Assessment {
	return n.update(run, plan.IfDue(key, func(s *plan.NodeState) {
		switch step := s.Next(); step.Do {
		case task.DoWarnPods, task.DoAwaitJobs, task.DoDrain:
			if transition := s.PodRound(step, n.pods, n); transition != nil {
				transition(s)
			}
		case task.DoCheckRepeatLimit:
			earlier, _ := n.consultHistories(s, false)
			s.CheckRepeatLimit(earlier)
			s.ReviewPods(n.pods, nil, 0)
		case task.DoStartAttempt:
			_, keys := n.consultHistories(s, true)
			s.StartAttempt(keys...)
		case task.DoSaveEvidence:
			s.EvidenceSaved("gpuward/evidence", nil)
		case task.DoRunRung:
			if step.Attempt.Action == v1alpha1.ActionHook { // it cycles the power
				n.host.cutPower(time.Minute)
			} else { // a new device plugin offers every GPU again
				n.after(commandTime, func() { n.change(func(o *corev1.Node) { o.Status.Allocatable = o.Status.Capacity }) })
			}
			s.RecordResult(task.RunResult{State: task.Finished})
		case task.DoBeginWork:
			s.BeginWork()
		case task.DoCreateTest:
			n.verdict = ""
			s.TestCreated()
		case task.DoConcludeTest:
			s.ConcludeTest(s.TestVerdict, "")
		default:
			n.fail("%s: the step %q has no rounds", n.name(), step.Do)
		}
	}))
}

func (n *node) consultHistories(s *plan.NodeState, add bool) (earlier int, keys []string) {
	repair, since := s.Repair()
	for _, gpus := range s.Subjects() {
		key := ladder.HistoryKey(n.name(), gpus)
		n.histories[key] = cmp.Or(n.histories[key], &ladder.History{})
		earlier = max(earlier, n.histories[key].Earlier(repair, since))
		if add {
			n.histories[key].Add(repair)
		}
		keys = append(keys, key)
	}
	return earlier, keys
}

// certify publishes the result of somebody's Certification, whose engine has the host's clock if that is ahead.
func (n *node) certify(passed bool) {
	const variant = "nccl-loopback"
	run := certification.Run{Namespace: "tenant", Name: fmt.Sprint("run-", len(n.runs)), Ended: n.now.Truncate(time.Second)}
	run.UID, run.Written, run.Revision = run.Name, run.Ended, fmt.Sprint(1+len(n.runs))
	if skew := n.host.hostSkew; skew > time.Second {
		run.DatedAhead = run.Ended.Add(skew)
	}
	if passed {
		run.Passed = []string{variant}
	} else {
		run.Failures = []certification.Failure{{Variant: variant, Reason: "WorkloadFailed"}}
	}
	n.runs = append(n.runs, run)
	n.touch()
}
