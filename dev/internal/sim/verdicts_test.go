package sim

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// offer replaces the Node's resources with one.
func (s *story) offer(name corev1.ResourceName, allocatable, capacity int64) {
	s.change(func(o *corev1.Node) {
		o.Status.Allocatable = corev1.ResourceList{"nvidia.com/gpu": {}, name: *resource.NewQuantity(allocatable, resource.DecimalSI)}
		o.Status.Capacity = corev1.ResourceList{"nvidia.com/gpu": {}, name: *resource.NewQuantity(capacity, resource.DecimalSI)}
	})
}

func (s *story) eachGPU(change func(*health.Device)) {
	for i := range s.host.nvml.Devices {
		change(&s.host.nvml.Devices[i])
	}
	s.host.notice()
}

func (s *story) rebootHost() {
	s.host.cutPower(bootTime)
	s.pass(bootTime + 5*time.Minute)
}

func TestSharedAndPartitionedGPUsServeInADefaultPoolOnlyWhileAllAreAllocatable(t *testing.T) {
	for _, name := range []corev1.ResourceName{"nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"} {
		t.Run(string(name), func(t *testing.T) {
			s := newStory(t, `{}`)
			s.eachGPU(func(d *health.Device) { d.MIG = name == "nvidia.com/mig-1g.10gb" })
			s.offer(name, 0, 0)
			s.rebootHost()
			s.awaitStatus("allocatable")
			s.offer(name, 8, 8)
			s.awaitServing()
			s.pass(time.Hour)
			equal(t, "a whole offer serves", s.serves(), true)
			s.offer(name, 2, 8)
			s.awaitStatus("2 of 8 " + string(name))
			if s.offer(name, 4, 4); name != "nvidia.com/mig-1g.10gb" {
				s.pass(time.Hour)
				equal(t, "it serves with a lowered capacity", s.serves(), false)
			}
		})
	}
}

func TestAFabricThatHasNotStartedKeepsTheGateShutAndThenAsksForAReboot(t *testing.T) {
	s := newStory(t, `{}`)
	s.eachGPU(func(d *health.Device) { d.Readings.Fabric = &health.Fabric{} })
	s.host.cutPower(bootTime)
	s.awaitStatus("fabric-unhealthy")
	equal(t, "verifications", s.record().VerifiedBoot, "boot-1")
	s.awaitStatus("the reboot of incident")
	s.eachGPU(func(d *health.Device) { d.Readings.Fabric.Joined = true })
	s.awaitRecovery()
}

func TestADeadFabricManagerIsRestartedBeforeItsFabricIsBlamed(t *testing.T) {
	s := newStory(t, `{}`)
	s.eachGPU(func(d *health.Device) { d.Readings.Fabric = &health.Fabric{} })
	s.host.breakService(restart)
	for range 3 {
		s.host.look()
	}
	s.host.onCommand = func(v1alpha1.Action) { s.eachGPU(func(d *health.Device) { d.Readings.Fabric.Joined = true }) }
	s.awaitRecovery(restart)
}

func TestAnApplicationsXidHasThePluginRestartedAndCountsForNothing(t *testing.T) {
	s := newStory(t, `{faults: {repeatLimit: 1}, proof: {after: [Repair], job: {template: {}}}}`)
	for range 5 {
		s.host.logXid(69, "")
		s.offer("nvidia.com/gpu", 1, 2)
		s.await("the node is held", func() bool { return !s.serves() })
		equal(t, "faults that the breaker has counted", len(s.pool.Status.Breaker.Faults), 0)
		s.awaitServing()
	}
	equal(t, "restarts", len(s.notesOf(record.ReasonAttemptSucceeded)), 5)
	equal(t, "relapses and proofs", len(s.notesOf(record.ReasonRelapsed))+len(s.notesOf(record.ReasonTrialStarted)), 0)
}

func TestAGPUThatThePluginWithdrawsAfterAnUnknownXidIsResetAndNotPutBackOnOffer(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.logXid(240, resetGPU)
	s.pass(time.Hour)
	equal(t, "the Xid alone leaves the node in service", s.serves(), true)
	s.offer("nvidia.com/gpu", 1, 2)
	s.awaitStatus("the reset-gpu of incident", "xid-240")
	s.offer("nvidia.com/gpu", 2, 2)
	s.pass(time.Hour)
	equal(t, "it serves after someone has restarted the plugin", s.serves(), false)
	equal(t, "attempts", s.notesOf(record.ReasonAttemptStarted), nil)
}

func TestAMismatchedLibraryAsksForARebootOnlyOutsideAnUpgrade(t *testing.T) {
	s := newStory(t, `{}`)
	upgrade := func(state string) {
		s.change(func(o *corev1.Node) { o.Labels["nvidia.com/gpu-driver-upgrade-state"] = state })
	}
	upgrade("pod-restart-required")
	s.host.nvml = health.Probe{Unknown: "Driver/library version mismatch", Mismatch: true}
	for range 3 {
		s.host.look()
	}
	s.pass(time.Hour)
	equal(t, "the node serves during an upgrade", s.serves(), true)
	upgrade("upgrade-done")
	s.awaitStatus("driver-mismatch", "the reboot of incident")
	equal(t, "jobs may finish", s.record().Hold("driver-mismatch").WaitForJobs, true)
}

func TestAResetDoesNotCureAFailedRemapThatMIGHides(t *testing.T) {
	s := newStory(t, `{repair: {ladder: [{action: reset-gpu, approval: false}]}}`)
	s.eachGPU(func(d *health.Device) { d.MIG = true })
	s.host.logXid(64, resetGPU)
	s.awaitStatus("NeedsHuman")
	equal(t, "the commands", s.host.operations, actions{resetGPU})
}

func TestAProofOfLevelFourHasItsNinetyOneMinutes(t *testing.T) {
	for _, deadline := range []string{"", "deadline: 1h,"} {
		t.Run(deadline, func(t *testing.T) {
			s := newStory(t, `{proof: {after: [Reboot], `+deadline+` certification: {categories: [{domain: diagnostics, variant: dcgm-level4}]}}}`)
			s.host.cutPower(bootTime)
			s.awaitStatus("waiting for Certification")
			s.pass(91 * time.Minute)
			equal(t, "runs that were given up", s.notesOf(record.ReasonTrialNotPassed), nil)
			s.verdict = record.Passed
			s.touch()
			s.awaitServing()
		})
	}
}

func TestAnXidThatThePluginIgnoresExcusesNoShortfall(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.logXid(13, "")
	s.offer("nvidia.com/gpu", 1, 2)
	s.await("the node is held", func() bool { return !s.serves() })
	equal(t, "faults that the breaker has counted", len(s.pool.Status.Breaker.Faults), 1)
}

func TestWhatAnEarlierAgentReportedAsHarmlessTakesNoNodeOut(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.stopAgent()
	report, at := s.report.DeepCopy(), metav1.NewMicroTime(s.now)
	device := report.GPUs[0].Address
	report.GPUs[0].MIG, report.Findings = true, []v1alpha1.Finding{
		{Code: "fabric-unhealthy", Detail: "pending", Device: device, Since: at},
		{Code: "xid-154", Detail: "not-local", Device: device, Since: at, Logged: true},
		{Code: "xid-48", Device: device, Since: at, Logged: true, Dismissed: true},
		{Code: "xid-171", Device: device, Since: at, Logged: true},
	}
	s.report = report
	s.touch()
	s.pass(time.Hour)
	equal(t, "holds", s.record().HoldIDs(), nil)
}
