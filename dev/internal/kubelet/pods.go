package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// StuckAnnotation keeps a deleted pod terminating, whatever its value.
const StuckAnnotation = "dev.gpuward.io/stuck"

const (
	byNode     = "node"
	podWorkers = 4
	// askAgain is how soon a JobFunc that said KeepRunning is asked again.
	askAgain = 100 * time.Millisecond
)

// Result is the fate of a Job's pod.
type Result int

// The answers of a JobFunc.
const (
	Succeed Result = iota
	Fail
	KeepRunning
)

// JobFunc decides a running pod that a Job owns. It can be asked about one pod many times, and
// about several at once. It must not change the pod.
type JobFunc func(pod *corev1.Pod) Result

// OnJob sets what decides the Job pods of this node. With none, they succeed.
func (n *Node) OnJob(decide JobFunc) { n.change(func() { n.jobs = decide }) }

// SetMessage sets the termination message of the Job pods that succeed on this node.
func (n *Node) SetMessage(message string) { n.change(func() { n.message = message }) }

// SetStuck says whether the deleted pods of this node stay terminating.
func (n *Node) SetStuck(stuck bool) { n.change(func() { n.stuck = stuck }) }

type podRunner struct {
	fleet *Fleet
	pods  cache.Indexer
	queue workqueue.TypedRateLimitingInterface[string]
}

// RunPods looks after the pods of the fleet's nodes, with one watch for all, until the context ends or
// stop is called: a bound pod becomes Running and Ready, a Job's pod ends as OnJob says, and a deleted
// pod is removed. Nothing happens on a node whose readiness is Unknown, since its kubelet is away.
func (f *Fleet) RunPods(ctx context.Context) (stop func(), err error) {
	informer := coreinformers.NewPodInformer(f.client, metav1.NamespaceAll, 0, cache.Indexers{
		byNode: func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Spec.NodeName}, nil },
	})
	r := &podRunner{fleet: f, pods: informer.GetIndexer(), queue: workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, time.Second))}
	enqueue := func(pod any) { r.queue.Add(cache.MetaObjectToName(pod.(*corev1.Pod)).String()) }
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, pod any) { enqueue(pod) }})
	if err != nil {
		r.queue.ShutDown()
		return nil, err
	}
	f.mu.Lock()
	f.pods = r
	f.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, r.queue.ShutDown)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	for range podWorkers {
		running.Go(func() { r.work(ctx) })
	}
	stop = func() { cancel(); running.Wait() }
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		stop()
		return nil, fmt.Errorf("list pods: %w", ctx.Err())
	}
	return stop, nil
}

func (f *Fleet) revisitPods(node string) {
	f.mu.Lock()
	r := f.pods
	f.mu.Unlock()
	if r == nil {
		return
	}
	keys, _ := r.pods.IndexKeys(byNode, node) // fails only for an unknown index
	for _, key := range keys {
		r.queue.Add(key)
	}
}

func (r *podRunner) work(ctx context.Context) {
	for {
		key, closed := r.queue.Get()
		if closed {
			return
		}
		switch err := r.sync(ctx, key); {
		case errors.Is(err, errStillRunning):
			r.queue.AddAfter(key, askAgain)
		case err != nil && !apierrors.IsNotFound(err):
			r.queue.AddRateLimited(key)
		default:
			r.queue.Forget(key)
		}
		r.queue.Done(key)
	}
}

var errStillRunning = errors.New("the Job's pod keeps running")

// sync takes one step. The write comes back as an event, which brings the next.
func (r *podRunner) sync(ctx context.Context, key string) error {
	object, found, err := r.pods.GetByKey(key)
	if err != nil || !found {
		return err
	}
	pod := object.(*corev1.Pod).DeepCopy()
	node := r.fleet.Node(pod.Spec.NodeName)
	if node == nil || node.readiness() == corev1.ConditionUnknown {
		return nil
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return node.terminate(ctx, pod)
	case pod.Status.Phase == corev1.PodPending:
		return node.postPod(ctx, running(pod))
	case pod.Status.Phase == corev1.PodRunning && node.refuses(pod):
		return node.postPod(ctx, refused(pod))
	case pod.Status.Phase == corev1.PodRunning && ownedByJob(pod):
		return node.finish(ctx, pod)
	default:
		return nil
	}
}

func (n *Node) refuses(pod *corev1.Pod) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Contains(n.refused, pod.UID)
}

func usesGPUs(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return !c.Resources.Limits.Name(GPUResource, "").IsZero()
	})
}

func (n *Node) terminate(ctx context.Context, pod *corev1.Pod) error {
	n.mu.Lock()
	stuck := n.stuck
	n.mu.Unlock()
	if stuck || metav1.HasAnnotation(pod.ObjectMeta, StuckAnnotation) {
		return nil
	}
	// The Job controller keeps its finalizer on a pod until the pod has ended.
	if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		return n.postPod(ctx, exited(pod, exitOnSIGTERM))
	}
	return n.fleet.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
}

func (n *Node) finish(ctx context.Context, pod *corev1.Pod) error {
	n.mu.Lock()
	decide := n.jobs
	n.mu.Unlock()
	result := Succeed
	if decide != nil {
		result = decide(pod)
	}
	switch result {
	case Succeed:
		pod = exited(pod, 0)
		n.mu.Lock()
		pod.Status.ContainerStatuses[0].State.Terminated.Message = n.message
		n.mu.Unlock()
		return n.postPod(ctx, pod)
	case Fail:
		return n.postPod(ctx, exited(pod, 1))
	default:
		return errStillRunning
	}
}

func (n *Node) postPod(ctx context.Context, pod *corev1.Pod) error {
	_, err := n.fleet.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func ownedByJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "Job"
}
