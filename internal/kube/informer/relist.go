package informer

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Relisting has an informer list again wherever etcd may have been restored. A watch that goes on from a revision
// of the lost future gets no event and no error.
func Relisting(source cache.ListerWatcher) *cache.ListWatch {
	whole := cache.ToListerWatcherWithContext(source)
	// fresh is true from a list to the watch that follows it.
	var fresh, broken atomic.Bool
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			fresh.Store(true)
			broken.Store(false)
			return whole.ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (events watch.Interface, err error) {
			// A restore takes the API server down, and it may have passed the old revision by the time that it is reached.
			wasBroken := broken.Swap(false)
			if !fresh.Swap(false) && options.SendInitialEvents == nil {
				err = checkRevision(ctx, whole, options.ResourceVersion, wasBroken)
			}
			if err == nil {
				events, err = whole.WatchWithContext(ctx, options)
			}
			broken.Store(utilnet.IsConnectionRefused(err))
			return events, err
		},
	}
}

func checkRevision(ctx context.Context, source cache.ListerWithContext, revision string, wasBroken bool) error {
	list, err := source.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	live, err := meta.NewAccessor().ResourceVersion(list)
	if order, _ := resourceversion.CompareResourceVersion(live, revision); wasBroken || order < 0 {
		return apierrors.NewResourceExpired("the API server was down, or its revision has gone back")
	}
	return err
}
