// Package record defines the JSON on a Node that holds all that must outlive a workflow.
package record

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Record is a node's durable state.
type Record struct {
	Version int `json:"version"`
	// UID is the Node's. A record that was copied onto another Node object counts for nothing.
	UID  string `json:"uid"`
	Pool string `json:"pool"`

	// VerifiedBoot changes only in the write that ends a verification, so a reboot stays pending until then.
	VerifiedBoot string `json:"verifiedBoot,omitempty"`
	// Adopted is set if the node was taken in without a verification. What it had logged before then counts for nothing.
	Adopted  time.Time `json:"adopted,omitzero"`
	OldLines *OldLines `json:"oldLines,omitempty"`
	// NeverReady marks a node that was adopted before it was Ready, and so has no readiness to lose yet.
	NeverReady bool           `json:"dormant,omitempty"`
	Inventory  []v1alpha1.GPU `json:"inventory,omitempty"`
	// InventoryInDoubt is true while the inventory is that of an earlier Node, which may have been another machine.
	InventoryInDoubt bool `json:"inventoryInDoubt,omitempty"`
	// Driver is the driver's version at the last verification.
	Driver string `json:"driver,omitempty"`
	// LastGood is the service's version when it was last seen healthy.
	LastGood string `json:"lastGood,omitempty"`
	// LastGoodDriver is the driver with which it was.
	LastGoodDriver string `json:"lastGoodDriver,omitempty"`
	// BadVersions are the latest updates that did not help.
	BadVersions []string `json:"badVersions,omitempty"`
	// Token is the id of the enrollment token that was handed out and may be unused. It is no secret.
	Token string `json:"token,omitempty"`
	// Upgrading is when the GPU Operator was first seen upgrading the driver.
	Upgrading time.Time `json:"upgrading,omitzero"`
	// UpgradeOverdue is true once that has passed its deadline.
	UpgradeOverdue bool `json:"upgradeOverdue,omitempty"`
	// DriverChanged is the last end of an upgrade, a repair or a maintenance that may have changed the driver.
	DriverChanged time.Time `json:"driverChanged,omitzero"`

	Holds      []Hold `json:"holds,omitempty"`
	Gate       Taint  `json:"gate,omitzero"`
	Quarantine Taint  `json:"quarantine,omitzero"`
	// OutOfService is true while the Node has that taint from gpuward, and PodsMarked while its pods may have marks to undo.
	OutOfService bool `json:"outOfService,omitempty"`
	PodsMarked   bool `json:"podsMarked,omitempty"`
	// ReplacementAsked is the ticket of the last attempt that has asked for the node's replacement.
	ReplacementAsked string `json:"replacementAsked,omitempty"`
	// Labels and Annotations are marks of others that gpuward has changed, with the values to restore.
	// An empty value means that the mark was absent.
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// ReadyLost has the latest losses of readiness, to tell flapping.
	ReadyLost []time.Time `json:"readyLost,omitempty"`
	// Paused is the pause that the history last told of.
	Paused string `json:"paused,omitempty"`
	// UnallocatableSince is since when fewer GPUs have been allocatable than are there.
	UnallocatableSince time.Time `json:"short,omitzero"`
	// RepeatCountResetAt is when a person last vouched for the node. Earlier repairs no longer count as repeats.
	RepeatCountResetAt time.Time `json:"forgiven,omitzero"`
	// Dismissed maps a hold's id to the finding that was cleared or cured, so that it is not raised again.
	Dismissed map[string]time.Time `json:"dismissed,omitempty"`
	// Conditions and Flaps go by the id of the hold that the fault raises.
	Conditions map[string]Sighting `json:"conditions,omitempty"`
	Flaps      map[string]Flap     `json:"flaps,omitempty"`
	// DRA tells the agent that the pool expects no allocatable resource.
	DRA bool `json:"dra,omitempty"`
	// Suppressed identifies the breaker's last reset while it holds back a finding that is dated ahead.
	Suppressed string `json:"suppressed,omitempty"`
	// Answered maps a certification hold's id to the failures that a pass or a clear has dealt with.
	Answered map[string]Answered `json:"answered,omitempty"`

	LastInspection Inspection `json:"look,omitzero"`
	Incident       *Incident  `json:"incident,omitempty"`
	Summary        *Summary   `json:"summary,omitempty"`
	LastWrite      Write      `json:"lastWrite,omitzero"`
	// TestRun is the test that gpuward is running on the node, or the last one with its verdict.
	TestRun   *TestRun   `json:"trial,omitempty"`
	Isolation *Isolation `json:"isolation,omitempty"`
	BurnIn    BurnIn     `json:"burnIn,omitzero"`
	// LastPassed is when the node last passed a test of gpuward's, and Scores are the numbers that the last such Job reported.
	LastPassed time.Time          `json:"lastPassed,omitzero"`
	Scores     map[string]float64 `json:"scores,omitempty"`
	// ScoredBy stands for the Job and the driver behind the Scores, which say nothing about those of another.
	ScoredBy string `json:"scoredBy,omitempty"`
	Slow     *Slow  `json:"slow,omitempty"`
	// Troubles are the latest, to tell a lemon.
	Troubles []Trouble `json:"troubles,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// Work is the latest planned work, and PastWork that of earlier rollouts.
	Work     *Work  `json:"work,omitempty"`
	PastWork []Work `json:"pastWork,omitempty"`
	Turn     Turn   `json:"turn,omitzero"`
	// AppliedCommands are the latest commands that were applied.
	AppliedCommands []AppliedCommand `json:"obeyed,omitempty"`
	History         []Entry          `json:"history,omitempty"`
}

// Write is an edit by one of the node's workflows. It tells the watcher that this run need not be woken for it.
type Write struct {
	At time.Time `json:"at"`
	// Workflow is the run's type.
	Workflow string `json:"workflow"`
	// Knows is the part of the resulting fingerprint that concerns the run.
	Knows string `json:"knows"`
}

// Taint is the taint that stands for a group of holds.
type Taint struct {
	Key string `json:"key"`
	// Ours is false if the node came with the taint.
	Ours bool `json:"ours,omitempty"`
}

// Inspection is the last inspection, if it left something open.
type Inspection struct {
	At time.Time `json:"at"`
	// Inputs is a digest of the facts then. Another inspection is due when they change.
	Inputs string `json:"seen"`
	Tries  int    `json:"tries"`
}

// Request is a workflow that was started by hand, and waits for its outcome.
type Request struct {
	Caller
	Procedure string    `json:"procedure"`
	At        time.Time `json:"at"`
	// Rung is the one that a Repair asks for, By who does, and Attempt the one that has used it.
	Rung    string `json:"rung,omitempty"`
	By      string `json:"by,omitempty"`
	Attempt string `json:"attempt,omitempty"`
	// Work is the id of a Maintenance's.
	Work string `json:"work,omitempty"`
	// Unchecked is true while a Repair request still needs its look at the host.
	Unchecked bool `json:"unchecked,omitempty"`
	// Untested is true if a Certification request has found nothing to run.
	Untested   bool              `json:"untested,omitempty"`
	Outcome    *contract.Outcome `json:"outcome,omitempty"`
	AnsweredAt time.Time         `json:"answeredAt,omitzero"`
}

// AppliedCommand is a command that was applied, with its answer.
type AppliedCommand struct {
	ID     string `json:"id"`
	Answer string `json:"answer"`
}

// Caller identifies a workflow run.
type Caller struct {
	Workflow string `json:"workflow"`
	Run      string `json:"run"`
}

// Entry is one line of a node's history. Each also becomes an Event.
type Entry struct {
	At      time.Time `json:"at"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	By      string    `json:"by,omitempty"`
	Warning bool      `json:"warning,omitempty"`
}

