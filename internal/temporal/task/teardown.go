package task

// TeardownStep is one step of a pool's teardown. Each can be repeated.
type TeardownStep string

// The steps of a teardown.
const (
	StopWork         TeardownStep = "StopWork"
	DeleteTests      TeardownStep = "DeleteTests"
	UnmarkNodes      TeardownStep = "UnmarkNodes"
	WithdrawCapacity TeardownStep = "WithdrawCapacity"
	RemovePlugin     TeardownStep = "RemovePlugin"
	DropFinalizer    TeardownStep = "DropFinalizer"
)

// TeardownSteps returns them in order. Tests go before the taints, since they keep GPUs busy, and
// the devices before the plugin that serves them.
func TeardownSteps() []TeardownStep {
	return []TeardownStep{StopWork, DeleteTests, UnmarkNodes, WithdrawCapacity, RemovePlugin, DropFinalizer}
}

// Teardown names a step.
type Teardown struct {
	Pool string `json:"pool"`
	// UID keeps a run away from a later pool of the same name. It is empty until the run has seen one.
	UID  string       `json:"uid,omitempty"`
	Step TeardownStep `json:"step"`
}

// TeardownResult is the result of one pass.
type TeardownResult struct {
	UID  string `json:"uid,omitempty"`
	Gone bool   `json:"gone,omitempty"`
	// Waiting says why the step needs another pass.
	Waiting string `json:"waiting,omitempty"`
}
