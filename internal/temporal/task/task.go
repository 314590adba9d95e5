// Package task names the activities and defines what workflows and activities say to each other.
// These payloads are stored in histories: add fields, but never rename one or change its meaning.
package task

import (
	"context"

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

// Attributes are the search attributes of a node's run.
func Attributes(node, pool, phase string) []temporal.SearchAttributeUpdate {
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
