package workflows

import (
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// repair sees one incident through, from the fault to the release. It goes through the stages once for each attempt.
func repair(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return runStages(ctx, input,
		on(task.DoWarnPods, warnGPUPods),
		on(task.DoSaveEvidence, saveEvidence), // and again before a rung that would destroy it
		inspection(task.ToDiagnose, task.PlanAttempt),
		on(task.DoCheckRepeatLimit, checkRepeatLimit),
		await(task.Approval),
		await(task.Backoff, task.Window),
		on(task.DoAwaitJobs, letJobsFinish),
		await(task.BudgetSlot),
		on(task.DoDrain, drain),
		on(task.DoStartAttempt, startAttempt),
		on(task.DoRunRung, runRung),
		await(task.NodeReady),
		inspection(task.ToJudgeAttempt, task.JudgeAttempt),
		inspection(task.ToVerifyBoot, task.MarkVerified),
		await(task.Quiet),   // where the fault has kept coming back
		await(task.Network), // where a switch has failed

		// Where the pool wants a test before the release.
		on(task.DoPlanTest, planTest),
		on(task.DoCreateTest, createTest),
		await(task.TestVerdict, task.Certification),
		on(task.DoConcludeTest, concludeTest),
		on(task.DoReleaseHolds, releaseHolds),

		// These can come between any two stages.
		await(task.NextCheck, task.DriverUpgrade, task.BreakerReset, task.MaintenanceEnd, task.Notice, task.NodeDeletion),
		await(task.NodeResume, task.PoolResume, task.FleetResume, task.Person),
	)
}

// warnGPUPods marks the pods that an urgent fault affects, and evicts them if the pool says so.
func warnGPUPods(ctx workflow.Context, p *procedure) error {
	return p.inCluster(ctx, task.AlertPods, task.StepResult{})
}

func checkRepeatLimit(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.CheckRepeatLimit, task.StepResult{})
}

func letJobsFinish(ctx workflow.Context, p *procedure) error {
	return p.inCluster(ctx, task.AwaitPods, task.StepResult{})
}

func drain(ctx workflow.Context, p *procedure) error {
	return p.inCluster(ctx, task.DrainNode, task.StepResult{})
}

// saveEvidence asks the agent a few times only, so that a silent one does not keep a hook from running.
func saveEvidence(ctx workflow.Context, p *procedure) error {
	maxTries, pickUp := 3, commandPickUp
	if p.now.Step.Purpose == task.ToDiagnose { // at the quarantine, where nothing is about to be destroyed
		maxTries, pickUp = 1, 20*time.Second
	}
	var result task.StepResult
	p.evidenceTries++
	if !p.now.Step.AgentDown && p.evidenceTries <= maxTries {
		options := p.onHost(pickUp, 5*time.Minute, attempts(maxTries))
		options.ScheduleToCloseTimeout = options.ScheduleToStartTimeout + options.StartToCloseTimeout
		evidence, err := runActivity(ctx, p, task.CollectEvidence, p.target, options)
		if err != nil {
			return err
		}
		result.Evidence = &evidence
	}
	p.evidenceTries = 0
	return p.inCluster(ctx, task.SaveEvidence, result)
}

func startAttempt(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.StartAttempt, task.StepResult{})
}

// runRung restarts, reinstalls, rolls back, resets a GPU, reboots, cycles the power, calls a hook or asks for a
// replacement. It may be taken any number of times: whoever carries an attempt out does so once for each id.
func runRung(ctx workflow.Context, p *procedure) error {
	if p.now.Step.InCluster {
		return p.inCluster(ctx, task.RunInCluster, task.StepResult{})
	}
	attempt := *p.now.Step.Attempt
	attempt.Target = p.target
	result, err := runActivity(ctx, p, task.RunOnHost, attempt, p.onHost(commandPickUp, attempt.Timeout+lockWait, once))
	if err != nil {
		return err
	}
	return p.record(ctx, task.RecordResult, task.StepResult{RunResult: &result})
}
