package plan

import (
	"fmt"

	"github.com/gpuward/gpuward/internal/temporal/task"
)

// Change is a Transition that may refuse. It runs again after a conflict, so it must have no other effect.
type Change func(*NodeState) error

// Edit brings the record up to the inputs, applies the change if there is one, and returns what the node needs then.
func (s *NodeState) Edit(change Change) (task.Step, error) {
	s.Reconcile()
	if change != nil {
		if err := change(s); err != nil {
			return task.Step{}, err
		}
		s.Reconcile()
	}
	step := s.Next()
	s.summarizeWait(step)
	return step, nil
}

// InWorkflow also answers the requests that are due. Only a workflow may, since it wakes their callers.
func InWorkflow(change Change) Change {
	return func(s *NodeState) error {
		if change != nil {
			if err := change(s); err != nil {
				return err
			}
			s.Reconcile()
		}
		s.AnswerRequests()
		return nil
	}
}

// IfDue applies a transition only if the node still needs the step with this key. So a late or doubled result changes nothing.
func IfDue(key string, apply Transition) Change {
	return func(s *NodeState) error {
		if step := s.Next(); step.Key == key && step.Do != task.Wait {
			apply(s)
		}
		return nil
	}
}

// Apply takes a step that needs nothing but the record and the host's answer. Namespace is the controller's.
func (s *NodeState) Apply(result task.StepResult, namespace string) error {
	step := s.Next()
	if step.Key != result.Key || step.Do == task.Wait || step.Do == task.Done {
		return nil
	}
	switch {
	case step.Do == task.DoInspect || step.Do == task.DoJudge:
		s.ApplyInspection(result.Reading)
	case step.Do == task.DoRegister && result.Registration != nil:
		s.RecordRegistration(*result.Registration)
	case step.Do == task.DoRunRung && result.RunResult != nil:
		s.RecordResult(*result.RunResult)
	case step.Do == task.DoReleaseHolds:
		s.ReleaseHolds()
	case step.Do == task.DoPlanTest:
		s.PlanTest(namespace)
	case step.Do == task.DoEndMaintenance:
		s.EndMaintenance()
	case step.Do == task.DoUnmanage:
		s.Unmanage()
	default:
		return fmt.Errorf("this result is none for the step %q", step.Do)
	}
	return nil
}
