package record

import (
	"cmp"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Incident is one outage, with what has been tried. It stays after its end, so that a relapse can continue it.
type Incident struct {
	ID     string    `json:"id"`
	Opened time.Time `json:"opened"`
	Closed time.Time `json:"closed,omitzero"`
	// Progress is the time of the last step. Deadlines count from it.
	Progress time.Time `json:"progress"`
	// Evidence sums up the faults' states when they last changed.
	Evidence string `json:"evidence,omitempty"`
	// Devices are what its holds were about: a GPU's address, a variant, or else the hold's id. An empty one is any GPU.
	Devices []string `json:"devices,omitempty"`
	// Symptoms are those of its faults and failed certifications.
	Symptoms []v1alpha1.Symptom `json:"symptoms,omitempty"`

	// Spent counts the started attempts of each rung in this round.
	Spent map[v1alpha1.Action]int `json:"spent,omitempty"`
	// Exhausted are the rungs that are over whatever their count: one that the host cannot do, a reboot that never came back.
	Exhausted []v1alpha1.Action `json:"exhausted,omitempty"`
	// Update is the version that this round has installed, and Before the one that it replaced.
	Update string `json:"update,omitempty"`
	Before string `json:"before,omitempty"`
	// Repeated, if set, says which repair the node has needed too often.
	Repeated string `json:"repeated,omitempty"`
	// Serial numbers the attempts and never goes back, so no id is used twice.
	Serial int `json:"serial,omitempty"`
	// Attempt is the latest one.
	Attempt *Attempt `json:"attempt,omitempty"`

	// Repaired is true when an attempt has been judged since the last failed rerun.
	Repaired bool `json:"repaired,omitempty"`
	// Reruns counts the reruns of each variant.
	Reruns map[string]int `json:"reruns,omitempty"`
	// RerunAsked is true while a person's request for a rerun stands.
	RerunAsked bool `json:"rerunAsked,omitempty"`
}

// State is how far an attempt or a test has come.
type State string

// The states of an attempt or a test. Only a started one counts.
const (
	Intended State = "intended"
	Started  State = "started"
	Judged   State = "judged"
)

// Attempt is one use of one rung.
type Attempt struct {
	ID     string          `json:"id"`
	Action v1alpha1.Action `json:"action"`
	// Name is the rung's, if it has one.
	Name    string `json:"name,omitempty"`
	State   State  `json:"state"`
	Boot    string `json:"boot"`
	Version string `json:"version,omitempty"`
	// Planned is true for an action of the record's Work.
	Planned bool `json:"planned,omitempty"`
	// CountsAs is the name under which the incident counts the attempt, where that is not its action.
	CountsAs v1alpha1.Action `json:"countsAs,omitempty"`
	// Hook is a digest of the hook, the power cycle or the replacement that the attempt is for, and so of what an approval covers.
	Hook string `json:"hook,omitempty"`

	NotBefore time.Time `json:"notBefore,omitzero"`
	// NeedsApproval is true while the attempt waits for one.
	NeedsApproval bool   `json:"needsApproval,omitempty"`
	Approved      bool   `json:"approved,omitempty"`
	ApprovedBy    string `json:"approvedBy,omitempty"`
	// RepeatsChecked is true once the GPUs' histories have been read, and EvidenceSaved once the evidence is saved.
	RepeatsChecked bool `json:"recalled,omitempty"`
	EvidenceSaved  bool `json:"preserved,omitempty"`
	// WillEvict has the first of the GPU pods that the node had when approval was asked for, and MoreToEvict counts the rest.
	WillEvict   []Victim `json:"willEvict,omitempty"`
	MoreToEvict int      `json:"moreToEvict,omitempty"`
	// JobsDone is true once the pods that may finish have done so.
	JobsDone bool `json:"jobsDone,omitempty"`
	// Ticket is the attempt's place in the queue for the budget, taken at Queued.
	Ticket string    `json:"ticket,omitempty"`
	Queued time.Time `json:"queued,omitzero"`
	// Draining is when the evictions began. Evicted and then Drained follow: between the two, a GPU
	// reset waits for the pods that hold the GPUs open.
	Draining time.Time `json:"draining,omitzero"`
	Evicted  bool      `json:"evicted,omitempty"`
	Drained  bool      `json:"drained,omitempty"`
	// Blocker names the pod that the attempt waits for. Blocked is true from a drain's timeout until the pods have gone.
	Blocker string `json:"blocker,omitempty"`
	Blocked bool   `json:"blocked,omitempty"`

	// Timeout, Deadline and Disruptive are set when the attempt starts.
	Timeout    time.Duration `json:"timeout,omitempty"`
	Deadline   time.Time     `json:"deadline,omitzero"`
	Disruptive bool          `json:"disruptive,omitempty"`
	// InCluster is true if the controller carries the attempt out, not the agent.
	InCluster bool `json:"inCluster,omitempty"`
	// Subject is stored just before the controller acts, so that a retry does not act twice: the
	// UID of the pod to replace, or the name of the hook's call or Job.
	Subject string `json:"subject,omitempty"`
	// SpareJobs has the agent refuse a command that would stop the jobs.
	SpareJobs bool  `json:"spareJobs,omitempty"`
	Power     Power `json:"power,omitzero"`
	// CommandEnded is true once the command has ended, and only the judgement is left.
	CommandEnded  bool `json:"ran,omitempty"`
	CommandFailed bool `json:"commandFailed,omitempty"`
	// AwaitsRerun is true for a repair of a failed certification, until a rerun has told whether it helped.
	AwaitsRerun bool `json:"awaitsRerun,omitempty"`
	// Blameless is true for a restart of the device plugin after an application's Xid.
	Blameless bool `json:"blameless,omitempty"`
	// Histories are the keys of the GPUs' histories that count the attempt.
	Histories []string `json:"histories,omitempty"`
}

// Victim is a GPU pod that a drain will evict.
type Victim struct {
	// Pod is namespace/name, and Owner is kind/name.
	Pod     string    `json:"pod"`
	Owner   string    `json:"owner,omitempty"`
	Created time.Time `json:"created"`
	// Nodes is how many the owner's pods run on.
	Nodes int `json:"nodes"`
}

// PowerStage is how far a power cycle has come. Each is stored before the BMC is told.
type PowerStage string

// The stages of a power cycle.
const (
	SwitchingOff PowerStage = "switching-off"
	SwitchedOff  PowerStage = "off"
	SwitchingOn  PowerStage = "switching-on"
)

// Power is the state of a power cycle.
type Power struct {
	Stage PowerStage `json:"stage"`
	// At is when the BMC was last told, or when the host was seen off. It is zero if the BMC has refused.
	At time.Time `json:"at,omitzero"`
	// OutOfService asks for that taint.
	OutOfService bool `json:"outOfService,omitempty"`
	// Problem is the BMC's last error.
	Problem string `json:"problem,omitempty"`
}

// OwesPower is true while the host may be off by this attempt's doing. Nothing but switching it on ends the attempt then.
func (a *Attempt) OwesPower() bool { return a.Power.Stage != "" && !a.CommandEnded }

// Rung names the attempt's for people.
func (a *Attempt) Rung() string {
	if a.Name == "" {
		return string(a.Action)
	}
	return string(a.Action) + " " + a.Name
}

// Counter is the attempt's key in the incident's Spent and Exhausted.
func (a *Attempt) Counter() v1alpha1.Action { return cmp.Or(a.CountsAs, a.Action) }

// TestRun is a test that gpuward runs on a node: a rerun of a failed variant, or the pool's proof.
type TestRun struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Job is false for an NVCRE Certification.
	Job bool `json:"job,omitempty"`
	// BurnIn is true if the test is the pool's burn-in.
	BurnIn bool `json:"burnIn,omitempty"`
	// Variant is the one being rerun. It is empty for a proof.
	Variant  string      `json:"variant,omitempty"`
	State    State       `json:"state"`
	Boot     string      `json:"boot"`
	Deadline time.Time   `json:"deadline"`
	Verdict  TestVerdict `json:"verdict,omitempty"`
	Message  string      `json:"message,omitempty"`
}

// TestVerdict is how a test ended.
type TestVerdict string

// The verdicts of a test.
const (
	Passed TestVerdict = "passed"
	Failed TestVerdict = "failed"
	// NoVerdict covers a node that was skipped, a set-up error, a deadline and a deleted test.
	NoVerdict TestVerdict = "none"
)

// OpenIncident returns the incident unless it has ended.
func (r *Record) OpenIncident() *Incident {
	if r.Incident == nil || !r.Incident.Closed.IsZero() {
		return nil
	}
	return r.Incident
}

// AttemptIn returns the latest attempt if it is in this state, else nil.
func (r *Record) AttemptIn(state State) *Attempt {
	if r.Incident == nil || r.Incident.Attempt == nil || r.Incident.Attempt.State != state {
		return nil
	}
	return r.Incident.Attempt
}

// OpenTest returns the test unless it has been judged.
func (r *Record) OpenTest() *TestRun {
	if r.TestRun == nil || r.TestRun.State == Judged {
		return nil
	}
	return r.TestRun
}

// Close ends the incident, and keeps what a relapse goes on from.
func (i *Incident) Close(now time.Time) {
	i.Closed = now
	i.Attempt = nil
	i.Repeated = ""
	i.Repaired, i.RerunAsked = false, false
}
