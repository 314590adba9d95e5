package workflows

import (
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// index lets runs be filtered. It comes before each wait, and adds an event only if a value has changed.
func (r *run) index(ctx workflow.Context) error {
	have, want := workflow.GetTypedSearchAttributes(ctx), r.attributes()
	var updates []temporal.SearchAttributeUpdate
	differs := func(key temporal.SearchAttributeKeyKeyword) bool {
		was, _ := have.GetKeyword(key)
		is, _ := want.GetKeyword(key)
		return was != is
	}
	if status := r.now.Status; r.now.Searchable && (differs(keyword(contract.AttributePool)) || differs(keyword(contract.AttributePhase))) {
		updates = task.NodeAttributes(status.Node, status.Pool, status.Phase)
	}
	if r.searchableByIncident() {
		for _, key := range []temporal.SearchAttributeKeyKeyword{keyword(contract.AttributeIncident), keyword(contract.AttributeWaitingFor)} {
			if value, set := want.GetKeyword(key); differs(key) && set {
				updates = append(updates, key.ValueSet(value))
			} else if differs(key) {
				updates = append(updates, key.ValueUnset())
			}
		}
		if was, _ := have.GetKeywordList(faultKey()); len(r.faultCodes) > 0 && !slices.Equal(was, r.faultCodes) {
			updates = append(updates, faultKey().ValueSet(r.faultCodes))
		}
	}
	if len(updates) == 0 {
		return nil
	}
	return workflow.UpsertTypedSearchAttributes(ctx, updates...)
}

func (r *run) searchableByIncident() bool { return r.now.SearchableByIncident && !r.legacy }

// attributes are the run's as they should be.
func (r *run) attributes() temporal.SearchAttributes {
	var values []temporal.SearchAttributeUpdate
	status := r.now.Status
	if r.now.Searchable {
		values = task.NodeAttributes(status.Node, status.Pool, status.Phase)
	}
	if r.searchableByIncident() && r.incident != nil {
		values = append(values, keyword(contract.AttributeIncident).ValueSet(r.incident.ID), faultKey().ValueSet(r.faultCodes))
	}
	if r.searchableByIncident() && status.WaitingFor != "" {
		values = append(values, keyword(contract.AttributeWaitingFor).ValueSet(status.WaitingFor))
	}
	return temporal.NewSearchAttributes(values...)
}

func keyword(name string) temporal.SearchAttributeKeyKeyword {
	return temporal.NewSearchAttributeKeyKeyword(name)
}

func faultKey() temporal.SearchAttributeKeyKeywordList {
	return temporal.NewSearchAttributeKeyKeywordList(contract.AttributeFault)
}
