package record

import (
	"strconv"
	"time"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Kind says what raised a hold, and so what can remove it.
type Kind string

// The kinds of hold. Where a node can have only one of a kind, the kind is also its id.
const (
	// Unverified goes when this boot has been verified.
	Unverified Kind = contract.HoldUnverified
	// NotReady goes when the node is Ready again.
	NotReady Kind = "not-ready"
	// AwaitingTest goes when the pool's proof passes.
	AwaitingTest Kind = "unproven"
	// Fault goes when an inspection finds it cured.
	Fault Kind = "fault"
	// Certification has the id <variant>/<reason>, and goes with a later pass.
	Certification Kind = "certification"
	// UnexplainedTaint stands for a quarantine taint that nothing explains. Only a person removes it.
	UnexplainedTaint Kind = "found-tainted"
	// Flapping goes when a node whose fault kept coming back has been quiet for long enough.
	Flapping Kind = "flapping"
	// RepairRunning keeps a cleared node out until the command that runs on it has ended.
	RepairRunning Kind = "repair-running"
)

// Hold is one reason for which a node is out of service.
type Hold struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Gate picks the unverified taint rather than the quarantined one.
	Gate    bool      `json:"gate,omitempty"`
	Since   time.Time `json:"since"`
	Message string    `json:"message,omitempty"`

	// Of an Unverified hold.
	Procedure string    `json:"procedure,omitempty"`
	Boot      string    `json:"boot,omitempty"`
	NotBefore time.Time `json:"notBefore,omitzero"`
	// AdmittedAt is when a verification that had to wait first got its turn.
	AdmittedAt time.Time `json:"turn,omitzero"`
	Inspected  bool      `json:"inspected,omitempty"`
	// Registered is true once the host is known to have its auth token.
	Registered bool `json:"registered,omitempty"`
	// Problem is why the last try to register came to nothing.
	Problem string `json:"problem,omitempty"`

	// Of a Fault. Boot is the one in which it was found.
	Remedy
	// GPUs is how many the node had when a GPU's fault was found, the lost ones included.
	GPUs int `json:"gpus,omitempty"`
	// Logged is true for a fault that shows in no state, and so ends only by repair or by a person.
	// Attempt is the GPU reset that started after it, and Repaired says that this succeeded.
	Logged   bool      `json:"logged,omitempty"`
	Attempt  string    `json:"attempt,omitempty"`
	Repaired bool      `json:"repaired,omitempty"`
	Code     string    `json:"code,omitempty"`
	Device   string    `json:"device,omitempty"`
	Finding  time.Time `json:"finding,omitzero"`
	// AwaitsCondition is true while a Node that was registered again lacks the condition, which then proves no cure.
	AwaitsCondition bool `json:"awaitsCondition,omitempty"`
	// Renewed is when the hold last got new evidence.
	Renewed time.Time `json:"renewed,omitzero"`
	// Marked and Evicted say what has been done to the pods that an urgent fault affects.
	Marked  bool `json:"marked,omitempty"`
	Evicted bool `json:"evicted,omitempty"`
	// Saved is true once the fault's evidence has been saved.
	Saved bool `json:"saved,omitempty"`

	// Of a Certification hold. Sources are oldest first.
	Variant string   `json:"variant,omitempty"`
	Sources []Source `json:"sources,omitempty"`

	// Noticed is true for a Maintenance hold that only a cloud's notice calls for.
	Noticed bool `json:"noticed,omitempty"`

	// Of a Flapping hold.
	QuietSince time.Time `json:"quietSince,omitzero"`

	// Of an AwaitingTest hold.
	Runs   int  `json:"runs,omitempty"`
	Failed bool `json:"failed,omitempty"`
}

// Remedy is a fault's verdict.
type Remedy struct {
	Symptom v1alpha1.Symptom `json:"symptom,omitempty"`
	// MinAction is the gentlest repair that can help. It is empty for a finding that calls for none.
	MinAction v1alpha1.Action `json:"first,omitempty"`
	// Urgent marks the pods that use GPUs at once, and WaitForJobs lets them finish.
	Urgent      bool `json:"urgent,omitempty"`
	WaitForJobs bool `json:"patient,omitempty"`
	// BypassesBreaker evidence quarantines even while the breaker is open.
	BypassesBreaker bool `json:"hard,omitempty"`
	// FollowsService is true for a fault that waits for the repair of a dead service, which may be its cause.
	FollowsService bool `json:"followsService,omitempty"`
	// Blameless is true where an application has caused the fault, or many nodes share it, so that it counts against nothing.
	Blameless bool `json:"blameless,omitempty"`
}

// Stamp changes when the hold gets new evidence, so that a clear drops only what its sender could see.
func (h Hold) Stamp() string {
	parts := []string{h.ID, h.Boot, stamp(h.Since), stamp(h.Finding)}
	if len(h.Sources) > 0 {
		newest := h.Sources[len(h.Sources)-1]
		parts = append(parts, newest.UID, newest.Digest, stamp(newest.At))
	}
	return text.Digest(parts...)
}

// NewerThan reports whether the hold was raised, or got new evidence, after a time.
func (h Hold) NewerThan(at time.Time) bool {
	return h.Since.After(at) || h.Renewed.After(at)
}

func stamp(t time.Time) string { return strconv.FormatInt(t.UnixMicro(), 36) }

// Source is the Certification behind a hold.
type Source struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Own marks a run that gpuward made. Its verdict outlives the object.
	Own bool `json:"own,omitempty"`
	Result
}

// Result identifies one failure of one Certification.
type Result struct {
	UID string `json:"uid"`
	// At is the completion time, or the start while Open.
	At time.Time `json:"at"`
	// Open is true while other categories of the run go on.
	Open bool `json:"open,omitempty"`
	// Digest is of the failure's message. It tells the same failure across a completion or a reopening.
	Digest string `json:"digest"`
}

// Answered is a bounded set of failures that raise their hold no more.
type Answered struct {
	// Before covers every failure that ended earlier.
	Before  time.Time `json:"before,omitzero"`
	Results []Result  `json:"results,omitempty"`
}
