// Package nvcre stands in for NVIDIA's Cluster Readiness Engine: a Writer publishes any result,
// and an Engine runs the Certifications that others create. It shares no code with gpuward's
// reader of those results, so that the two cannot agree on a mistake.
package nvcre

import (
	"context"
	_ "embed"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/gpuward/gpuward/dev/internal/plane"
)

// Resource is the Certification resource.
var Resource = schema.GroupVersionResource{Group: "nvcre.nvidia.com", Version: "v1alpha1", Resource: "certifications"}

//go:embed crd.yaml
var crd []byte

// InstallCRD makes the API server serve Certifications.
func InstallCRD(ctx context.Context, config *rest.Config) error {
	return plane.InstallCRD(ctx, config, crd)
}
