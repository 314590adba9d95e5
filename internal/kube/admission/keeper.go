package admission

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// resync is how soon a policy that someone has changed is put right, and an API that has come is used.
	resync = time.Minute
	// allPools is the one item of its queue: a pool's policy depends on the pools that are older.
	allPools = "pools"
)

// Keeper keeps the policies as the pools want them, and deals with the pods that slip in all the same.
type Keeper struct {
	Dynamic dynamic.Interface
	Live    client.Client
	Cache   cache.Cache
	Events  *events.Recorder
	Log     *zap.Logger

	pools, nodes *queue.Queue
	// searched has, by node, the gate whose slipped pods have been dealt with.
	searched sync.Map
}

// Run works until ctx ends, and calls yield before each node. Only the leader runs it, though two at once do no harm.
func (k *Keeper) Run(ctx context.Context, yield func(context.Context)) error {
	k.pools, k.nodes = queue.New(10*time.Second), queue.New(30*time.Second)
	if err := k.watch(ctx); err != nil {
		return err
	}
	k.pools.Add(allPools)
	var group sync.WaitGroup
	group.Go(func() {
		k.pools.Run(ctx, 1, func(ctx context.Context, _ string) error {
			k.pools.AddAfter(allPools, resync)
			return k.logged(ctx, "cannot update the admission policies", allPools, k.syncPools(ctx))
		})
	})
	k.nodes.Run(ctx, 2, func(ctx context.Context, name string) error {
		yield(ctx)
		return k.logged(ctx, "cannot follow up on the node's gate", name, k.syncNode(ctx, name))
	})
	group.Wait()
	return nil
}

func (k *Keeper) logged(ctx context.Context, message, name string, err error) error {
	if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
		k.Log.Warn(message+"; trying again", zap.String("name", name), zap.Error(err))
	}
	return err
}

func (k *Keeper) watch(ctx context.Context) error {
	pools, poolsErr := k.Cache.GetInformer(ctx, &v1alpha1.GPUPool{})
	nodes, nodesErr := k.Cache.GetInformer(ctx, &corev1.Node{})
	if err := errors.Join(poolsErr, nodesErr); err != nil {
		return err
	}
	look := func(any) { k.pools.Add(allPools) }
	_, poolsErr = pools.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: look, DeleteFunc: look, UpdateFunc: func(before, after any) {
		was, is := before.(*v1alpha1.GPUPool), after.(*v1alpha1.GPUPool)
		if was.Generation != is.Generation || !was.Status.EnforcingSince.Equal(is.Status.EnforcingSince) || accepted(was) != accepted(is) {
			look(is)
		}
	}})
	_, nodesErr = nodes.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: k.sawNode, UpdateFunc: func(_, after any) { k.sawNode(after) },
		DeleteFunc: func(node any) {
			name, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(node)
			k.searched.Delete(name)
		},
	})
	return errors.Join(poolsErr, nodesErr)
}

// sawNode passes over a settled node without decoding its record.
func (k *Keeper) sawNode(object any) {
	node := object.(*corev1.Node)
	unverified := node.Labels[v1alpha1.LabelPhase] != "" && node.Annotations[v1alpha1.AnnotationVerifiedBoot] != node.Status.NodeInfo.BootID
	if unverified || node.Annotations[v1alpha1.AnnotationGatedOnAdmission] != "" {
		k.nodes.Add(node.Name)
	}
}

func (k *Keeper) syncPools(ctx context.Context) error {
	var pools v1alpha1.GPUPoolList
	var nodes corev1.NodeList
	if err := errors.Join(k.Cache.List(ctx, &pools), k.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	failed, err := store(ctx, k.Dynamic, pools.Items)
	for i := range pools.Items {
		pool := &pools.Items[i]
		if accepted(pool) && pool.DeletionTimestamp == nil && meta.SetStatusCondition(&pool.Status.Conditions, condition(pool, failed[pool.Name])) {
			err = errors.Join(err, client.IgnoreNotFound(k.Live.Status().Update(ctx, pool)))
		}
	}
	for i := range nodes.Items {
		k.sawNode(&nodes.Items[i])
	}
	return err
}

// accepted reports whether the rest of the status has caught up with the spec.
func accepted(pool *v1alpha1.GPUPool) bool {
	valid := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionValid)
	return valid != nil && valid.ObservedGeneration == pool.Generation
}

func condition(pool *v1alpha1.GPUPool, err error) metav1.Condition {
	gap := "; a pod can be scheduled before the gate is on, and is then reported"
	if pool.Spec.Admission.EvictSlipped {
		gap += " and evicted"
	}
	c := metav1.Condition{Type: v1alpha1.ConditionAdmission, Status: metav1.ConditionFalse, ObservedGeneration: pool.Generation}
	switch {
	case pool.Spec.Admission.Disabled:
		c.Reason, c.Message = "Disabled", "spec.admission.disabled is set"+gap
	case errors.Is(err, errNotServed):
		c.Reason, c.Message = "NotServed", err.Error()+gap
	case apierrors.IsForbidden(err):
		c.Reason, c.Message = "Forbidden", "the controller may not manage MutatingAdmissionPolicies"+gap
	case err != nil:
		c.Reason, c.Message = "Failed", text.Line(err.Error(), 1024)
	case !active(pool):
		c.Reason, c.Message = "NotEnforcing", "the policies come when the pool enforces"
	case capacity.Resource(pool) == "":
		c.Status, c.Reason = metav1.ConditionTrue, "JoinOnly"
		c.Message = "new nodes are gated on admission, but GPUs that come through DRA cannot be hidden after a reboot" + gap
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "Installed"
		c.Message = "new nodes are gated on admission, and a rebooted node's GPUs are hidden until it is gated"
	}
	return c
}

func (k *Keeper) syncNode(ctx context.Context, name string) error {
	var pools v1alpha1.GPUPoolList
	node := &corev1.Node{}
	if err := (informer.Reader{Cache: k.Cache}).Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := k.Cache.List(ctx, &pools, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if err := tidy(ctx, k.Live, node, pools.Items); err != nil {
		return err
	}
	return k.search(ctx, node, pools.Items)
}
