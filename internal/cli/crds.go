package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/k8s/chart"
)

func applyCRDsCommand() *cobra.Command {
	o := &operator{}
	return o.connecting(&cobra.Command{
		Use:   "apply-crds",
		Short: "Install this release's CRDs, or bring them up to date",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			objects, err := o.connectDynamic()
			if err != nil {
				return err
			}
			return applyCRDs(cmd.Context(), objects, cmd.OutOrStdout())
		},
	}, time.Minute)
}

func applyCRDs(ctx context.Context, objects dynamic.Interface, out io.Writer) error {
	crds := objects.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	return fs.WalkDir(chart.CRDs, "crds", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		manifest, err := chart.CRDs.ReadFile(path)
		var crd unstructured.Unstructured
		if err == nil {
			err = yaml.Unmarshal(manifest, &crd)
		}
		if err == nil {
			err = applyAsHelm(ctx, crds, &crd)
		}
		if err != nil {
			return fmt.Errorf("cannot apply %s: %w", path, err)
		}
		_, err = fmt.Fprintln(out, crd.GetName(), "is up to date")
		return err
	})
}

// applyAsHelm leaves Helm the only manager of the CRD's spec. A later helm install applies its own CRDs before any
// hook runs and without force, so it would fail on a field of another manager.
func applyAsHelm(ctx context.Context, crds dynamic.ResourceInterface, crd *unstructured.Unstructured) error {
	const helm = "helm"
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		stored, err := crds.Apply(ctx, crd.GetName(), crd, metav1.ApplyOptions{FieldManager: helm, Force: true})
		if err != nil {
			return err
		}
		// The first is what earlier releases of this command left, and the second what Helm 3 does.
		managers := slices.DeleteFunc(stored.GetManagedFields(), func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == "gpuward" || (m.Manager == helm && m.Operation == metav1.ManagedFieldsOperationUpdate)
		})
		if len(managers) == len(stored.GetManagedFields()) {
			return nil
		}
		patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {ResourceVersion: stored.GetResourceVersion(), ManagedFields: managers}})
		if err == nil {
			_, err = crds.Patch(ctx, crd.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
}
