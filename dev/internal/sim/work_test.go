package sim

import (
	"testing"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestAPlannedRebootIsOneMaintenanceRun(t *testing.T) {
	s := newStory(t, `{proof: {after: [Repair], job: {}}, repair: {drain: {rules: [{mode: Finish}]}}}`)
	s.runPod("training", nil)
	s.update(plan.Run{}, func(state *plan.NodeState) error { return state.AssignWork(record.Order{Action: "reboot"}) })
	s.awaitStatus("letting jobs finish")
	s.endPod("training")
	s.awaitStatus("waiting for Job")
	equal(t, "slots in use during the proof", s.pool.Status.Budget.InUse, 1)
	s.verdict = record.Passed
	s.touch()
	s.awaitRecovery(reboot)
	equal(t, "runs beside the Node workflow", []int{len(s.runsOf(contract.WorkflowMaintenance)), len(s.runs)}, []int{1, 2})
	equal(t, "slots in use", s.pool.Status.Budget.InUse, 0)
}
