package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	humanCondition  = `{faults: {conditions: [{type: Broken, for: 0s, action: human}]}}`
	hookedCondition = `{faults: {conditions: [{type: Broken, for: 0s, action: reboot}]}, repair: {ladder: [{action: hook, hook: {url: %q}}]}}`
)

// adopted prepares a host that was there before its pool.
func adopted(h *host) {
	h.started = true
	h.change(func(o *corev1.Node) { o.CreationTimestamp.Time = h.now.Add(-48 * time.Hour) })
}

func (s *story) holds() []string {
	if r := s.record(); r != nil {
		return r.HoldIDs()
	}
	return nil
}

func (s *story) staysHeldFor(id string) {
	s.t.Helper()
	s.pass(2 * time.Hour)
	equal(s.t, "it is held for "+id, slices.Contains(s.holds(), id), true)
	equal(s.t, "releases", s.notesOf(record.ReasonReleased), nil)
}

func TestForgettingIsNoCure(t *testing.T) {
	troubles := map[string]func(*story){
		"xid-74/0000:00:00": func(s *story) { s.host.logXid(74, incurable) },
		"reported":          func(s *story) { s.annotate(v1alpha1.AnnotationReport, "it is slow") },
		"maintenance":       func(s *story) { s.annotate(v1alpha1.AnnotationMaintenance, "ana") },
		"condition:Broken": func(s *story) {
			s.host.broken = true
			s.setCondition("Broken", corev1.ConditionTrue)
		},
		"unverified": func(s *story) { s.host.removeGPU() },
	}
	for name, forget := range map[string]func(*story){
		"replaced": (*story).replace, "registered again": (*story).registerAgain,
		"replaced without its label": func(s *story) {
			s.label(labelSelected, "")
			s.replace()
		},
	} {
		for hold, begin := range troubles {
			t.Run(name+" with "+hold, func(t *testing.T) {
				s := newStory(t, humanCondition, adopted)
				s.pass(time.Minute)
				begin(s)
				s.pass(10 * time.Minute)
				forget(s)
				s.staysHeldFor(hold)
			})
		}
	}
}

func TestWithNothingRememberedAnAdoptionStillCountsWhatWasLoggedSinceThePoolBegan(t *testing.T) {
	s := newStory(t, `{}`, adopted, func(h *host) {
		h.logXid(74, incurable)
		h.look()
	})
	s.staysHeldFor("xid-74/0000:00:00")
}

func TestANodeThatLostItsLabelIsVerifiedOnlyIfItHasRebooted(t *testing.T) {
	s := newStory(t, `{}`, adopted)
	away := func(meanwhile func()) {
		s.pass(time.Minute)
		s.label(labelSelected, "")
		s.await("the node is let go", func() bool { return s.record() == nil })
		meanwhile()
		s.pass(10 * time.Minute)
		s.label(labelSelected, "true")
	}
	away(func() {})
	s.awaitServing()
	equal(t, "gates", s.notesOf(record.ReasonGated), nil)
	away(func() { s.host.removeGPU() })
	s.awaitStatus("NeedsHuman", "1 of 2 GPUs")
}

func TestAnotherMachineUnderTheSameNameStartsAfresh(t *testing.T) {
	s := newStory(t, `{}`, func(h *host) { h.change(func(o *corev1.Node) { o.Status.NodeInfo.SystemUUID = "first" }) })
	s.awaitServing()
	s.annotate(v1alpha1.AnnotationReport, "it is slow")
	s.awaitStatus("NeedsHuman")
	s.host.removeGPU()
	s.host.swapGPU(0)
	s.pass(10 * time.Minute)
	s.registerAgain()
	s.change(func(o *corev1.Node) { o.Status.NodeInfo.SystemUUID = "second" })
	s.awaitServing()
	equal(t, "the inventory", len(s.record().Inventory), 1)
}

func TestAGPUThatDisappearsInAMaintenanceKeepsTheNodeOutUntilAPersonAcceptsThat(t *testing.T) {
	for name, accept := range map[string]func(*story){
		"clear":      func(s *story) { s.send(contract.Clear, contract.Command{Hold: contract.HoldUnverified}) },
		"Enrollment": func(s *story) { s.request(contract.WorkflowEnrollment) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, `{}`)
			s.annotate(v1alpha1.AnnotationMaintenance, "ana")
			s.awaitStatus("drained for maintenance")
			s.host.removeGPU()
			s.pass(10 * time.Minute)
			s.change(func(o *corev1.Node) { delete(o.Annotations, v1alpha1.AnnotationMaintenance) })
			s.staysHeldFor("unverified")
			s.awaitStatus("1 of 2 GPUs", "start an Enrollment")
			accept(s)
			s.awaitServing()
			s.registerAgain()
			s.awaitServing()
		})
	}
}

