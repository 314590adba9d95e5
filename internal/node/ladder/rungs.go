package ladder

import (
	"slices"

	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Human is above every rung: a need that starts there gets no repair.
const Human v1alpha1.Action = "human"

// Executor is what carries an attempt out.
type Executor string

// The executors. The controller has a function for each but the agent, in activities/cluster.
const (
	// Agent runs a command from its own configuration.
	Agent Executor = ""
	// PodReplacer has a DaemonSet replace one of the GPU stack's pods.
	PodReplacer Executor = "pod-replacer"
	// HookCaller calls the rung's URL, or runs its Job.
	HookCaller Executor = "hook-caller"
	// PowerCycler goes through the host's BMC, or has Metal3 do so.
	PowerCycler Executor = "power-cycler"
	// Replacer asks the node's owner for another.
	Replacer Executor = "replacer"
)

// Traits are all that the planner and the agent know of an action.
type Traits struct {
	Action   v1alpha1.Action
	Executor Executor
	// ReplacesPod, if set, is the pod that the action replaces in place of a command, where pods run the service.
	ReplacesPod stack.Role
	// Severe actions destroy a fault's traces and every job. By default they need approval and a drain, and the
	// evidence is always saved first.
	Severe bool
	// Gentle actions take no slot of the budget unless they drain.
	Gentle bool
	// Installs is true for an action on the service's package or the driver, which cannot cure the device plugin.
	Installs bool
	// ResetsGPUs is true for an action that needs every handle on the GPUs closed, and starts them afresh.
	ResetsGPUs bool
	// TakesNodeDown is true if the effect comes after the command has returned.
	TakesNodeDown bool
	// EndsBoot is true if only a new boot ID proves the action, whose command may be killed by it.
	EndsBoot bool
	// WorksWhileDown is true for an action that needs neither the kubelet nor the agent.
	WorksWhileDown bool
	// RemovesNode is true for an action that has succeeded when the Node goes.
	RemovesNode bool
}

// rungs is ordered from the gentlest. CONTRIBUTING.md says what else a new one needs.
var rungs = []Traits{
	{Action: v1alpha1.ActionRestart, ReplacesPod: stack.DevicePlugin, Gentle: true},
	{Action: v1alpha1.ActionReinstall, ReplacesPod: stack.Driver, Installs: true},
	{Action: v1alpha1.ActionRollback, ReplacesPod: stack.Driver, Installs: true},
	{Action: v1alpha1.ActionResetGPU, Severe: true, ResetsGPUs: true},
	{Action: v1alpha1.ActionReboot, Severe: true, TakesNodeDown: true, EndsBoot: true},
	{Action: v1alpha1.ActionPowerCycle, Executor: PowerCycler, Severe: true, TakesNodeDown: true, EndsBoot: true, WorksWhileDown: true},
	{Action: v1alpha1.ActionHook, Executor: HookCaller, Severe: true, TakesNodeDown: true, WorksWhileDown: true},
	{Action: v1alpha1.ActionReplace, Executor: Replacer, Severe: true, TakesNodeDown: true, WorksWhileDown: true, RemovesNode: true},
}

// Severity is higher for a harsher action, and -1 for one that is no rung, such as an update.
func Severity(action v1alpha1.Action) int {
	if action == Human {
		return len(rungs)
	}
	return slices.IndexFunc(rungs, func(t Traits) bool { return t.Action == action })
}

// TraitsOf returns no trait for an action that is no rung.
func TraitsOf(action v1alpha1.Action) Traits {
	if i := Severity(action); i >= 0 && i < len(rungs) {
		return rungs[i]
	}
	return Traits{Action: action}
}

// Actions lists all that can be attempted.
func Actions() []v1alpha1.Action {
	var actions []v1alpha1.Action
	for _, rung := range rungs {
		actions = append(actions, rung.Action)
	}
	return append(actions, v1alpha1.ActionUpdate)
}

// ClusterExecutor is the executor of an attempt that the controller carries out.
func (t Traits) ClusterExecutor() Executor {
	if t.Executor == Agent {
		return PodReplacer
	}
	return t.Executor
}
