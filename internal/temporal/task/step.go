package task

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Verb is what a workflow does in a step.
type Verb string

// The verbs. Histories store their values.
const (
	// Done means that the node needs no workflow.
	Done Verb = "done"
	// Wait lasts until a recheck, or until the step's Until.
	Wait Verb = "wait"
	// DoUnmanage removes gpuward's marks from a node that it no longer looks after.
	DoUnmanage Verb = "let-go"
	// DoEndMaintenance exchanges the maintenance hold for an enrollment.
	DoEndMaintenance Verb = "end-maintenance"
	// DoBeginWork holds a node whose turn for planned work has come.
	DoBeginWork Verb = "begin-work"

	// DoRegister enrolls the host with the registry.
	DoRegister Verb = "register"
	// DoInspect asks the agent for a reading, and judges by it.
	DoInspect Verb = "inspect"
	// DoJudge does without a reading, since there is no agent or the node is down.
	DoJudge Verb = "judge"

	// DoWarnPods marks or evicts the pods that an urgent fault affects.
	DoWarnPods Verb = "alert"
	// DoCheckRepeatLimit stops the attempt if the GPUs have needed the same too often.
	DoCheckRepeatLimit Verb = "recall"
	// DoAwaitJobs waits for the pods that may finish.
	DoAwaitJobs Verb = "await-jobs"
	// DoDrain empties the node.
	DoDrain Verb = "drain"
	// DoSaveEvidence saves what the attempt would destroy.
	DoSaveEvidence Verb = "preserve"
	// DoStartAttempt stores that the attempt counts from now on.
	DoStartAttempt Verb = "start"
	// DoRunRung carries the started attempt out, or finds out how it ended.
	DoRunRung Verb = "run"

	// DoReleaseHolds drops the certification holds that nothing supports any more.
	DoReleaseHolds Verb = "release"
	// DoPlanTest stores the name of a test before the test is made.
	DoPlanTest Verb = "plan-trial"
	// DoCreateTest makes that test.
	DoCreateTest Verb = "create-trial"
	// DoConcludeTest copies its verdict into the record.
	DoConcludeTest Verb = "conclude-trial"
)

// Purpose is the question that an inspection answers.
type Purpose string

// The purposes of an inspection.
const (
	ToVerifyBoot   Purpose = "verify-boot"
	ToDiagnose     Purpose = "diagnose"
	ToJudgeAttempt Purpose = "judge-attempt"
)

// Awaited is what a node waits for. The commands print these values and runs can be filtered by them, so they are fixed.
type Awaited string

// What only a person can end.
const (
	Approval       Awaited = "approval"
	NodeResume     Awaited = "node-resume"
	PoolResume     Awaited = "pool-resume"
	FleetResume    Awaited = "fleet-resume"
	BreakerReset   Awaited = "breaker-reset"
	MaintenanceEnd Awaited = "maintenance-end"
	// Person is for trouble that no one command ends.
	Person Awaited = "person"
)

// What ends by itself.
const (
	// Backoff is a pause before an attempt, a drain or a test.
	Backoff Awaited = "backoff"
	// NextCheck is the time before an inspection or a registration is repeated. A change on the node ends it early.
	NextCheck     Awaited = "next-check"
	Window        Awaited = "window"
	Jobs          Awaited = "jobs"
	BudgetSlot    Awaited = "budget-slot"
	NodeReady     Awaited = "node-ready"
	DriverUpgrade Awaited = "driver-upgrade"
	// Network is the return of ports that many nodes have lost together.
	Network Awaited = "network"
	// Notice is the end of a cloud's maintenance.
	Notice Awaited = "notice"
	// Quiet is the time that a node whose fault kept coming back must go without one.
	Quiet        Awaited = "quiet"
	NodeDeletion Awaited = "node-deletion"
	// TestVerdict is that of gpuward's own test, and Certification that of anybody's.
	TestVerdict   Awaited = "test"
	Certification Awaited = "certification"
)

// NeedsPerson reports whether only a person can end the wait.
func (a Awaited) NeedsPerson() bool {
	return slices.Contains([]Awaited{Approval, NodeResume, PoolResume, FleetResume, BreakerReset, MaintenanceEnd, Person}, a)
}

// Step is what a node needs next.
type Step struct {
	// Procedure is the workflow type that takes the step. It is empty for the Node workflow itself.
	Procedure string `json:"procedure,omitempty"`
	Do        Verb   `json:"do"`
	// Purpose is set for DoInspect and DoJudge, and WaitingFor for Wait and DoAwaitJobs.
	Purpose    Purpose `json:"purpose,omitempty"`
	WaitingFor Awaited `json:"waitingFor,omitempty"`
	// Key identifies the step. Its result is applied only while the node still needs the same one.
	Key   string         `json:"key,omitempty"`
	Phase v1alpha1.Phase `json:"phase,omitempty"`
	// Doing says, for a person, what the step does or waits for.
	Doing string `json:"doing,omitempty"`
	// Until is when the passing of time alone may change the step.
	Until time.Time `json:"until,omitzero"`
	// Final is true if nothing more is expected without a person or outside evidence.
	Final bool `json:"final,omitempty"`
	// Agent is true if the agent should be polling.
	Agent bool `json:"agent,omitempty"`

	Inspection *Inspection `json:"inspection,omitempty"`
	// Attempt is set for DoRunRung. InCluster says that the controller carries it out.
	Attempt   *HostRun `json:"attempt,omitempty"`
	InCluster bool     `json:"inCluster,omitempty"`
	// AgentDown is set for DoSaveEvidence if there is no use in asking the agent.
	AgentDown bool `json:"agentDown,omitempty"`
	// Token is set for DoRegister: the id of a token that may be unused.
	Token string `json:"token,omitempty"`
}

// StartsService reports whether the step's inspection lets the agent start the service.
func (s Step) StartsService() bool { return s.Inspection != nil && s.Inspection.Start }
