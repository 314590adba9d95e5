package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.temporal.io/sdk/testsuite"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

type actions = []v1alpha1.Action

const (
	restart, reinstall, rollback = v1alpha1.ActionRestart, v1alpha1.ActionReinstall, v1alpha1.ActionRollback
	update, resetGPU, reboot     = v1alpha1.ActionUpdate, v1alpha1.ActionResetGPU, v1alpha1.ActionReboot
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, what, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Fatalf("%s lacks %q: %s", what, want, got)
		}
	}
}

// status is the Node workflow's, and empty while none is open.
func (s *story) status() (status contract.Status) {
	if s.env == nil || s.yield == nil || len(s.runs) == 0 {
		return status
	}
	if answer, err := s.env.QueryWorkflow(contract.QueryStatus); err == nil {
		_ = answer.Get(&status) // an empty status fails whoever waits for another
	}
	return status
}

func (s *story) awaitStatus(texts ...string) (status contract.Status) {
	s.t.Helper()
	s.await(fmt.Sprintf("the status shows %q", texts), func() bool {
		status = s.status()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(status), text) })
	})
	return status
}

func (s *story) serves() bool {
	return s.phase() == v1alpha1.PhaseReady && len(s.object.Spec.Taints) == 0
}

// awaitServing also waits for the node's runs to close.
func (s *story) awaitServing() {
	s.t.Helper()
	s.await("the node serves", func() bool { return s.serves() && s.env == nil && s.tracker == nil })
}

// awaitRecovery takes all the commands that the host should have had by then.
func (s *story) awaitRecovery(operations ...v1alpha1.Action) {
	s.t.Helper()
	s.await("the node is held", func() bool { return !s.serves() })
	s.awaitServing()
	equal(s.t, "the host is healthy", s.host.Healthy(), true)
	equal(s.t, "the commands that ran on the host", s.host.operations, operations)
}

func (s *story) notesOf(reason string) (messages []string) {
	for _, note := range s.notes {
		if note.Reason == reason {
			messages = append(messages, note.Message)
		}
	}
	return messages
}

func (s *story) runsOf(kind string) []*run {
	return slices.DeleteFunc(slices.Clone(s.runs), func(r *run) bool { return r.kind != kind })
}

// send makes an update, which must be applied.
func (s *story) send(name string, command contract.Command) {
	s.t.Helper()
	var answer *contract.Answer
	s.env.UpdateWorkflow(name, name+s.now.String(), &testsuite.TestUpdateCallback{
		OnAccept: func() {}, OnReject: func(err error) { s.t.Error(err) },
		OnComplete: func(result any, _ error) { answer = new(result.(contract.Answer)) },
	}, command)
	s.await("the update has its answer", func() bool { return answer != nil })
	if !answer.Applied {
		s.t.Fatalf("%s was refused: %s", name, answer.Message)
	}
}

// request files what a workflow that is started by hand would, and returns its outcome.
func (s *story) request(procedure string) contract.Outcome {
	s.t.Helper()
	caller := task.Caller{Workflow: "by-hand", Run: s.now.String()}
	s.update(plan.Run{}, func(state *plan.NodeState) error {
		return state.SubmitRequest(task.ManualRequest{Procedure: procedure, Caller: caller})
	})
	var outcome *contract.Outcome
	s.await("the request has its outcome", func() bool {
		outcome = plan.New(plan.Inputs{Node: s.object}, s.record()).Request(caller).Outcome
		return outcome != nil
	})
	return *outcome
}

func (s *story) changePool(spec string) {
	s.t.Helper()
	if err := s.setSpec(spec); err != nil {
		s.t.Fatal(err)
	}
}
