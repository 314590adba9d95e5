package index

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/keymutex"
	"k8s.io/utils/lru"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// crdPoll is how often a cluster without NVCRE is asked whether it has come.
const crdPoll = 2 * time.Second

// Listener is told which nodes to look at again.
type Listener interface {
	// Knows reports whether there is such a Node. One that appears later is looked at then.
	Knows(node string) bool
	Touch(node string)
	TouchAll()
}

// Index follows the cluster's Certifications. It only reads them.
type Index struct {
	store
	objects    dynamic.NamespaceableResourceInterface
	metadata   metadata.Interface
	core       corev1client.CoreV1Interface
	events     *events.Recorder
	metrics    *metrics.Metrics
	log        *zap.Logger
	queue      *queue.Queue
	reading    keymutex.KeyMutex
	listener   Listener
	listenOnce sync.Once
}

// New returns an empty index.
func New(config *rest.Config, recorder *events.Recorder, m *metrics.Metrics, log *zap.Logger) (*Index, error) {
	objects, objectsErr := dynamic.NewForConfig(config)
	meta, metaErr := metadata.NewForConfig(config)
	core, coreErr := corev1client.NewForConfig(config)
	if err := errors.Join(objectsErr, metaErr, coreErr); err != nil {
		return nil, err
	}
	return &Index{
		store:   store{entries: map[string]Entry{}, nodes: newLinks(), configMaps: newLinks(), relevant: lru.New(maxRelevant)},
		objects: objects.Resource(nvcre.Resource), metadata: meta, core: core,
		events: recorder, metrics: m, log: log, queue: queue.New(time.Minute), reading: keymutex.NewHashed(64),
	}, nil
}

// Listen sets the listener. Call it before Run and CatchUp.
func (x *Index) Listen(listener Listener) { x.listener = listener }

// Run follows the Certifications until ctx ends, from whenever their CRD is installed.
func (x *Index) Run(ctx context.Context) error {
	for {
		served, err := x.catchUp(ctx)
		if err != nil && ctx.Err() == nil {
			x.metrics.CertificationErrors.WithLabelValues("list").Inc()
			x.log.Warn("no node is released until the Certifications can be listed", zap.Error(err))
		}
		if err == nil {
			x.listenOnce.Do(x.becomeKnown)
		}
		if err == nil && served {
			return x.watch(ctx)
		}
		if !sleep.For(ctx, crdPoll) {
			return nil
		}
	}
}

func (x *Index) becomeKnown() {
	x.mu.Lock()
	x.known = true
	x.mu.Unlock()
	x.listener.TouchAll()
}

// watch needs only names and versions: the objects are read live, so a late event cannot bring back an old state.
func (x *Index) watch(ctx context.Context) error {
	certifications, certErr := x.watchNames(nvcre.Resource, x.queue.Add)
	lists, listErr := x.watchNames(corev1.SchemeGroupVersion.WithResource("configmaps"), func(configMap string) {
		for _, key := range x.dependents(configMap) {
			x.queue.Add(key)
		}
	})
	if err := errors.Join(certErr, listErr); err != nil {
		return err
	}
	go certifications.RunWithContext(ctx)
	go lists.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), certifications.HasSynced)
	for _, key := range x.keys() {
		x.queue.Add(key) // it may have been deleted before the watch began
	}
	x.queue.Run(ctx, 4, func(ctx context.Context, key string) error { return x.read(ctx, key) })
	return nil
}

func (x *Index) watchNames(resource schema.GroupVersionResource, changed func(key string)) (cache.SharedIndexInformer, error) {
	objects := x.metadata.Resource(resource)
	names := cache.NewSharedIndexInformer(informer.Relisting(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		},
		WatchFuncWithContext: objects.Watch,
	}), &metav1.PartialObjectMetadata{}, 0, nil)
	_, err := names.AddEventHandler(onKey(changed))
	return names, errors.Join(err, names.SetTransform(nameOnly))
}

func nameOnly(object any) (any, error) {
	if meta, ok := object.(*metav1.PartialObjectMetadata); ok {
		meta.ObjectMeta = metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, ResourceVersion: meta.ResourceVersion}
	}
	return object, nil
}

