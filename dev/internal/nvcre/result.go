package nvcre

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// State is how far a Certification, or one of its categories, has come.
type State string

// The states. A Pending Certification has the condition InProgress, like one that runs.
const (
	Pending    State = "Pending"
	InProgress State = "InProgress"
	Succeeded  State = "Succeeded"
	Failed     State = "Failed"
)

// The reasons for which the real engine fails a node.
const (
	ThresholdViolation      = "ThresholdViolation"
	WorkloadFailed          = "WorkloadFailed"
	HardwareFailureDetected = "HardwareFailureDetected"
)

// Result is a Certification as a test wants it to stand. Nothing checks that it makes sense.
type Result struct {
	Namespace, Name string
	// Spec, Labels and Annotations count only when the object is created. A nil Spec has the
	// categories below, and targets the nodes that they list.
	Spec                map[string]any
	Labels, Annotations map[string]string

	Categories []Category
	// State defaults to Failed if a category failed, else to Succeeded.
	State State
	// Reason is that of the true condition. It defaults to the state.
	Reason string
	// Completed is the time of the true condition, to the second. It defaults to when it became true.
	Completed time.Time
	// NoTime leaves the true condition without a time.
	NoTime bool
}

// Category is one test of a Certification.
type Category struct {
	Domain, Variant string
	// State defaults to Failed if a node failed, else to Succeeded.
	State  State
	Failed []Failure
	Passed []string
}

// Failure is a row of a category's failed list.
type Failure struct {
	Name    string `json:"name"`
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
}

// FailedList names the ConfigMap with the failures of the category at that index.
func (r Result) FailedList(category int) string {
	return fmt.Sprintf("%s-%d-failed-nodes", r.Name, category)
}

// PassedList names the ConfigMap with the passes of the category at that index.
func (r Result) PassedList(category int) string {
	return fmt.Sprintf("%s-%d-succeeded-nodes", r.Name, category)
}

func (c Category) state() State {
	if len(c.Failed) > 0 {
		return cmp.Or(c.State, Failed)
	}
	return cmp.Or(c.State, Succeeded)
}

func (r Result) state() State {
	if slices.ContainsFunc(r.Categories, func(c Category) bool { return c.state() == Failed }) {
		return cmp.Or(r.State, Failed)
	}
	return cmp.Or(r.State, Succeeded)
}

func (r Result) spec() map[string]any {
	if r.Spec != nil {
		return r.Spec
	}
	nodes, categories := []string{}, []any{}
	for _, c := range r.Categories {
		categories = append(categories, map[string]any{"domain": c.Domain, "variant": c.Variant})
		nodes = append(nodes, c.Passed...)
		for _, failure := range c.Failed {
			nodes = append(nodes, failure.Name)
		}
	}
	slices.Sort(nodes)
	return map[string]any{"target": map[string]any{"nodeNames": slices.Compact(nodes)}, "categories": categories}
}

func (r Result) status(live *unstructured.Unstructured) map[string]any {
	categories := []any{}
	for i, c := range r.Categories {
		status := map[string]any{"domain": c.Domain, "variant": c.Variant, "status": string(c.state())}
		if len(c.Failed) > 0 {
			status["failedNodesRef"] = map[string]any{"kind": "ConfigMap", "name": r.FailedList(i)}
		}
		if len(c.Passed) > 0 {
			status["succeededNodesRef"] = map[string]any{"kind": "ConfigMap", "name": r.PassedList(i)}
		}
		categories = append(categories, status)
	}
	conditions := []any{r.condition(InProgress, live), r.condition(Succeeded, live), r.condition(Failed, live)}
	return map[string]any{"conditions": conditions, "categoryStatuses": categories}
}

// condition keeps its time for as long as it keeps its status, as the real engine's do.
func (r Result) condition(kind State, live *unstructured.Unstructured) map[string]any {
	const since = "lastTransitionTime"
	state := r.state()
	holds := state == kind || state == Pending && kind == InProgress
	condition := map[string]any{"type": string(kind), "status": "False", "reason": "NotApplicable", "message": "", since: timestamp(time.Now())}
	if holds {
		condition["status"], condition["reason"] = "True", cmp.Or(r.Reason, string(state))
	}
	previous, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
	for _, p := range previous {
		if old, _ := p.(map[string]any); old["type"] == condition["type"] && old["status"] == condition["status"] && old[since] != nil {
			condition[since] = old[since]
		}
	}
	switch {
	case holds && r.NoTime:
		delete(condition, since)
	case holds && !r.Completed.IsZero():
		condition[since] = timestamp(r.Completed)
	}
	return condition
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
