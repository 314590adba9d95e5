// Package status is an operator's view of a cluster, and the changes to it that need no workflow.
// It talks to Kubernetes alone. The JSON of its types is a promise to users: add fields, change none.
package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// fewNodes is the most nodes that are fetched one by one. For more, one list is cheaper.
const fewNodes = 10

// Scope picks nodes by name or by label. The zero value picks all.
type Scope struct {
	Names    []string
	Selector labels.Selector
}

// Snapshot is the cluster at one moment. Pools and Nodes are ordered by name.
type Snapshot struct {
	Now   time.Time
	Pools []v1alpha1.GPUPool
	Nodes []corev1.Node
	// Reports are the agents' reports, by node.
	Reports map[string]*v1alpha1.NodeHealthStatus
	// Paused says who paused all pools and why. Load leaves it to the caller, who may not be allowed to know.
	Paused string

	rules map[string]*policy.Rules
}

// Load makes the same few requests for a fleet of any size.
func Load(ctx context.Context, kube client.Reader, scope Scope) (*Snapshot, error) {
	pools, err := Pools(ctx, kube)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Now: time.Now().UTC(), Pools: pools, Reports: map[string]*v1alpha1.NodeHealthStatus{}, rules: map[string]*policy.Rules{}}
	for _, pool := range pools {
		s.rules[pool.Name], _ = policy.CompileRules(pool.Status.FaultRules) // as in the controller, a broken one is passed over
	}
	scope.Names = slices.Compact(slices.Sorted(slices.Values(scope.Names)))
	if len(scope.Names) > 0 && len(scope.Names) <= fewNodes {
		return s, s.get(ctx, kube, scope.Names)
	}
	return s, s.list(ctx, kube, scope)
}

// Pools lists the pools by name.
func Pools(ctx context.Context, kube client.Reader) ([]v1alpha1.GPUPool, error) {
	var pools v1alpha1.GPUPoolList
	if err := kube.List(ctx, &pools); meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("this cluster has no GPUPool resource; check --context, or install gpuward: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the GPUPools; check --context and your rights: %w", err)
	}
	slices.SortFunc(pools.Items, func(a, b v1alpha1.GPUPool) int { return strings.Compare(a.Name, b.Name) })
	return pools.Items, nil
}

// ErrNoSettings tells a wrong namespace from a fleet that is not paused.
var ErrNoSettings = errors.New("has no Secret " + settings.Secret + "; pass the controller's --namespace")

// Pause returns who paused all pools and why, or "".
func Pause(ctx context.Context, kube client.Reader, namespace string) (string, error) {
	secret, err := settings.Load(ctx, kube, namespace)
	if err != nil {
		return "", err
	} else if secret.ResourceVersion == "" {
		return "", fmt.Errorf("namespace %s %w", namespace, ErrNoSettings)
	}
	return new(settings.Store).Read(secret.Data).Paused(), nil
}

func (s *Snapshot) get(ctx context.Context, kube client.Reader, names []string) error {
	s.Nodes = make([]corev1.Node, len(names))
	for i, name := range names {
		if err := kube.Get(ctx, client.ObjectKey{Name: name}, &s.Nodes[i]); apierrors.IsNotFound(err) {
			known, _ := NodeNames(ctx, kube) // only the hint depends on it
			return Unknown("node", name, known)
		} else if err != nil {
			return fmt.Errorf("cannot read node %q: %w", name, err)
		}
		var health v1alpha1.NodeHealth
		if err := kube.Get(ctx, client.ObjectKey{Name: name}, &health); err == nil {
			s.Reports[name] = &health.Status
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot read NodeHealth %s: %w", name, err)
		}
	}
	return nil
}

func (s *Snapshot) list(ctx context.Context, kube client.Reader, scope Scope) error {
	var nodes corev1.NodeList
	if err := kube.List(ctx, &nodes, &client.ListOptions{LabelSelector: scope.Selector}); err != nil {
		return fmt.Errorf("cannot list the nodes: %w", err)
	}
	slices.SortFunc(nodes.Items, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	known := make([]string, len(nodes.Items))
	for i := range nodes.Items {
		known[i] = nodes.Items[i].Name
	}
	if len(scope.Names) == 0 {
		s.Nodes = nodes.Items
	}
	for _, name := range scope.Names {
		i, found := slices.BinarySearch(known, name)
		if !found {
			return Unknown("node", name, known)
		}
		s.Nodes = append(s.Nodes, nodes.Items[i])
	}
	var reports v1alpha1.NodeHealthList
	if err := kube.List(ctx, &reports); err != nil {
		return fmt.Errorf("cannot list the NodeHealths: %w", err)
	}
	for i := range reports.Items {
		s.Reports[reports.Items[i].Name] = &reports.Items[i].Status
	}
	return nil
}

// Pool returns the pool of this name, or nil.
func (s *Snapshot) Pool(name string) *v1alpha1.GPUPool {
	if i := slices.IndexFunc(s.Pools, func(p v1alpha1.GPUPool) bool { return p.Name == name }); i >= 0 {
		return &s.Pools[i]
	}
	return nil
}