func onKey(handle func(key string)) cache.ResourceEventHandler {
	changed := func(object any) {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
			handle(key)
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, object any) { changed(object) }}
}

// CatchUp makes the index at least as new as this call, so that a release rests on no stale watch.
func (x *Index) CatchUp(ctx context.Context) error {
	_, err := x.catchUp(ctx)
	return err
}

func (x *Index) catchUp(ctx context.Context) (served bool, err error) {
	list, err := x.metadata.Resource(nvcre.Resource).List(ctx, metav1.ListOptions{})
	if served = err == nil; apierrors.IsNotFound(err) {
		list = &metav1.PartialObjectMetadataList{}
	} else if err != nil {
		return false, fmt.Errorf("cannot list Certifications: %w", err)
	}
	versions := map[string]string{}
	for _, key := range x.keys() {
		versions[key] = ""
	}
	for _, item := range list.Items {
		versions[item.Namespace+"/"+item.Name] = item.ResourceVersion
	}
	for key, version := range versions {
		if entry, ok := x.get(key); ok && entry.Object.GetResourceVersion() == version {
			continue
		}
		if err := x.read(ctx, key); err != nil {
			return served, err
		}
	}
	return served, nil
}

// read fails only if the Certification itself cannot be fetched. A bad list is part of its result.
func (x *Index) read(ctx context.Context, key string) error {
	x.reading.LockKey(key)
	defer x.reading.UnlockKey(key) //nolint:errcheck // it cannot fail
	namespace, name, _ := cache.SplitMetaNamespaceKey(key)
	var entry Entry
	var listed []string
	switch object, err := x.objects.Namespace(namespace).Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("cannot read Certification %s: %w", key, err)
	default:
		entry.Result, listed = nvcre.Read(object, x.fetcher(ctx, key, namespace))
		entry.Object = withoutNames(object)
		x.report(entry)
	}
	for _, node := range append(listed, x.put(key, entry)...) {
		if x.listener.Knows(node) { // a list may have a million invented names
			x.listener.Touch(node)
		}
	}
	return nil
}

// withoutNames keeps what a rerun needs. The target, and kubectl's copy of it, may name the whole fleet.
func withoutNames(object *unstructured.Unstructured) *unstructured.Unstructured {
	object.SetManagedFields(nil)
	object.SetAnnotations(nil)
	unstructured.RemoveNestedField(object.Object, "status")
	unstructured.RemoveNestedField(object.Object, "spec", "target")
	return object
}

func (x *Index) fetcher(ctx context.Context, key, namespace string) nvcre.Fetch {
	return func(name string) (map[string][]byte, *nvcre.Problem) {
		x.dependOn(key, namespace+"/"+name) // before the read, so that no change falls between
		configMap, err := x.core.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil, &nvcre.Problem{Cause: nvcre.Missing, Detail: "it does not exist"}
		case err != nil:
			x.queue.AddAfter(key, 5*time.Second) // no event says when a read would succeed
			return nil, &nvcre.Problem{Cause: nvcre.Unreadable, Detail: "it cannot be read: " + err.Error()}
		}
		return configMap.BinaryData, nil
	}
}

// ownReasons are the Events' reasons for the problems of a result that could be read.
var ownReasons = map[nvcre.Cause]string{nvcre.OutsideTarget: "ResultIgnored", nvcre.DatedAhead: "DatedAhead"}

func (x *Index) report(entry Entry) {
	if entry.Object.GetDeletionTimestamp() != nil {
		return // its lists go first
	}
	for _, problem := range entry.Result.Problems {
		event := events.Event{
			Object: events.About(entry.Object.GetAPIVersion(), entry.Object.GetKind(), entry.Object),
			Reason: ownReasons[problem.Cause], Message: problem.Detail, Warning: true,
		}
		if event.Reason == "" {
			event.Reason, event.Message = "ResultUnreadable", problem.Detail+"; the holds that stand are kept"
		}
		if x.events.RecordOnce(event) {
			x.metrics.CertificationErrors.WithLabelValues(string(problem.Cause)).Inc()
		}
	}
}
