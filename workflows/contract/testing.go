package contract

// Workflow types that test many nodes. The controller starts both.
const (
	// WorkflowIsolation finds the nodes that are to blame for a failed multi-node Certification. It takes an Isolation,
	// has the id of that, and returns an IsolationStatus, which is also its answer to QueryStatus.
	WorkflowIsolation = "Isolation"
	// WorkflowBurnIn tests a pool's idle nodes that are due. It takes a PoolInput, and returns a BurnInOutcome.
	WorkflowBurnIn = "BurnIn"
)

// BurnInID is the id of a pool's Schedule, and the start of the ids of its runs.
func BurnInID(pool string) string { return "burn-in/" + pool }

// BurnInOutcome counts the nodes on which a run has begun a test.
type BurnInOutcome struct {
	Pool   string `json:"pool"`
	Tested int    `json:"tested"`
}

// Isolation names one variant of a failed Certification.
type Isolation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Variant   string `json:"variant"`
}

// ID is the workflow's.
func (i Isolation) ID() string { return withPrefix("isolation/", i.Namespace+"/"+i.Name+"/"+i.Variant) }

// IsolationStatus is where an isolation stands.
type IsolationStatus struct {
	Round int `json:"round"`
	Tests int `json:"tests"`
	// Blamed have each failed with two nodes that passed.
	Blamed []string `json:"blamed,omitempty"`
	// Message is what it waits for, or what it has found.
	Message string `json:"message,omitempty"`
	Done    bool   `json:"done"`
}
