package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Count is the result of one SyncCapacity, for the pool's status.
type Count struct {
	pool       types.UID
	generation int64
	// status is nil if the GPUs could not be counted.
	status  *v1alpha1.CapacityStatus
	problem string
	// swept is true once a pool that publishes nothing is known to have nothing published.
	swept bool
}

// Shrank reports whether any offer is smaller than it was. A claim may have been allocated just as its device went.
func (n *Count) Shrank(last *Count) bool {
	if last == nil || last.status == nil || n.status == nil {
		return false
	}
	return slices.ContainsFunc(last.status.Offers, func(was v1alpha1.Offer) bool {
		return !slices.ContainsFunc(
			n.status.Offers,
			func(is v1alpha1.Offer) bool { return is.Zone == was.Zone && is.Type == was.Type && is.GPUs >= was.GPUs },
		)
	})
}

// SyncCapacity counts a pool's GPUs, and publishes them if the pool says so. After a failed read it changes no slice and no class.
func (rc *Reconciler) SyncCapacity(ctx context.Context, publisher *dra.Publisher, pool *v1alpha1.GPUPool, view View) (*Count, error) {
	count := &Count{pool: pool.UID, generation: pool.Generation}
	offers, allocated, err := rc.offers(ctx, publisher, pool, view)
	if err == nil {
		count.status = &v1alpha1.CapacityStatus{Offers: offers}
		for _, offer := range offers {
			count.status.GPUs += offer.GPUs
		}
		if pool.Spec.Capacity.Publish != nil {
			err = publisher.Publish(ctx, pool, offers, allocated)
		}
	}
	last := cmp.Or(view.Count, &Count{})
	count.swept = last.swept && last.pool == pool.UID && last.generation == pool.Generation
	if !count.swept {
		var sweepErr error
		count.swept, sweepErr = rc.sweep(ctx, publisher, pool)
		err = errors.Join(err, sweepErr)
	}
	if err = errors.Join(err, rc.runPlugin(ctx, pool)); err != nil {
		count.problem = text.Line(strings.ReplaceAll(err.Error(), "\n", "; "), 2048)
		rc.Metrics.Errors.WithLabelValues("capacity").Inc()
	}
	return count, err
}

// sweep removes what the pool's spec no longer asks for.
func (rc *Reconciler) sweep(ctx context.Context, publisher *dra.Publisher, pool *v1alpha1.GPUPool) (done bool, err error) {
	publish, waiting := pool.Spec.Capacity.Publish, ""
	if publish == nil {
		publisher.Stop(pool.Name)
		waiting, err = dra.Withdraw(ctx, rc.Live, pool.Name)
	}
	if err == nil && (publish == nil || publish.Plugin == nil) {
		_, err = dra.RemovePlugin(ctx, rc.Live, rc.Namespace, pool.Name)
	}
	return waiting == "" && err == nil, err
}

func (rc *Reconciler) runPlugin(ctx context.Context, pool *v1alpha1.GPUPool) error {
	if publish := pool.Spec.Capacity.Publish; publish == nil || publish.Plugin == nil {
		return nil
	}
	s, err := rc.ReadSettings(ctx, false)
	if err != nil {
		return err
	}
	return dra.RunPlugin(ctx, rc.Live, rc.Namespace, pool, s.PluginImage)
}

func (rc *Reconciler) offers(
	ctx context.Context,
	publisher *dra.Publisher,
	pool *v1alpha1.GPUPool,
	view View,
) ([]v1alpha1.Offer, dra.Allocations, error) {
	read := rc.nodeStock
	if pool.Spec.Capacity.Source == v1alpha1.SourceRegistry {
		read = rc.registryStock
	}
	stock, err := read(ctx, pool, view)
	var allocated dra.Allocations
	if err == nil && pool.Spec.Capacity.Publish != nil {
		known := stock.Offers()
		if last := pool.Status.Capacity; last != nil {
			known = append(known, last.Offers...)
		}
		for _, h := range stock.Hosts {
			known = append(known, v1alpha1.Offer{Zone: h.Zone, Type: h.Type})
		}
		allocated, err = publisher.Allocated(ctx, pool, slices.Compact(known))
	}
	// The registry counts a claim's GPUs among its clients', so the two are not added.
	for key, devices := range allocated {
		stock.InUse[key] = max(stock.InUse[key], len(devices))
	}
	offers := stock.Offers()
	if err == nil && len(offers) > capacity.MaxOffers {
		err = fmt.Errorf("the pool has %d pairs of zone and type, and the limit is %d", len(offers), capacity.MaxOffers)
	}
	return offers, allocated, err
}

// registryStock leaves out a host whose Node is cordoned, is held or is another pool's.
func (rc *Reconciler) registryStock(ctx context.Context, pool *v1alpha1.GPUPool, view View) (capacity.Stock, error) {
	stock, err := rc.RegistryStock(ctx, pool)
	if err != nil {
		return stock, err
	}
	return stock, rc.tally(ctx, pool, view, func(t *census.Tally) {
		for i := range stock.Hosts {
			host := &stock.Hosts[i]
			host.Out = host.Out || t.Out(pool.Name, strings.ToLower(host.Name))
		}
	})
}

func (rc *Reconciler) nodeStock(ctx context.Context, pool *v1alpha1.GPUPool, view View) (stock capacity.Stock, err error) {
	if capacity.Resource(pool) != "" {
		if err := view.AwaitPods(ctx); err != nil {
			return stock, fmt.Errorf("cannot read the pods: %w", err)
		}
	}
	err = rc.tally(ctx, pool, view, func(t *census.Tally) { stock = t.Stock(pool) })
	return stock, err
}