// Hold returns the hold with this id, or nil.
func (r *Record) Hold(id string) *Hold {
	if i := slices.IndexFunc(r.Holds, func(h Hold) bool { return h.ID == id }); i >= 0 {
		return &r.Holds[i]
	}
	return nil
}

// Knows reports whether this is the boot that has been verified last, or is being verified.
func (r *Record) Knows(boot string) bool {
	if gate := r.Hold(string(Unverified)); gate != nil {
		return gate.Boot == boot
	}
	return r.VerifiedBoot == boot
}

// HoldsOf returns copies of the holds of one kind.
func (r *Record) HoldsOf(kind Kind) []Hold {
	return slices.DeleteFunc(slices.Clone(r.Holds), func(h Hold) bool { return h.Kind != kind })
}

// Put adds a hold, or replaces the one with its id.
func (r *Record) Put(h Hold) {
	h.Message = text.Line(h.Message, MaxMessage)
	if old := r.Hold(h.ID); old != nil {
		*old = h
		return
	}
	r.Holds = append(r.Holds, h)
}

// Drop removes the hold with this id.
func (r *Record) Drop(id string) {
	r.Holds = slices.DeleteFunc(r.Holds, func(h Hold) bool { return h.ID == id })
}

// Gated reports whether a hold calls for the unverified taint.
func (r *Record) Gated() bool {
	return slices.ContainsFunc(r.Holds, func(h Hold) bool { return h.Gate })
}

// Quarantined reports whether a hold calls for the quarantined taint.
func (r *Record) Quarantined() bool {
	return slices.ContainsFunc(r.Holds, func(h Hold) bool { return !h.Gate })
}

// HoldIDs lists the ids of the holds.
func (r *Record) HoldIDs() []string {
	var ids []string
	for _, h := range r.Holds {
		ids = append(ids, h.ID)
	}
	return ids
}
