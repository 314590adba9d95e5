package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The kinds of message that tell of an end.
const kindResolved, kindIncident = "resolved", "incident"

const (
	// subjectsKey has, in the ledger, what each told matter was about. One that has ended stays until that has been told too.
	subjectsKey = "subjects"
	// maxSubjects keeps the ledger within a ConfigMap. The end of any further matter is not told.
	maxSubjects = 2000
)

func (n *Notifier) subjects() map[string]PendingAction {
	subjects := map[string]PendingAction{}
	_ = json.Unmarshal([]byte(n.ledger.Data[subjectsKey]), &subjects) // a ledger of an earlier release has none
	return subjects
}

// resolved returns the matters that have been told, and are open no more.
func (n *Notifier) resolved(open []PendingAction) (ended []PendingAction) {
	subjects := n.subjects()
	for _, a := range open {
		delete(subjects, a.key)
	}
	for _, key := range slices.Sorted(maps.Keys(subjects)) {
		a := subjects[key]
		a.key, a.Message = key, "resolved ("+a.Reason+")"
		ended = append(ended, a)
	}
	return ended
}

func encodeSubjects(matters []PendingAction) string {
	subjects := map[string]PendingAction{}
	for _, a := range matters[:min(len(matters), maxSubjects)] {
		subjects[a.key] = PendingAction{Reason: a.Reason, Pool: a.Pool, Node: a.Node, Since: a.Since}
	}
	if len(subjects) == 0 {
		return ""
	}
	data, _ := json.Marshal(subjects) // plain data
	return string(data)
}

// tellIncidents sends those that have ended. Each loses its label afterwards, so a crash can only have it sent again.
func (n *Notifier) tellIncidents(ctx context.Context, to settings.Values) error {
	for n.untold && to.NotifyIncidents && !time.Now().Before(n.retryAt) {
		var list v1alpha1.NodeIncidentList
		if err := n.Live.List(ctx, &list, client.HasLabels{v1alpha1.LabelUntold}, client.Limit(maxSlackLines)); err != nil || len(list.Items) == 0 {
			n.untold = err != nil
			return err
		}
		m := message{kind: kindIncident}
		for _, incident := range list.Items {
			m.matters = append(m.matters, closed(&incident))
		}
		m.id = text.Digest(keysOf(m.matters))
		if err := n.send(ctx, m, to); err != nil {
			return err
		}
		told := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, v1alpha1.LabelUntold))
		for _, incident := range list.Items {
			if err := n.Live.Patch(ctx, &incident, told); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	if n.untold && to.NotifyIncidents {
		n.due = n.retryAt
	}
	return nil
}

func closed(incident *v1alpha1.NodeIncident) PendingAction {
	spec := &incident.Spec
	out := incidents.End(spec, time.Now()).Sub(spec.Began.Time).Round(time.Second)
	return PendingAction{
		Reason: "IncidentClosed", Pool: spec.Pool, Node: spec.Node, Since: spec.Began.UTC(),
		Command: "gpuward explain " + incident.Name, key: incident.Name,
		Message: fmt.Sprintf("incident %s (%s) has ended as %s, after %s", incident.Name, cmp.Or(spec.Planned, incidents.Cause(spec)), spec.Outcome, out),
	}
}
