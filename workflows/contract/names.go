// Package contract is what a program needs to start, signal and query gpuward's workflows.
package contract

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// TaskQueue is where every workflow runs.
const TaskQueue = "gpuward"

// Workflow types. Each takes an Input and returns an Outcome.
const (
	WorkflowNode          = "Node"
	WorkflowEnrollment    = "Enrollment"
	WorkflowReboot        = "Reboot"
	WorkflowRepair        = "Repair"
	WorkflowCertification = "Certification"
	// WorkflowMaintenance does planned work on one node, and takes a Request with an Action.
	WorkflowMaintenance = "Maintenance"
)

// WorkflowPoolTeardown removes all that a deleted pool has made. It takes a PoolInput and returns a PoolOutcome.
const WorkflowPoolTeardown = "PoolTeardown"

// Messages to the Node workflow. Clear, approve, pause and resume take an optional Command, and
// exist both as signals and as updates, which return an Answer. Recheck is a signal that only wakes.
const (
	Clear   = "clear"
	Approve = "approve"
	Pause   = "pause"
	Resume  = "resume"
	Recheck = "recheck"
)

// QueryStatus returns a Status.
const QueryStatus = "status"

// Search attributes, of type Keyword.
const (
	AttributeNode     = "GpuwardNode"
	AttributePool     = "GpuwardPool"
	AttributePhase    = "GpuwardPhase"
	AttributeIncident = "GpuwardIncident"
	// AttributeWaitingFor is set while a run waits, as for approval or a budget-slot.
	AttributeWaitingFor = "GpuwardWaitingFor"
)

// AttributeFault is a search attribute of type KeywordList. It has the codes of an incident's faults, such as xid-79.
const AttributeFault = "GpuwardFault"

// maxID is the longest workflow id or queue name that Temporal stores on PostgreSQL.
const maxID = 255

// NodeWorkflowID is the id of the one workflow that looks after a node.
func NodeWorkflowID(node string) string { return withPrefix("node/", node) }

// WorkID is the id of the procedure that the node's workflow is running. All procedures share it,
// so that Temporal itself refuses a second one.
func WorkID(node string) string { return withPrefix("work/", node) }

// PoolWorkflowID is the id of a pool's teardown.
func PoolWorkflowID(pool string) string { return withPrefix("pool/", pool) }

// HostQueue is the task queue that the node's agent polls.
func HostQueue(node string) string { return withPrefix("host/", node) }

func withPrefix(prefix, node string) string { return prefix + Shorten(node, maxID-len(prefix)) }

// Shorten returns a Kubernetes name unchanged if it fits in limit bytes, else its start plus a hash.
// The limit must be at least 16.
func Shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	hash := hex.EncodeToString(sum[:6])
	return strings.TrimRight(name[:limit-len(hash)-1], ".-") + "-" + hash
}