func TestAFaultThatComesAndGoesStaysOutAtItsThirdReturnUntilItIsQuiet(t *testing.T) {
	flap := func(s *story, times int) {
		for range times {
			s.setCondition("Broken", corev1.ConditionTrue)
			s.pass(2 * time.Minute)
			s.setCondition("Broken", corev1.ConditionFalse)
			s.pass(2 * time.Minute)
		}
	}
	t.Run("quiet", func(t *testing.T) {
		s := newStory(t, humanCondition)
		flap(s, 12)
		equal(t, "releases", len(s.notesOf(record.ReasonReleased)), 3)
		quiet := s.now.Add(-2 * time.Minute)
		s.awaitServing()
		equal(t, "the quiet time", s.now.Sub(quiet).Round(time.Minute), 30*time.Minute)
	})
	t.Run("cleared", func(t *testing.T) {
		s := newStory(t, humanCondition)
		flap(s, 4)
		equal(t, "holds", s.holds(), []string{"flapping"})
		s.send(contract.Clear, contract.Command{})
		flap(s, 1)
		equal(t, "the node serves", s.serves(), true)
	})
	t.Run("seldom", func(t *testing.T) {
		s := newStory(t, humanCondition)
		for range 6 {
			flap(s, 1)
			equal(t, "the node serves", s.serves(), true)
			s.pass(30 * time.Minute)
		}
	})
	t.Run("set", func(t *testing.T) {
		s := newStory(t, `{faults: {flapLimit: 1, quietFor: 3h, conditions: [{type: Broken, for: 0s, action: human}]}}`)
		flap(s, 2)
		s.pass(2 * time.Hour)
		equal(t, "holds", s.holds(), []string{"flapping"})
	})
}

func TestAWrongClockOnTheNodeHidesNoFault(t *testing.T) {
	const lasting = `{faults: {conditions: [{type: Broken, for: 1m, action: human}]}}`
	t.Run("a line soon after the adoption", func(t *testing.T) {
		s := newStory(t, `{}`, adopted)
		s.pass(time.Minute)
		s.host.hostSkew = -24 * time.Hour
		s.host.logXid(74, incurable)
		s.staysHeldFor("xid-74/0000:00:00")
	})
	t.Run("a condition that is dated ahead", func(t *testing.T) {
		s := newStory(t, lasting)
		s.host.hostSkew = 8 * time.Hour
		s.setCondition("Broken", corev1.ConditionTrue)
		s.staysHeldFor("condition:Broken")
	})
	t.Run("a condition that is dated anew at each heartbeat", func(t *testing.T) {
		s := newStory(t, lasting)
		for range 10 {
			s.setCondition("Broken", corev1.ConditionTrue)
			s.pass(10 * time.Second)
		}
		equal(t, "the holds", s.holds(), []string{"condition:Broken"})
	})
	t.Run("a reset of the breaker acknowledges a finding that is dated ahead", func(t *testing.T) {
		s := newStory(t, `{breaker: {min: 1}}`)
		s.host.hostSkew = time.Hour
		s.host.breakService(restart)
		s.await("the breaker opens", func() bool { return budget.BreakerOpen(s.pool) })
		s.pass(time.Minute)
		s.annotatePool(v1alpha1.AnnotationBreakerReset, "ana")
		s.pass(5 * time.Minute)
		equal(t, "commands", s.host.operations, actions{restart})
	})
}

func TestOnlyTheSameTroubleContinuesAnIncident(t *testing.T) {
	for name, next := range map[string]func(*story){
		"a maintenance":   func(s *story) { s.annotate(v1alpha1.AnnotationMaintenance, "ana") },
		"a certification": func(s *story) { s.certify(false) },
		"a report":        func(s *story) { s.annotate(v1alpha1.AnnotationReport, "it is slow") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, `{faults: {conditions: [{type: Broken, for: 0s, action: reboot}]}, repair: {ladder: [{action: reboot, approval: false}]}}`)
			s.host.onCommand = func(v1alpha1.Action) { s.setCondition("Broken", corev1.ConditionFalse) }
			s.setCondition("Broken", corev1.ConditionTrue)
			s.awaitRecovery(reboot)
			next(s)
			s.pass(time.Minute)
			equal(t, "relapses", s.notesOf(record.ReasonRelapsed), nil)
			equal(t, "the rungs that are spent", s.record().OpenIncident().Spent, nil)
		})
	}
}

