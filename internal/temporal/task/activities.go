package task

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/gpuward/gpuward/workflows/contract"
)

// Activity is an activity's name. Its type lets the compiler check the workflow's call against the function.
type Activity[In, Out any] string

// Registry is a worker.
type Registry interface {
	RegisterActivityWithOptions(fn any, options activity.RegisterOptions)
}

// Register adds the activity's function to a worker.
func (a Activity[In, Out]) Register(registry Registry, fn func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: string(a)})
}

// StepActivity takes one step in the cluster, if the node still needs it, and says what the node needs then.
type StepActivity = Activity[StepResult, Assessment]

// Local activities. Each brings the node's holds up to date, and changes the Node in one patch.
const (
	// Assess changes nothing else.
	Assess Activity[Target, Assessment] = "Assess"
	// ApplyCommand applies a person's clear, approve, pause or resume. It and SubmitRequest keep the names of protocol 0:
	// a run calls them without a look first, so a worker of either release may have.
	ApplyCommand Activity[OperatorCommand, Assessment] = "Obey"
	// SubmitRequest adds the request of a workflow that was started by hand to the record, unless it is there.
	SubmitRequest Activity[ManualRequest, Assessment] = "File"

	RecordRegistration StepActivity = "RecordRegistration"
	// MarkVerified lifts the gate if the reading finds the node fit.
	MarkVerified StepActivity = "MarkVerified"
	// PlanAttempt drops the faults that the reading shows cured, and picks a rung for the rest.
	PlanAttempt      StepActivity = "PlanAttempt"
	CheckRepeatLimit StepActivity = "CheckRepeatLimit"
	// StartAttempt makes the attempt count. It comes before anything is done to the host.
	StartAttempt StepActivity = "StartAttempt"
	RecordResult StepActivity = "RecordResult"
	// JudgeAttempt releases the node if the reading shows it cured, and otherwise picks the next rung.
	JudgeAttempt   StepActivity = "JudgeAttempt"
	ReleaseHolds   StepActivity = "ReleaseHolds"
	PlanTest       StepActivity = "PlanTest"
	EndMaintenance StepActivity = "EndMaintenance"
	Unmanage       StepActivity = "Unmanage"
	// BeginWork withdraws the work instead if its rollout has stopped.
	BeginWork StepActivity = "BeginWork"

	TearDown Activity[Teardown, TeardownResult] = "TearDown"
)

// Transitions are the local activities that need nothing but the record and the host's answer.
func Transitions() []StepActivity {
	return []StepActivity{
		RecordRegistration, MarkVerified, PlanAttempt, RecordResult, JudgeAttempt, ReleaseHolds, PlanTest, EndMaintenance, Unmanage,
	}
}

// Activities on the workflows' own queue that may take long. They heartbeat.
const (
	AlertPods    StepActivity = "AlertPods"
	AwaitPods    StepActivity = "AwaitPods"
	DrainNode    StepActivity = "DrainNode"
	SaveEvidence StepActivity = "SaveEvidence"
	RunInCluster StepActivity = "RunInCluster"
	CreateTest   StepActivity = "CreateTest"
	ConcludeTest StepActivity = "ConcludeTest"

	MintToken Activity[MintTokenInput, MintTokenResult] = "MintToken"
	// AdvanceRollout gives nodes their work, and returns when there is news.
	AdvanceRollout Activity[RolloutStep, RolloutProgress] = "AdvanceRollout"
	// AdvanceIsolation tests pairs, and returns when a round has ended.
	AdvanceIsolation Activity[IsolationStep, contract.IsolationStatus] = "AdvanceIsolation"
	// AdvanceBurnIn returns once no idle node of the pool is due.
	AdvanceBurnIn Activity[contract.PoolInput, contract.BurnInOutcome] = "AdvanceBurnIn"
)

// Activities on a host's queue. Each heartbeats at least every HostHeartbeat/3.
const (
	// InspectHost publishes the NodeHealth before it returns, so that the NodeHealth is never older than the Reading.
	InspectHost Activity[Inspection, Reading] = "InspectHost"
	RunOnHost   Activity[HostRun, RunResult]  = "RunOnHost"
	// CollectEvidence changes nothing on the host, and answers even if a GPU is lost or NVML hangs.
	CollectEvidence   Activity[Target, Evidence]                 = "CollectEvidence"
	PrepareEnrollment Activity[EnrollmentQuery, EnrollmentState] = "PrepareEnrollment"
	// EnrollHost runs the installer. Whatever that says, only PrepareEnrollment tells whether the host is enrolled.
	EnrollHost Activity[HostEnrollment, RunResult] = "EnrollHost"
)

// The activities that a run of protocol 0 calls in place of several of those above.
const (
	LegacyCommit      StepActivity = "Commit"
	LegacyCountRepair StepActivity = "CountRepair"
	LegacyManageTest  StepActivity = "ManageTrial"
)
