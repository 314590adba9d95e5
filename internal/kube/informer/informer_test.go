package informer

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// A list at exactly the last version would bring back the past, and the watch after it would fail again.
func TestAListIsPagedAndNeverAsksForAnExactVersion(t *testing.T) {
	var asked metav1.ListOptions
	source := paged(&cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		asked = options
		return &corev1.NodeList{}, nil
	}})
	for version, want := range map[string]string{"": "250  ", "0": "250 1 NotOlderThan", "4711": "250 4711 NotOlderThan"} {
		_, err := source(t.Context(), metav1.ListOptions{ResourceVersion: version})
		if got := fmt.Sprintf("%d %s %s", asked.Limit, asked.ResourceVersion, asked.ResourceVersionMatch); err != nil || got != want {
			t.Errorf("from %q: got %q, %v", version, got, err)
		}
	}
}

// The server answers as Kubernetes 1.33 does when the version of its cache has been compacted.
func TestAPageThatExpiresCutsNoListShort(t *testing.T) {
	const size = 2*pageSize + 1
	expired := false
	source := paged(&cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		from, _ := strconv.Atoi(options.Continue)
		if from > 0 && !expired {
			expired = true
			return nil, apierrors.NewResourceExpired("the provided continue parameter is too old")
		}
		list := &corev1.NodeList{}
		for i := from; i < min(size, from+int(options.Limit)); i++ {
			list.Items = append(list.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
		}
		if next := from + len(list.Items); next < size {
			list.Continue = strconv.Itoa(next)
		}
		return list, nil
	}})
	list, _, err := pager.New(pager.ListPageFunc(source)).List(t.Context(), metav1.ListOptions{})
	if apierrors.IsResourceExpired(err) { // the reflector then lists again
		list, _, err = pager.New(pager.ListPageFunc(source)).List(t.Context(), metav1.ListOptions{})
	}
	if err != nil || meta.LenList(list) != size {
		t.Fatalf("got %d of %d Nodes, and %v", meta.LenList(list), size, err)
	}
}

func TestAWatchGoesOnOnlyWhereNoRestoreCanHaveHappened(t *testing.T) {
	revision, down := "100", false
	source := Relisting(&cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			if down {
				return nil, syscall.ECONNREFUSED
			}
			return &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: revision}}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	})
	for _, step := range []struct {
		revision    string
		down, lists bool
	}{{"100", false, false}, {"1000", false, false}, {"99", false, true}, {"100", true, false}, {"200", false, true}, {"200", false, false}} {
		revision, down = step.revision, step.down
		_, err := source.WatchWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "100"})
		if apierrors.IsResourceExpired(err) != step.lists {
			t.Fatalf("%+v: got %v", step, err)
		}
	}
}
