// Package task names the activities and defines what workflows and activities say to each other.
// These payloads are stored in histories: add fields, but never rename one or change its meaning.
package task

import (
	"context"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/workflows/contract"
)

// Target is the part of every activity's input that says whom it is for.
type Target struct {
	Node string `json:"node"`
	// UID ties the work to one Node object. It is empty until the workflow has seen one.
	UID string `json:"uid,omitempty"`
	// Run is the workflow's original run id, which differs from the present one after a reset.
	Run string `json:"run"`
}

// Attribute is a search attribute, with the type under which it is registered.
type Attribute struct {
	Name string
	Type enumspb.IndexedValueType
}

// The search attributes, in the two groups that are used or left out together.
var (
	ByNode = []Attribute{
		{contract.AttributeNode, enumspb.INDEXED_VALUE_TYPE_KEYWORD},
		{contract.AttributePool, enumspb.INDEXED_VALUE_TYPE_KEYWORD},
		{contract.AttributePhase, enumspb.INDEXED_VALUE_TYPE_KEYWORD},
	}
	ByIncident = []Attribute{
		{contract.AttributeIncident, enumspb.INDEXED_VALUE_TYPE_KEYWORD},
		{contract.AttributeWaitingFor, enumspb.INDEXED_VALUE_TYPE_KEYWORD},
		{contract.AttributeFault, enumspb.INDEXED_VALUE_TYPE_KEYWORD_LIST},
	}
)

func (a Attribute) String() string { return a.Name + "=" + a.Type.String() }

// NodeAttributes are the search attributes that every run of a node has.
func NodeAttributes(node, pool, phase string) []temporal.SearchAttributeUpdate {
	return []temporal.SearchAttributeUpdate{
		temporal.NewSearchAttributeKeyKeyword(contract.AttributeNode).ValueSet(node),
		temporal.NewSearchAttributeKeyKeyword(contract.AttributePool).ValueSet(pool),
		temporal.NewSearchAttributeKeyKeyword(contract.AttributePhase).ValueSet(phase),
	}
}

// ErrorReset is the type of the error with which activities refuse a run that was reset.
const ErrorReset = "Reset"

// RefuseReset fails in a run that was reset, whose signals and decisions are replayed from the past.
// An activity has to make this check: in workflow code it would change the replay itself.
func (t Target) RefuseReset(ctx context.Context) error {
	if !activity.IsActivity(ctx) || activity.GetInfo(ctx).WorkflowExecution.RunID == t.Run {
		return nil
	}
	return temporal.NewNonRetryableApplicationError("this run was reset, so it applies nothing", ErrorReset, nil)
}

// WorkflowTypes lists them all.
func WorkflowTypes() []string {
	return []string{
		contract.WorkflowEnrollment, contract.WorkflowReboot, contract.WorkflowRepair, contract.WorkflowCertification,
		contract.WorkflowMaintenance, contract.WorkflowRollout, contract.WorkflowIsolation, contract.WorkflowBurnIn,
		contract.WorkflowNode, contract.WorkflowPoolTeardown,
	}
}

// WorkflowType returns the type that a name in any letter case stands for, or "".
func WorkflowType(name string) string {
	for _, known := range WorkflowTypes() {
		if strings.EqualFold(name, known) {
			return known
		}
	}
	return ""
}
