package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	corev1 "k8s.io/api/core/v1"
)

// LoadStats begins no earlier than the incidents are kept, since nothing is known of the time before.
func LoadStats(ctx context.Context, kube client.Reader, since time.Duration, pool, by string, top int) (incidents.Stats, error) {
	now := time.Now().UTC().Truncate(time.Second)
	found, err := incidents.Find(ctx, kube, incidents.Filter{Since: now.Add(-since), Pool: pool})
	if err != nil {
		return incidents.Stats{}, err
	}
	s := &Snapshot{}
	if s.Pools, err = Pools(ctx, kube); err == nil && pool != "" && len(found) == 0 {
		_, err = FindPool(ctx, kube, pool)
	}
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err = cmp.Or(err, kube.List(ctx, &nodes, client.HasLabels{v1alpha1.LabelPhase})); err != nil {
		return incidents.Stats{}, err
	}
	var members []incidents.Member
	var known time.Duration
	for i := range nodes.Items {
		r, _ := record.Of(&nodes.Items[i]) // one that cannot be read is in no pool
		if p := s.Pool(cmp.Or(r, &record.Record{}).Pool); p != nil && p.Status.EnforcingSince != nil && (pool == "" || pool == p.Name) {
			members = append(members, incidents.Member{Node: nodes.Items[i].Name, Pool: p.Name, Rack: incidents.Rack(p, nodes.Items[i].Labels)})
			known = max(known, now.Sub(cmp.Or(p.Status.IncidentsSince, p.Status.EnforcingSince).Time))
		}
	}
	if len(members) == 0 && len(found) > 0 {
		known = now.Sub(found[len(found)-1].Began.Time)
	}
	from := now.Add(-min(since, known))
	found = slices.DeleteFunc(found, func(i incidents.Incident) bool { return incidents.End(&i.IncidentSpec, now).Before(from) })
	return incidents.Sum(found, members, from, now, by, top), nil
}