func TestANodeThatIsBeingDeletedIsHeldAndNothingIsSpentOnIt(t *testing.T) {
	s := newStory(t, `{}`)
	s.change(func(o *corev1.Node) { o.DeletionTimestamp = new(metav1.NewTime(s.now)) })
	s.host.logXid(79, reboot)
	s.staysHeldFor("xid-79/0000:00:00")
	equal(t, "what it waits for", s.status().WaitingFor, "node-deletion")
	equal(t, "requests for approval", s.notesOf(record.ReasonApprovalNeeded), nil)
	equal(t, "faults that the breaker has counted", s.pool.Status.Breaker.Faults, nil)
}

func TestAnApprovalIsForOneHook(t *testing.T) {
	s := newStory(t, fmt.Sprintf(hookedCondition, "http://bmc.example.com/power-cycle"))
	s.runPod("guarded", map[string]string{guarded: "yes"})
	s.setCondition("Broken", corev1.ConditionTrue)
	s.awaitStatus("waits for approve")
	s.send(contract.Approve, contract.Command{})
	s.changePool(fmt.Sprintf(hookedCondition, "http://bmc.example.com/replace-the-machine"))
	s.endPod("guarded")
	s.pass(time.Hour)
	equal(t, "attempts", s.notesOf(record.ReasonAttemptStarted), nil)
	equal(t, "what it waits for", s.status().WaitingFor, "approval")
}

func TestAnApprovalThatComesToBeNeededIsAskedForAndStaysPending(t *testing.T) {
	const spec = `{verification: {flapLimit: 20}, repair: {windows: [{start: "12:00", duration: 1h}], ladder: [{action: reboot, approval: %t}]}}`
	s := newStory(t, fmt.Sprintf(spec, false))
	s.host.logXid(79, reboot)
	s.awaitStatus("waits for a maintenance window")
	s.changePool(fmt.Sprintf(spec, true))
	for range 12 {
		for _, ready := range []corev1.ConditionStatus{corev1.ConditionUnknown, corev1.ConditionTrue} {
			s.pass(time.Minute)
			s.setCondition(corev1.NodeReady, ready)
		}
	}
	s.pass(time.Minute)
	equal(t, "requests for approval", len(s.notesOf(record.ReasonApprovalNeeded)), 1)
	pending := notify.PendingActions([]v1alpha1.GPUPool{*s.pool}, []corev1.Node{*s.object})
	contains(t, "what waits for a person", fmt.Sprint(pending), "ApprovalNeeded", "gpuward approve gpu-1")
}

func TestARestartOfTheServiceDoesNotSpendThatOfTheDevicePlugin(t *testing.T) {
	s := newStory(t, `{}`)
	s.certify(false) // it keeps the incident open
	s.host.breakService(restart)
	s.await("the service is cured", func() bool { return len(s.notesOf(record.ReasonCured)) > 0 })
	s.change(func(o *corev1.Node) { o.Status.Allocatable = nil })
	s.pass(20 * time.Minute)
	equal(t, "attempts", len(s.notesOf(record.ReasonAttemptStarted)), 2)
}

func TestARepairThatNeverRanIsNoRepeat(t *testing.T) {
	s := newStory(t, `{faults: {repeatLimit: 1}}`)
	s.host.breakService(restart)
	s.await("the restart counts", func() bool { return len(s.notesOf(record.ReasonAttemptStarted)) > 0 })
	s.host.heal()
	s.awaitRecovery()
	equal(t, "withdrawals", len(s.notesOf(record.ReasonAttemptWithdrawn)), 1)
	s.pass(2 * time.Hour)
	s.host.breakService(restart)
	s.awaitRecovery(restart)
}

func TestTheRerunJudgesARepairForAFailedCertification(t *testing.T) {
	s := newStory(t, `{certification: {recovery: {enabled: true}}}`)
	s.certify(false)
	s.awaitStatus("waiting for Certification")
	equal(t, "successes before the rerun", s.notesOf(record.ReasonAttemptSucceeded), nil)
	s.verdict = record.Failed
	s.touch()
	s.await("the next rerun runs", func() bool { return len(s.notesOf(record.ReasonTrialStarted)) == 2 })
	s.verdict = record.Passed
	s.certify(true)
	s.awaitServing()
	equal(t, "the attempts", s.record().Summary.Attempts, []contract.Attempt{{Rung: "restart", Result: "failed"}, {Rung: "reinstall", Result: "succeeded"}})
	equal(t, "what was announced", []int{len(s.notesOf(record.ReasonAttemptFailed)), len(s.notesOf(record.ReasonAttemptSucceeded))}, []int{1, 1})
}

