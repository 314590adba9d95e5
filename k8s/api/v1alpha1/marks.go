package v1alpha1

// Marks on a Node.
const (
	// TaintUnverified is the default key of the gate.
	TaintUnverified = "gpuward.io/unverified"
	// TaintQuarantined is the default key of the taint for a fault or a failed certification.
	TaintQuarantined = "gpuward.io/quarantined"

	// LabelPhase carries the node's Phase. Only nodes of an enforcing pool have it.
	LabelPhase = "gpuward.io/phase"
	// LabelManaged set to "false" opts a node out.
	LabelManaged = "gpuward.io/managed"

	// AnnotationRecord is the JSON record of all that must outlive a workflow.
	AnnotationRecord = "gpuward.io/record"
	// AnnotationVerifiedBoot is the last boot ID that passed verification.
	AnnotationVerifiedBoot = "gpuward.io/verified-boot"
	// AnnotationAgentWanted is "true" while the node's agent should poll Temporal.
	AnnotationAgentWanted = "gpuward.io/agent-wanted"
	// AnnotationPaused pauses a node, or a pool, while it is present. Its value says who and why.
	AnnotationPaused = "gpuward.io/paused"
	// AnnotationReport is a person's report of a fault. Its value says what is wrong.
	AnnotationReport = "gpuward.io/report"

	// ConditionCertFailed is the Node condition that lists the certification holds.
	ConditionCertFailed = "NVCRECertFailed"
)

// Marks on the objects that gpuward creates for a node.
const (
	// LabelPool names the pool that made the object.
	LabelPool = "gpuward.io/pool"
	// LabelNode names the node, shortened to fit a label.
	LabelNode = "gpuward.io/node"
	// LabelKind tells apart the ConfigMaps with evidence, with a GPU's history and with what is remembered of machines.
	LabelKind = "gpuward.io/kind"
	// AnnotationNode names the node in full.
	AnnotationNode = "gpuward.io/node"
)

const (
	// AnnotationBreakerReset on a pool closes its breaker each time that its value changes.
	AnnotationBreakerReset = "gpuward.io/breaker-reset"
	// AnnotationGPUFault on a pod names the urgent fault of the node's GPUs.
	AnnotationGPUFault = "gpuward.io/gpu-fault"

	// PodConditionNodeFault is true on the GPU pods of a node that has a fault. A Job's podFailurePolicy can match it.
	PodConditionNodeFault = "gpuward.io/NodeFault"

	// AnnotationSlurmCordon on a Slurm worker's pod says that it was gpuward that cordoned it.
	AnnotationSlurmCordon = "gpuward.io/slurm-cordon"

	// AnnotationAttempt on a Node, a Machine or a BareMetalHost names the last attempt that has asked something of it.
	AnnotationAttempt = "gpuward.io/attempt"
)

// Phase says in one word where a node stands.
type Phase string

// The values of LabelPhase.
const (
	PhaseVerifying   Phase = "Verifying"
	PhaseReady       Phase = "Ready"
	PhaseQuarantined Phase = "Quarantined"
	PhaseDraining    Phase = "Draining"
	PhaseRepairing   Phase = "Repairing"
	PhaseCertifying  Phase = "Certifying"
	PhaseNeedsHuman  Phase = "NeedsHuman"
)

// Action is one kind of repair.
type Action string

// The rungs of a ladder. Update is no rung: a spent ladder earns it when a new version is published.
const (
	ActionRestart    Action = "restart"
	ActionReinstall  Action = "reinstall"
	ActionRollback   Action = "rollback"
	ActionResetGPU   Action = "reset-gpu"
	ActionReboot     Action = "reboot"
	ActionPowerCycle Action = "power-cycle"
	ActionReplace    Action = "replace"
	ActionHook       Action = "hook"
	ActionUpdate     Action = "update"
)
