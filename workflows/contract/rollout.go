package contract

// WorkflowRollout does planned work on many nodes. Its id is a RolloutID. It takes a Rollout, and returns a
// RolloutStatus, which is also its answer to QueryStatus.
const WorkflowRollout = "Rollout"

// Messages to a Rollout, beside Pause and Resume. All four are signals and updates, with an optional Command.
const (
	Abort = "abort"
	Undo  = "undo"
)

// RolloutID is the id of the rollout with this name.
func RolloutID(name string) string { return "rollout/" + name }

// Expect has the versions that a node must have after planned work. Each matches itself, and a longer version that goes
// on with anything but a digit: 6.8.1 matches 6.8.1-45-generic.
type Expect struct {
	Driver  string `json:"driver,omitempty"`
	Kernel  string `json:"kernel,omitempty"`
	VBIOS   string `json:"vbios,omitempty"`
	Service string `json:"service,omitempty"`
}

// Rollout starts one. Only Selector and Action are required.
type Rollout struct {
	// Selector is a label selector, as kubectl takes it.
	Selector string `json:"selector"`
	Action   string `json:"action"`
	// GroupBy is a label. Nodes with the same value go together.
	GroupBy string `json:"groupBy,omitempty"`
	// Canary is how many nodes go first, rounded up to whole groups. The default is 1.
	Canary *int `json:"canary,omitempty"`
	// Soak is how long the canaries must serve, such as 1h.
	Soak string `json:"soak,omitempty"`
	// MaxFailures is how many nodes may fail without a pause.
	MaxFailures int    `json:"maxFailures,omitempty"`
	Expect      Expect `json:"expect,omitzero"`
	By          string `json:"by,omitempty"`
	Reason      string `json:"reason,omitempty"`
}

// RolloutState says in one word where a rollout stands.
type RolloutState string

// The states of a rollout. It ends in one of the last three.
const (
	RolloutRunning RolloutState = "Running"
	RolloutPaused  RolloutState = "Paused"
	RolloutUndoing RolloutState = "Undoing"
	RolloutDone    RolloutState = "Done"
	RolloutUndone  RolloutState = "Undone"
	RolloutAborted RolloutState = "Aborted"
)

// RolloutStatus is where a rollout stands.
type RolloutStatus struct {
	Name  string       `json:"name"`
	State RolloutState `json:"state"`
	// Doing is the present stage, or why the rollout is paused.
	Doing string `json:"doing,omitempty"`
	RolloutCounts
	// TimeLeft is an estimate, such as 1h20m0s. It is empty until a node has been done.
	TimeLeft string `json:"timeLeft,omitempty"`
	// Failures tells of the first 10 nodes that have failed, and LeftOutNodes names the first 10 that are left out.
	Failures     []string `json:"failures,omitempty"`
	LeftOutNodes []string `json:"leftOutNodes,omitempty"`
	Input        Rollout  `json:"input"`
	// Messages are the answers to the latest commands, oldest first.
	Messages []string `json:"messages,omitempty"`
}

// RolloutCounts divides a rollout's nodes. In an undo, they are those that it had changed.
type RolloutCounts struct {
	Total int `json:"total"`
	Done  int `json:"done"`
	// Skipped had the expected versions already.
	Skipped int `json:"skipped"`
	Failed  int `json:"failed"`
	Working int `json:"working"`
	// Waiting have yet to have their turn.
	Waiting int `json:"waiting"`
	// LeftOut are out of service, cordoned or paused. They are taken if they return in time.
	LeftOut int `json:"leftOut"`
}
