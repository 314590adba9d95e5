package informer

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/gpuward/gpuward/internal/pool/capacity"
)

const pageSize = 250

// NewInformer returns an informer that never holds more than a page of whole objects. Where the API
// server cannot stream a list, client-go would read the fleet in one reply, and transform it only then.
// Of pods it has only those that take a device.
func NewInformer(source cache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	whole := Relisting(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := whole.WatchWithContext(ctx, options)
			if _, pods := kind.(*corev1.Pod); err != nil || !pods {
				return events, err
			}
			return watch.Filter(events, func(e watch.Event) (watch.Event, bool) { return e, e.Type == watch.Bookmark || !idle(e.Object) }), nil
		},
		ListWithContextFunc: paged(whole),
	}, kind, resync, indexers)
}

// paged follows the pages itself. After a page has expired, client-go asks once more, and takes that reply for the whole list.
func paged(whole cache.ListerWithContext) cache.ListWithContextFunc {
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		// The server ignores a limit at version 0, and takes any other version with a limit for an exact one.
		options.Limit = pageSize
		if options.ResourceVersion != "" {
			options.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
		}
		if options.ResourceVersion == "0" {
			options.ResourceVersion = "1"
		}
		var items []runtime.Object
		for {
			page, err := whole.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			small, err := shrink(page)
			if err != nil {
				return nil, err
			}
			items = append(items, small...)
			options.ResourceVersion, options.ResourceVersionMatch = "", ""
			if options.Continue, err = meta.NewAccessor().Continue(page); options.Continue == "" {
				return page, errors.Join(err, meta.SetList(page, items))
			}
		}
	}
}

// idle is true for a pod that takes no device, as most do not. That never changes in a pod's life.
func idle(object runtime.Object) bool {
	pod, ok := object.(*corev1.Pod)
	return ok && len(capacity.Devices(pod)) == 0
}

func shrink(page runtime.Object) ([]runtime.Object, error) {
	items, err := meta.ExtractListWithAlloc(page)
	items = slices.DeleteFunc(items, idle)
	for i := range items {
		small, _ := Object(items[i])
		items[i] = small.(runtime.Object)
	}
	return items, err
}
