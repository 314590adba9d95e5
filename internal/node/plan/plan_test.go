package plan

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestMain(m *testing.M) {
	// The command line can still name another seed.
	_, _ = flag.Set("rapid.seed", "20261225"), flag.Set("rapid.checks", "150")
	_, _ = flag.Set("rapid.steps", "60"), flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var (
	defaultPolicies, _ = policy.Compile(nil)
	noRules, _         = policy.CompileRules(nil)
)

// model is a node, its host, and the part that the controller plays, without any I/O.
type model struct {
	t      rapid.TB
	now    time.Time
	node   *corev1.Node
	pool   *v1alpha1.GPUPool
	stored string
	runs   []certification.Run
	rules  *policy.Rules
	step   task.Step
	seen   task.Seen

	// agent, if set, makes the reports in place of findings.
	agent *health.Memory

	leaving  bool
	findings []v1alpha1.Finding
	// cleared is true once a person has overridden a fault.
	cleared bool
	ran     []string
}

func newModel(t *rapid.T) *model {
	return modelOf(t, rapid.Bool().Draw(t, "recovery"), rapid.Bool().Draw(t, "proof"))
}

func modelOf(t rapid.TB, recovery, proof bool) *model {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	m := &model{t: t, now: now, node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "uid", CreationTimestamp: metav1.NewTime(now)}}}
	m.node.Status = corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{BootID: "boot"}, Allocatable: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}
	m.pool = &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.GPUPoolSpec{
		Mode: v1alpha1.ModeEnforce, ResourceName: new("nvidia.com/gpu"), Breaker: v1alpha1.Breaker{Disabled: true},
		Taints:       v1alpha1.TaintKeys{Unverified: v1alpha1.TaintUnverified, Quarantined: v1alpha1.TaintQuarantined},
		Verification: v1alpha1.Verification{GPUs: 1, Deadline: "30m", FlapLimit: 3, FlapWindow: "10m", StableFor: "5m"},
		Faults:       v1alpha1.Faults{RepeatLimit: 3}, Repair: v1alpha1.Repair{Backoff: "10s", MaxBackoff: "5m", RelapseWindow: "1h", NotReadyAfter: "10m"},
		Certification: v1alpha1.Certification{Recovery: v1alpha1.Recovery{
			Enabled: recovery, MaxReruns: 2, Deadline: "1h", SingleNodeVariants: []string{"v"},
		}},
	}, Status: v1alpha1.GPUPoolStatus{EnforcingSince: new(metav1.NewTime(now.Add(-time.Hour)))}}
	for _, action := range []v1alpha1.Action{"restart", "reinstall", "reset-gpu", "reboot", "hook"} {
		m.pool.Spec.Repair.Ladder = append(m.pool.Spec.Repair.Ladder, v1alpha1.Rung{Action: action, Timeout: "15m", Approval: new(action == "reboot")})
	}
	if proof {
		m.pool.Spec.Proof = &v1alpha1.Proof{After: []v1alpha1.Occasion{"Enrollment", "Reboot", "Repair"}, Deadline: "1h", MaxRuns: 2}
	}
	m.edit(nil)
	return m
}

func (m *model) report() *v1alpha1.NodeHealthStatus {
	if m.agent != nil {
		return new(m.agent.Report([]v1alpha1.Action{"restart", "reinstall", "rollback", "reset-gpu", "reboot"}))
	}
	report := &v1alpha1.NodeHealthStatus{
		BootID: m.node.Status.NodeInfo.BootID, GPUs: []v1alpha1.GPU{{UUID: "a", Address: "0000:07:00"}}, Findings: m.findings,
		Service: v1alpha1.Service{State: v1alpha1.ServiceHealthy, Actions: []v1alpha1.Action{"restart", "reinstall", "reset-gpu", "reboot"}},
	}
	if slices.ContainsFunc(m.findings, func(f v1alpha1.Finding) bool { return f.Code == v1alpha1.FindingServiceUnhealthy }) {
		report.Service.State = v1alpha1.ServiceUnhealthy
	}
	return report
}

