package sim

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/k8s/chart"
)

// watchLag is how long a write takes to reach the controller's watch.
const watchLag = 5 * time.Millisecond

// world is one pool with its nodes.
type world struct {
	clock
	pool  *v1alpha1.GPUPool
	nodes []*node
	// fleetPause is the setting that pauses every pool.
	fleetPause string
	histories  map[string]*ladder.History
	losses     *census.Losses
	poolSync   alarm

	// skew is how far the controller's clock is ahead.
	skew           time.Duration
	controllerDown bool

	// onHold is told of each look that the controller's watcher takes, and onWrite of each change of a Node.
	onHold  func(*node, wake.Need)
	onWrite func(*node)
	// fail is told what no run may come to.
	fail func(format string, args ...any)
}

var (
	policies, _ = policy.Compile(nil)
	rules, _    = policy.CompileRules(nil)
)

// newWorld has an enforcing pool with this spec, which is in YAML.
func newWorld(spec string) (*world, error) {
	w := &world{clock: clock{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}, histories: map[string]*ladder.History{}}
	w.losses = census.NewLosses()
	w.poolSync = alarm{clock: &w.clock, do: w.syncPool}
	w.pool = &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	w.pool.Status.EnforcingSince = new(metav1.NewTime(w.now.Add(-time.Hour)))
	return w, w.setSpec(spec)
}

var poolSchema = sync.OnceValues(func() (apiextensionsv1.JSONSchemaProps, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	data, err := chart.CRDs.ReadFile("crds/gpuward.io_gpupools.yaml")
	if err = cmp.Or(err, yaml.Unmarshal(data, &crd)); err != nil {
		return apiextensionsv1.JSONSchemaProps{}, err
	}
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], nil
})

// setSpec replaces the pool's spec. The defaults are those of the shipped CRD.
func (w *world) setSpec(spec string) error {
	schema, err := poolSchema()
	fields := map[string]any{"mode": v1alpha1.ModeEnforce, "nodeSelector": metav1.LabelSelector{MatchLabels: map[string]string{labelSelected: "true"}}}
	if err = cmp.Or(err, yaml.Unmarshal([]byte(spec), &fields)); err != nil {
		return err
	}
	addDefaults(fields, schema)
	data, err := json.Marshal(fields)
	w.pool.Spec = v1alpha1.GPUPoolSpec{}
	w.pool.Generation++
	w.poolChanged()
	err = cmp.Or(err, yaml.UnmarshalStrict(data, &w.pool.Spec))
	w.pool.Status.NodeSelector = w.pool.Spec.NodeSelector.DeepCopy()
	return err
}

// addDefaults does as the API server: a default is filled in where its field is absent, and gets its own defaults.
func addDefaults(value any, schema apiextensionsv1.JSONSchemaProps) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			addDefaults(item, *schema.Items.Schema)
		}
	case map[string]any:
		for name, property := range schema.Properties {
			var filled any
			if value[name] == nil && property.Default != nil && json.Unmarshal(property.Default.Raw, &filled) == nil {
				value[name] = filled
			}
			addDefaults(value[name], property)
		}
	}
}

func (w *world) controllerTime() time.Time { return w.now.Add(w.skew) }

func (w *world) poolChanged() {
	w.poolSync.set(watchLag)
	for _, n := range w.nodes {
		n.touch()
	}
}

func (w *world) annotatePool(key, value string) {
	metav1.SetMetaDataAnnotation(&w.pool.ObjectMeta, key, value)
	if value == "" {
		delete(w.pool.Annotations, key)
	}
	w.poolChanged()
}

// syncPool hands out the budget.
func (w *world) syncPool() {
	if w.controllerDown {
		return
	}
	status := &w.pool.Status
	before, breaker := status.Budget, status.Breaker.Reset
	budget.ResetBreaker(w.pool, w.controllerTime())
	var members budget.Census
	for _, n := range w.nodes {
		members.Add(n.phase(), "", 1)
		if n.member.Ticket != "" {
			members.Ticketed = append(members.Ticketed, n.member)
		}
	}
	status.Budget.Slots = slices.DeleteFunc(slices.Clone(before.Slots), func(slot v1alpha1.Slot) bool {
		return !slices.ContainsFunc(members.Ticketed, func(m budget.Member) bool { return m.Ticket == slot.Ticket })
	})
	status.Budget = budget.Grant(w.pool, members, w.controllerTime())
	for _, n := range w.nodes {
		granted := !slices.Equal(before.Slots, status.Budget.Slots) || before.Halted != status.Budget.Halted
		if breaker != status.Breaker.Reset || (granted && n.member.Ticket != "") {
			n.touch()
		}
	}
}
