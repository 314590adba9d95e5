// Package incidents keeps the NodeIncidents, and finds and sums them up.
package incidents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	corev1 "k8s.io/api/core/v1"
)

// Of returns the node's latest incident as its record tells it, or nil.
func Of(node *corev1.Node, nodeLabels map[string]string, r *record.Record, pool *v1alpha1.GPUPool) *v1alpha1.NodeIncident {
	s := r.Summary
	if s == nil || s.Name == "" {
		return nil
	}
	seconds := func(waitedFor string) int64 { return int64(s.Waits.Total[waitedFor].Round(time.Second).Seconds()) }
	allocatable := node.Status.Capacity[capacity.Resource(pool)]
	spec := v1alpha1.IncidentSpec{
		Node: node.Name, Pool: r.Pool, Rack: Rack(pool, nodeLabels), Planned: s.Planned, Began: metav1.NewTime(s.Began),
		GPUCount: int32(cmp.Or(int64(len(r.Inventory)), min(allocatable.Value(), capacity.MaxGPUs))), Faults: s.Details, ClearedBy: s.ClearedBy,
		Pods: s.Pods, MorePods: s.MoreEvicted,
		Waited: v1alpha1.Waited{People: seconds(record.ForPeople), Jobs: seconds(record.ForJobs), Slots: seconds(record.ForSlots)},
	}
	for _, gpu := range r.Inventory {
		spec.GPUs = append(spec.GPUs, v1alpha1.IncidentGPU{Serial: cmp.Or(gpu.Serial, gpu.UUID), Address: gpu.Address})
	}
	for _, a := range s.Attempts {
		spec.Rungs = append(spec.Rungs, v1alpha1.IncidentRung{
			Action: a.Rung, Name: a.Name, Version: a.Version, ApprovedBy: a.ApprovedBy, Planned: a.Planned, Result: a.Result,
		})
	}
	incident := &v1alpha1.NodeIncident{Spec: spec, ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: map[string]string{
		v1alpha1.LabelNode: contract.Shorten(node.Name, 63), v1alpha1.LabelPool: r.Pool, v1alpha1.LabelOpen: "true",
	}}}
	if !s.Ended.IsZero() {
		end(incident, s.Ended, v1alpha1.OutcomeReleased)
	}
	return incident
}

// Rack is the label by which a pool splits its budget, or else the node's clique.
func Rack(pool *v1alpha1.GPUPool, nodeLabels map[string]string) string {
	if per := pool.Spec.Budget.Per; per != nil {
		return nodeLabels[per.Label]
	}
	return nodeLabels[stack.CliqueLabel]
}

func end(incident *v1alpha1.NodeIncident, at time.Time, outcome string) {
	incident.Spec.Ended, incident.Spec.Outcome = new(metav1.NewTime(at)), outcome
	delete(incident.Labels, v1alpha1.LabelOpen)
}

// cutShort ends an incident of which no record tells any more.
func cutShort(open *v1alpha1.NodeIncident, at time.Time) *v1alpha1.NodeIncident {
	incident := open.DeepCopy()
	end(incident, at, v1alpha1.OutcomeGone)
	if rungs := incident.Spec.Rungs; len(rungs) > 0 {
		if last := &rungs[len(rungs)-1]; last.Action == string(v1alpha1.ActionReplace) && last.Result != "failed" {
			last.Result, incident.Spec.Outcome = "succeeded", v1alpha1.OutcomeReplaced
		}
	}
	return incident
}

// Cause is the code of the first fault, or "planned".
func Cause(spec *v1alpha1.IncidentSpec) string {
	if len(spec.Faults) == 0 {
		return "planned"
	}
	return spec.Faults[0].Code
}

// End is now for an incident that is open.
func End(spec *v1alpha1.IncidentSpec, now time.Time) time.Time {
	if spec.Ended == nil {
		return now
	}
	return spec.Ended.Time
}

// Each reads the incidents page by page, so that only what the caller keeps takes memory.
func Each(ctx context.Context, kube client.Reader, matching client.MatchingLabels, take func(*v1alpha1.NodeIncident)) error {
	for next := ""; ; {
		var page v1alpha1.NodeIncidentList
		if err := kube.List(ctx, &page, matching, client.Limit(1000), client.Continue(next)); meta.IsNoMatchError(err) {
			return errors.New("this cluster has no NodeIncident resource; gpuward apply-crds installs it")
		} else if err != nil {
			return fmt.Errorf("cannot list the NodeIncidents: %w", err)
		}
		for i := range page.Items {
			take(&page.Items[i])
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

// Filter picks incidents. An empty field picks all.
type Filter struct {
	// Since leaves out those that had ended by then.
	Since            time.Time
	Node, Pool, Code string
	// Namespace and Job must match one pod together. Job is kind/name, or a name.
	Namespace, Job string
}

func (f Filter) matches(spec *v1alpha1.IncidentSpec) bool {
	code := f.Code == "" || f.Code == Cause(spec) ||
		slices.ContainsFunc(spec.Faults, func(fault v1alpha1.IncidentFault) bool { return fault.Code == f.Code })
	pod := f.Namespace+f.Job == "" || slices.ContainsFunc(spec.Pods, func(p v1alpha1.IncidentPod) bool {
		job := f.Job == "" || strings.EqualFold(p.Owner, f.Job) || path.Base(p.Owner) == f.Job || p.Name == f.Job
		return job && (f.Namespace == "" || p.Namespace == f.Namespace)
	})
	recent := spec.Ended == nil || spec.Ended.After(f.Since)
	return code && pod && recent && (f.Node == "" || f.Node == spec.Node) && (f.Pool == "" || f.Pool == spec.Pool)
}

// Incident is a NodeIncident as the commands print it.
type Incident struct {
	ID string `json:"id"`
	v1alpha1.IncidentSpec
}

// Find returns the newest first.
func Find(ctx context.Context, kube client.Reader, f Filter) ([]Incident, error) {
	found, matching := []Incident{}, client.MatchingLabels{}
	if node := contract.Shorten(f.Node, 63); node != "" && len(validation.IsValidLabelValue(node)) == 0 {
		matching[v1alpha1.LabelNode] = node
	}
	err := Each(ctx, kube, matching, func(incident *v1alpha1.NodeIncident) {
		if f.matches(&incident.Spec) {
			found = append(found, Incident{incident.Name, incident.Spec})
		}
	})
	slices.SortFunc(found, func(a, b Incident) int { return cmp.Or(b.Began.Compare(a.Began.Time), cmp.Compare(a.ID, b.ID)) })
	return found, err
}

// SerialAt returns that of the GPU at an address, or "".
func (i *Incident) SerialAt(address string) string {
	if at := slices.IndexFunc(i.GPUs, func(gpu v1alpha1.IncidentGPU) bool { return gpu.Address == address }); at >= 0 {
		return i.GPUs[at].Serial
	}
	return ""
}

// Blames reports whether one of the faults names a GPU with one of these serials.
func (i *Incident) Blames(serials []string) bool {
	return slices.ContainsFunc(i.Faults, func(f v1alpha1.IncidentFault) bool {
		return i.SerialAt(f.Device) != "" && slices.Contains(serials, i.SerialAt(f.Device))
	})
}