// edit is what the controller does with a change, and returns whether it wrote.
func (m *model) edit(change func(*NodeState)) bool {
	m.now = m.now.Add(time.Millisecond)
	r, _ := record.Decode(m.stored)
	s := New(Inputs{
		Now: m.now, Node: m.node, Pool: m.pool, Leaving: m.leaving, Health: m.report(),
		CertificationsKnown: true, Runs: m.runs, Policies: defaultPolicies, Rules: cmp.Or(m.rules, noRules),
	}, r)
	if r == nil && m.leaving {
		return false
	}
	if s.Reconcile(); change != nil {
		change(s)
		s.Reconcile()
		s.AnswerRequests()
	}
	m.step = s.Next()
	marks := s.DesiredMetadata(m.step)
	m.seen = s.Assessment(m.step).Seen
	s.Fingerprint(m.step)
	stored, err := record.Encode(s.Record)
	if err != nil {
		m.t.Fatal(err)
	}
	if marks.Forget {
		stored = ""
	}
	wrote := stored != m.stored
	m.stored, m.node.Spec.Taints, m.node.Labels, m.node.Annotations = stored, marks.Taints, marks.Labels, marks.Annotations
	ticket, _ := Ticket(s.Record)
	m.pool.Status.Budget.Slots = []v1alpha1.Slot{{Ticket: ticket}}
	return wrote
}

// work takes steps until the node waits.
func (m *model) work(t *rapid.T) {
	for range rapid.SampledFrom([]int{1, 2, 5, 100}).Draw(t, "steps") {
		if m.edit(nil); m.step.Do == task.Wait || m.step.Do == task.Done || m.stored == "" {
			return
		}
		if step := m.step; !m.edit(func(s *NodeState) { m.take(s, step) }) {
			t.Fatalf("this step made no progress, so its workflow would spin: %+v", step)
		}
	}
}

