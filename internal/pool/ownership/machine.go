package ownership

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Term identifies a pool's present time of enforcing, and is empty if it does not enforce. Only a person ends one.
func Term(pool *v1alpha1.GPUPool) string {
	if pool == nil || !Enforces(pool) || Deleted(pool) {
		return ""
	}
	return text.Digest(string(pool.UID), pool.Status.EnforcingRevision, pool.Status.EnforcingSince.UTC().String())
}

// Recall voids the machine's holds if their term has ended. It returns the pool that still holds this very Node, or "".
func Recall(pools []v1alpha1.GPUPool, node *corev1.Node, m *record.Machine) (holder string) {
	if m == nil {
		return ""
	}
	if !slices.ContainsFunc(pools, func(pool v1alpha1.GPUPool) bool { return pool.Name == m.Pool && Term(&pool) == m.Term }) {
		m.Term = ""
	}
	if m.UID == string(node.UID) && m.Held() {
		return m.Pool
	}
	return ""
}
