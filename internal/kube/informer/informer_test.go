package informer

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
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
