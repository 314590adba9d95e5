package status

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// NodeNames lists the names of all nodes.
func NodeNames(ctx context.Context, kube client.Reader) ([]string, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	err := kube.List(ctx, &list)
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names, err
}

// PoolNames lists the names of all pools.
func PoolNames(ctx context.Context, kube client.Reader) ([]string, error) {
	pools, err := Pools(ctx, kube)
	var names []string
	for _, pool := range pools {
		names = append(names, pool.Name)
	}
	return names, err
}

// FindPool returns one pool, or an error with the nearest name.
func FindPool(ctx context.Context, kube client.Reader, name string) (*v1alpha1.GPUPool, error) {
	pools, err := Pools(ctx, kube)
	if err != nil {
		return nil, err
	}
	var known []string
	for i := range pools {
		if pools[i].Name == name {
			return &pools[i], nil
		}
		known = append(known, pools[i].Name)
	}
	return nil, Unknown("pool", name, known)
}

// Unknown is the error for a name that does not exist. It offers the nearest one, unless that is far off.
func Unknown(kind, name string, known []string) error {
	typed := strings.ToLower(name)
	nearest, least := "", max(1, len(typed)/6)+1
	for _, candidate := range known {
		d := distance(typed, candidate)
		if strings.HasPrefix(candidate, typed+".") || strings.HasPrefix(typed, candidate+".") {
			d = 0 // the same host, with and without its domain
		}
		if d < least {
			nearest, least = candidate, d
		}
	}
	if nearest == "" {
		return fmt.Errorf("there is no %s %q; check the name and --context", kind, name)
	}
	return fmt.Errorf("there is no %s %q; did you mean %s?", kind, name, nearest)
}

// distance counts the bytes to insert, delete or replace, and the neighbours to swap, that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := old[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
