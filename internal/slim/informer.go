package slim

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

const pageSize = 250

// NewInformer returns an informer that never holds more than a page of whole objects. Where the API
// server cannot stream a list, client-go would read the fleet in one reply, and transform it only then.
func NewInformer(source cache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	whole := cache.ToListerWatcherWithContext(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		WatchFuncWithContext: whole.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// With a resourceVersion, the server answers from its own cache, and ignores the limit.
			options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
			page, err := whole.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return page, shrink(page)
		},
	}, kind, resync, indexers)
}

func shrink(page runtime.Object) error {
	items, err := meta.ExtractList(page)
	if err != nil {
		return err
	}
	for i := range items {
		small, _ := Object(items[i])
		items[i] = small.(runtime.Object)
	}
	return meta.SetList(page, items)
}
