package dra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Publisher keeps the pools' slices and classes in line with their offers. Calls for one pool must not overlap.
type Publisher struct {
	kube      client.Client
	clientset kubernetes.Interface

	mu sync.Mutex
	// writers has a controller for each group of each pool. One for a whole driver would delete the
	// slices of other pools, and of other programs, that use its name.
	writers map[writerKey]*writer
}

type writerKey struct{ pool, uid, driver, group string }

type writer struct {
	stop       func()
	controller *resourceslice.Controller
	failure    atomic.Pointer[error]
}

// NewPublisher returns a Publisher that has written nothing yet.
func NewPublisher(kube client.Client, clientset kubernetes.Interface) *Publisher {
	return &Publisher{kube: kube, clientset: clientset, writers: map[writerKey]*writer{}}
}

// Allocations are the devices that claims hold, by number.
type Allocations map[capacity.Key]map[int]bool

// Allocated reads them from the API server, since a late watch could let an allocated device be dropped.
// Offers are those that are about to be published.
func (p *Publisher) Allocated(ctx context.Context, pool *v1alpha1.GPUPool, offers []v1alpha1.Offer) (Allocations, error) {
	driver, keys := pool.Spec.Capacity.Publish.Driver, map[string]capacity.Key{}
	published, err := p.slices(ctx, pool.Name)
	if err != nil {
		return nil, err
	}
	for i := range published {
		if key, ok := keyOf(&published[i]); ok {
			keys[groupName(pool.Name, key)] = key
		}
	}
	for _, offer := range offers {
		key := capacity.Key{Zone: offer.Zone, Type: offer.Type}
		keys[groupName(pool.Name, key)] = key
	}
	all := Allocations{}
	for next := ""; ; {
		var claims resourcev1.ResourceClaimList
		if err := p.kube.List(ctx, &claims, client.Limit(500), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("cannot list the ResourceClaims: %w", err)
		}
		all.add(claims.Items, driver, keys)
		if next = claims.Continue; next == "" {
			return all, nil
		}
	}
}

func (all Allocations) add(claims []resourcev1.ResourceClaim, driver string, keys map[string]capacity.Key) {
	for i := range claims {
		if claims[i].Status.Allocation == nil {
			continue
		}
		for _, result := range claims[i].Status.Allocation.Devices.Results {
			key, ours := keys[result.Pool]
			if n, ok := numberOf(result.Device); ok && ours && result.Driver == driver {
				if all[key] == nil {
					all[key] = map[int]bool{}
				}
				all[key][n] = true
			}
		}
	}
}