func TestAClearOfAReportDoesNotSayThatTheFaultStands(t *testing.T) {
	s := newStory(t, `{}`)
	s.annotate(v1alpha1.AnnotationReport, "it is slow")
	s.awaitStatus("NeedsHuman")
	s.send(contract.Clear, contract.Command{})
	equal(t, "the audit", s.notesOf(record.ReasonCleared), []string{"no reason given: cleared reported"})
}

func TestADurationOfZeroDisablesNoStep(t *testing.T) {
	t.Run("a forced drain forces at once", func(t *testing.T) {
		s := newStory(t, `{repair: {ladder: [{action: restart, drain: true}], drain: {timeout: 0s, force: true}}}`)
		s.runPod("guarded", map[string]string{guarded: "yes"})
		s.host.breakService(restart)
		s.awaitRecovery(restart)
		equal(t, "blocked drains", s.notesOf(record.ReasonDrainBlocked), nil)
	})
	t.Run("a rung has the default timeout", func(t *testing.T) {
		s := newStory(t, `{repair: {ladder: [{action: reboot, approval: false, timeout: 0s}]}}`)
		s.host.logXid(79, reboot)
		s.awaitRecovery(reboot)
		equal(t, "failures", s.notesOf(record.ReasonAttemptFailed), nil)
	})
}

func TestRemovingATaintThatWasSomeoneElsesIsAWarning(t *testing.T) {
	s := newStory(t, `{taints: {unverified: example.com/dedicated}}`, adopted, func(h *host) {
		h.change(func(o *corev1.Node) { o.Spec.Taints = plan.WithTaint(nil, "example.com/dedicated") })
	})
	s.awaitServing()
	contains(t, "the warning", fmt.Sprint(s.notesOf(record.ReasonForeignTaint)), "example.com/dedicated")
}

func TestAGateThatAWorkflowTypeInLowerCaseHasLeftIsVerified(t *testing.T) {
	s := newStory(t, `{}`)
	stuck := s.record()
	stuck.Put(record.Hold{ID: "unverified", Kind: record.Unverified, Gate: true, Procedure: "certification", Boot: s.host.BootID()})
	encoded, err := record.Encode(stuck)
	equal(t, "the error", err, nil)
	s.annotate(v1alpha1.AnnotationRecord, encoded)
	s.awaitRecovery()
}

func TestOneWorkflowTaskAppliesNoMoreCommandsThanTheRecordRemembers(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.logXid(54, incurable)
	s.awaitStatus("calls for a person")
	s.pass(time.Minute)
	before := len(s.runs[0].steps)
	for range 10 {
		s.env.SignalWorkflowSkippingWorkflowTask(contract.Pause, nil)
	}
	s.env.SignalWorkflow(contract.Resume, nil)
	s.await("all are applied", func() bool { return len(s.notesOf(record.ReasonResumed)) > 0 })
	for task := range strings.SplitSeq(strings.Join(s.runs[0].steps[before:], " "), "timer") {
		if applied := strings.Count(task, "Obey"); applied > len(s.record().AppliedCommands) {
			t.Fatalf("%d commands were applied at once", applied)
		}
	}
}

func TestAnAdoptedMachineUnderAnothersNameGetsItsOwnInventory(t *testing.T) {
	s := newStory(t, `{}`)
	s.pool.Status.EnforcingRevision = "another term"
	s.pool.Status.EnforcingSince = new(metav1.NewTime(s.now.Add(time.Hour)))
	for i := range gpusPerHost {
		s.host.swapGPU(i)
	}
	s.host.memory.GPUs = health.GPUs{}
	s.host.look()
	s.registerAgain()
	s.pass(2 * time.Hour)
	s.awaitServing()
	s.host.removeGPU()
	s.awaitStatus("NeedsHuman", "1 of 2 GPUs")
}

func TestARecordThatIsLostDuringARepairStillNeedsItsProof(t *testing.T) {
	s := newStory(t, `{proof: {after: [Repair], job: {template: {}}}}`)
	s.host.breakService(restart)
	s.await("the restart runs", func() bool { return s.host.busy })
	s.replace()
	s.awaitStatus("waiting for Job")
}

func TestAConditionThatTheBreakerHoldsBackStillKeepsTheGateShut(t *testing.T) {
	s := newStory(t, `{faults: {conditions: [{type: Broken, for: 0s, action: human}]}}`)
	for _, other := range []string{"a", "b", "c"} {
		budget.CountFault(s.pool, other, 4, s.now)
	}
	s.setCondition("Broken", corev1.ConditionTrue)
	s.pass(time.Minute)
	equal(t, "the node serves while the breaker is open", s.serves(), true)
	s.host.cutPower(bootTime)
	s.awaitStatus("verifying: the node has the finding condition:Broken")
}