func (m *model) take(s *NodeState, step task.Step) {
	if s.Next().Key != step.Key {
		s.note("Overtaken", "")
		return
	}
	result := task.StepResult{Key: step.Key}
	switch step.Do {
	case task.DoWarnPods, task.DoAwaitJobs, task.DoDrain:
		if transition := s.PodRound(step, nil, nil); transition != nil {
			transition(s)
		}
	case task.DoCheckRepeatLimit:
		s.CheckRepeatLimit(0)
		s.ReviewPods(nil, nil, 0)
	case task.DoSaveEvidence:
		s.EvidenceSaved("", nil)
	case task.DoStartAttempt:
		if m.agent == nil && len(m.findings)+len(m.runs) == 0 && s.ready() && !slices.ContainsFunc(s.Record.Holds, func(h record.Hold) bool { return h.Logged }) {
			m.t.Fatalf("an attempt starts on a healthy node: %+v", step)
		}
		s.StartAttempt()
	case task.DoRunRung:
		s.RecordResult(m.run(*step.Attempt))
	case task.DoBeginWork:
		s.BeginWork()
	case task.DoCreateTest:
		s.TestCreated()
	case task.DoConcludeTest:
		s.ConcludeTest(s.TestVerdict, "")
	case task.DoInspect:
		result.Reading = m.report()
		fallthrough
	default:
		if err := s.Apply(result, "ns"); err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m *model) run(order task.HostRun) task.RunResult {
	if slices.Contains(m.ran, order.Attempt) {
		m.t.Fatalf("attempt %s is asked for again after its result was stored", order.Attempt)
	}
	if order.AttachOnly {
		return task.RunResult{State: task.NotStarted}
	}
	m.ran = append(m.ran, order.Attempt)
	return task.RunResult{State: rapid.SampledFrom([]task.RunState{task.Finished, task.Failed, task.Unavailable}).Draw(m.t.(*rapid.T), "ran")}
}

func (m *model) check(t *rapid.T) {
	m.edit(nil)
	m.edit(nil) // it may have been given a slot
	if m.edit(nil) {
		t.Fatalf("the record keeps changing: %s", m.stored)
	}
	r, err := record.Decode(m.stored)
	if m.leaving || err != nil {
		return
	}
	s := New(Inputs{Node: m.node}, r)
	switch free := len(m.node.Spec.Taints) == 0; {
	case free != (len(r.Holds) == 0):
		t.Fatalf("taints %v, holds %v", m.node.Spec.Taints, r.HoldIDs())
	case free && (r.VerifiedBoot != s.boot() || !s.ready() || r.AttemptIn(record.Started) != nil):
		t.Fatalf("an unverified or busy node is in service: %s", m.stored)
	case free && !m.cleared && slices.ContainsFunc(m.findings, func(f v1alpha1.Finding) bool { return !f.Logged }):
		t.Fatalf("a broken node is in service: %s", m.stored)
	case !free && m.step.Do == task.Done && m.step.Until.IsZero():
		t.Fatalf("a held node is forgotten: %s", m.stored)
	}
}

func TestNoSequenceOfEventsReleasesABrokenNodeRepairsAHealthyOneOrSpins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "work": m.work, "work more": m.work, "work on": m.work,
			"wait": func(t *rapid.T) {
				m.now = m.now.Add(rapid.SampledFrom([]time.Duration{20 * time.Second, 6 * time.Minute, time.Hour}).Draw(t, "time"))
			},
			"fault": func(t *rapid.T) {
				code := rapid.SampledFrom([]string{"service-unhealthy", "gpu-reset-required", "gpu-lost", "xid-119"}).Draw(t, "code")
				m.findings = slices.DeleteFunc(slices.Clone(m.findings), func(f v1alpha1.Finding) bool { return f.Code == code })
				m.findings = append(m.findings, v1alpha1.Finding{Code: code, Logged: code == "xid-119", Since: metav1.NewMicroTime(m.now)})
			},
			"heal":   func(*rapid.T) { m.findings = nil },
			"reboot": func(*rapid.T) { m.node.Status.NodeInfo.BootID, m.findings = fmt.Sprint(m.now), nil },
			"readiness": func(t *rapid.T) {
				m.node.Status.Conditions[0].Status = rapid.SampledFrom([]corev1.ConditionStatus{"True", "True", "Unknown"}).Draw(t, "ready")
			},
			"certify": func(t *rapid.T) {
				run := certification.Run{UID: fmt.Sprint(m.now), Ended: m.now.Truncate(time.Second), Passed: []string{"v"}}
				if rapid.Bool().Draw(t, "fails") {
					run.Failures = []certification.Failure{{Variant: "v", Reason: "WorkloadFailed"}}
				}
				m.runs = append(m.runs, run)
			},
			"verdict": func(t *rapid.T) {
				m.edit(func(s *NodeState) {
					if s.Pool != nil && s.Record.OpenTest() != nil && s.Record.TestRun.State == record.Started {
						s.TestVerdict = rapid.SampledFrom([]record.TestVerdict{record.Passed, record.Failed, record.NoVerdict}).Draw(t, "verdict")
						if s.Next().Do == task.DoConcludeTest {
							s.ConcludeTest(s.TestVerdict, "")
						}
					}
				})
			},
			"command": func(t *rapid.T) {
				order := task.OperatorCommand{ID: fmt.Sprint(m.now), Seen: m.seen, Name: rapid.SampledFrom([]string{"clear", "approve", "approve", "pause", "resume", "resume"}).Draw(t, "name")}
				m.edit(func(s *NodeState) {
					m.cleared = (s.ApplyCommand(order).Applied && order.Name == contract.Clear) || m.cleared
				})
			},
			"request": func(t *rapid.T) {
				procedure := rapid.SampledFrom([]string{"Enrollment", "Reboot", "Repair", "Certification"}).Draw(t, "procedure")
				if !m.leaving {
					m.edit(func(s *NodeState) {
						_ = s.SubmitRequest(task.ManualRequest{Procedure: procedure, Caller: record.Caller{Run: fmt.Sprint(m.now)}})
					})
				}
			},
			"leave": func(t *rapid.T) { m.leaving = m.leaving || rapid.IntRange(0, 20).Draw(t, "leaves") == 7 },
		})
	})
}
