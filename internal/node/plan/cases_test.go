package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func (m *model) find(code, device string) {
	m.findings = append(m.findings, v1alpha1.Finding{Code: code, Device: device, Since: metav1.NewMicroTime(m.now)})
}

func (m *model) boot(id string) { m.node.Status.NodeInfo.BootID, m.findings = id, nil }

// settle takes steps until the node waits. Every command succeeds, and cures nothing.
func (m *model) settle() {
	for m.edit(nil); m.step.Do != task.Wait && m.step.Do != task.Done; m.edit(nil) {
		step := m.step
		m.edit(func(s *NodeState) {
			if step.Do == task.DoRunRung {
				s.RecordResult(task.RunResult{State: task.Finished})
			} else {
				m.take(s, step)
			}
		})
	}
}

func (m *model) record() *record.Record {
	r, err := record.Decode(m.stored)
	if err != nil {
		m.t.Fatal(err)
	}
	return r
}

func TestSequencesThatOnceWentWrong(t *testing.T) {
	for name, wentRight := range map[string]func(m *model) bool{
		"a GPU that is lost before there is an inventory must come back": func(m *model) bool {
			m.find(v1alpha1.FindingGPULost, "0000:0a:00")
			m.settle()
			m.boot("second")
			m.settle()
			return m.record().Hold("gpu-lost/0000:0a:00") != nil
		},
		"clearing another hold does not bring it back": func(m *model) bool {
			m.settle()
			m.edit(func(s *NodeState) { s.Record.Inventory = append(s.Record.Inventory, v1alpha1.GPU{UUID: "b"}) })
			m.find(v1alpha1.FindingServiceUnhealthy, "")
			m.settle()
			order := task.OperatorCommand{Name: "clear", Seen: m.seen}
			order.Command.Hold = "service"
			m.edit(func(s *NodeState) { s.ApplyCommand(order) })
			m.settle()
			return m.record().Hold("service") == nil && m.record().Hold(codeGPUMissing) != nil
		},
		"no pod is alerted for a fault that has gone": func(m *model) bool {
			m.settle()
			m.find(v1alpha1.FindingGPUResetRequired, "0000:07:00")
			m.edit(nil)
			m.findings = nil
			m.edit(nil)
			return m.step.Do == task.DoInspect
		},
		"a long wait for approval does not make the next look overdue": func(m *model) bool {
			m.settle()
			m.find(v1alpha1.FindingGPULost, "0000:07:00")
			m.settle()
			m.now, m.findings = m.now.Add(time.Hour), nil
			m.edit(nil)
			return m.step.Phase == v1alpha1.PhaseRepairing
		},
		"a boot loop reaches a person": func(m *model) bool {
			for _, id := range []string{"a", "b", "c", "d"} {
				m.now = m.now.Add(10 * time.Minute)
				m.boot(id)
				m.edit(nil)
			}
			return m.step.Phase == v1alpha1.PhaseNeedsHuman
		},
		"a node stays out while its power cycle may be on its way": func(m *model) bool {
			m.settle()
			m.node.Status.Conditions[0].Status = corev1.ConditionUnknown
			for range 3 {
				m.settle()
				m.now = m.now.Add(10 * time.Minute)
			}
			m.settle()
			m.node.Status.Conditions[0].Status = corev1.ConditionTrue
			m.settle()
			return m.record().AttemptIn(record.Started) != nil && len(m.node.Spec.Taints) > 0
		},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			m := newModel(t)
			if m.pool.Spec.Proof = nil; !wentRight(m) {
				t.Fatalf("step %+v, record %s", m.step, m.stored)
			}
		}))
	}
}

func TestTheTimeInTheQueueCountsTowardsNoDeadline(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.stored, m.node.Annotations = "", nil
		for _, moment := range []struct {
			after time.Duration
			turn  bool
			want  v1alpha1.Phase
		}{{0, false, "Verifying"}, {time.Hour, false, "Verifying"}, {time.Hour, true, "Verifying"}, {31 * time.Minute, true, "NeedsHuman"}} {
			m.now = m.now.Add(moment.after)
			m.edit(func(s *NodeState) { s.Queue(func() bool { return moment.turn }) })
			if m.step.Phase != moment.want || m.step.Agent != moment.turn {
				t.Fatalf("%+v: got %+v", moment, m.step)
			}
		}
	})
}

func TestAnOutageBeforeAHookIsCalledTakesNothingFromItsTimeout(t *testing.T) {
	m := modelOf(t, false, false)
	m.settle()
	m.node.Status.Conditions[0].Status = corev1.ConditionUnknown
	for m.edit(nil); m.step.Do != task.DoRunRung; m.edit(nil) {
		if step := m.step; step.Do == task.Wait || step.Do == task.Done {
			m.now = m.now.Add(time.Minute)
		} else {
			m.edit(func(s *NodeState) { m.take(s, step) })
		}
	}
	m.now = m.now.Add(20 * time.Minute)
	m.edit(func(s *NodeState) { s.ClaimAttempt("job") })
	if left := m.record().Incident.Attempt.Deadline.Sub(m.now); left != 15*time.Minute {
		t.Fatalf("the hook has %s", left)
	}
	m.now = m.now.Add(20 * time.Minute)
	m.settle()
	if a := m.record().Incident.Attempt; a.State != record.Started {
		t.Fatalf("the hook was judged as soon as it had answered: %s", m.stored)
	}
}