func (p *Publisher) slices(ctx context.Context, pool string) ([]resourcev1.ResourceSlice, error) {
	var list resourcev1.ResourceSliceList
	if err := p.kube.List(ctx, &list, offNode); err != nil {
		return nil, fmt.Errorf("cannot list the ResourceSlices, which need resource.k8s.io/v1: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(s resourcev1.ResourceSlice) bool { return !objects.OwnedBy(pool, &s) }), nil
}

// Publish makes these offers the pool's only ones. One that fails does not stop the others.
func (p *Publisher) Publish(ctx context.Context, pool *v1alpha1.GPUPool, offers []v1alpha1.Offer, allocated Allocations) error {
	driver, wanted, types := pool.Spec.Capacity.Publish.Driver, map[writerKey]bool{}, map[string]string{}
	var problems []error
	for _, offer := range offers {
		if len(validation.IsValidLabelValue(offer.Zone)) > 0 {
			problems = append(problems, fmt.Errorf("zone %q is not published, since no Node's label can have that value", offer.Zone))
			continue
		}
		key := capacity.Key{Zone: offer.Zone, Type: offer.Type}
		id := writerKey{pool.Name, string(pool.UID), driver, groupName(pool.Name, key)}
		wanted[id], types[className(driver, offer.Type)] = true, offer.Type
		problems = append(problems, p.write(ctx, pool, id, group(offer, allocated[key])))
	}
	classes := slices.Sorted(maps.Keys(types))
	for _, name := range classes {
		problems = append(problems, p.putClass(ctx, pool, name, classSelectors(driver, types[name])))
	}
	p.stop(func(id writerKey) bool { return id.pool == pool.Name && !wanted[id] })
	published, err := p.slices(ctx, pool.Name)
	for _, slice := range published {
		if !wanted[writerKey{pool.Name, string(pool.UID), slice.Spec.Driver, slice.Spec.Pool.Name}] && slice.DeletionTimestamp == nil {
			problems = append(problems, client.IgnoreNotFound(p.kube.Delete(ctx, &slice)))
		}
	}
	_, classErr := dropClasses(ctx, p.kube, pool.Name, classes)
	return errors.Join(append(problems, err, classErr)...)
}

// write hands a group to its controller, and returns what that has failed at since the last call.
func (p *Publisher) write(ctx context.Context, pool *v1alpha1.GPUPool, id writerKey, g resourceslice.Pool) error {
	resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{id.group: g}}
	p.mu.Lock()
	w := p.writers[id]
	p.mu.Unlock()
	if w != nil {
		failure := w.failure.Swap(nil)
		if w.controller.Update(resources); failure != nil {
			return *failure
		}
		return nil
	}
	// The controller outlives this call, but must not keep it waiting for ever.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	w, owner := &writer{}, objects.OwnerReference(pool)
	controller, err := resourceslice.StartController(running, resourceslice.Options{
		DriverName: id.driver, KubeClient: p.clientset, Resources: resources, ReconcilePoolWithName: id.group, SyncDelay: new(5 * time.Second),
		Owner: &resourceslice.Owner{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID},
		ErrorHandler: func(_ context.Context, err error, _ string) {
			if !apierrors.IsConflict(err) {
				w.failure.Store(new(fmt.Errorf("cannot publish %s: %w", id.group, err)))
			}
		},
	})
	w.controller, w.stop = controller, func() { cancel(); controller.Stop() }
	if !detach() || err != nil {
		w.stop()
		return fmt.Errorf("cannot watch the slices of %s: %w", id.group, errors.Join(err, ctx.Err()))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writers[id] = w
	return nil
}

// putClass shares a class among all pools that offer its type under one driver.
func (p *Publisher) putClass(ctx context.Context, pool *v1alpha1.GPUPool, name string, selectors []resourcev1.DeviceSelector) error {
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	err := p.kube.Get(ctx, client.ObjectKeyFromObject(class), class)
	mine := slices.Contains(class.OwnerReferences, objects.OwnerReference(pool))
	switch {
	case apierrors.IsNotFound(err):
		class.Labels, class.OwnerReferences, class.Spec.Selectors = maps.Clone(
			classLabels,
		), []metav1.OwnerReference{
			objects.OwnerReference(pool),
		}, selectors
		err = p.kube.Create(ctx, class)
	case err != nil:
	case class.Labels[v1alpha1.LabelComponent] != classLabels[v1alpha1.LabelComponent]:
		err = errors.New("someone else has made one of that name, and it is left as it is")
	case !mine || !equality.Semantic.DeepEqual(class.Spec.Selectors, selectors):
		class.OwnerReferences = append(slices.DeleteFunc(class.OwnerReferences, objects.OwnerNamed(pool.Name)), objects.OwnerReference(pool))
		class.Spec.Selectors = selectors
		err = p.kube.Update(ctx, class)
	}
	if err != nil {
		return fmt.Errorf("cannot publish DeviceClass %s: %w", name, err)
	}
	return nil
}

// Stop returns once nothing more is written for the pool. What is published stays.
func (p *Publisher) Stop(pool string) { p.stop(func(id writerKey) bool { return id.pool == pool }) }

// Close stops all pools.
func (p *Publisher) Close() { p.stop(func(writerKey) bool { return true }) }

func (p *Publisher) stop(match func(writerKey) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, w := range p.writers {
		if match(id) {
			w.stop()
			delete(p.writers, id)
		}
	}
}
