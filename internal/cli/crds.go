package cli

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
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
			_, err = crds.Apply(ctx, crd.GetName(), &crd, metav1.ApplyOptions{FieldManager: "gpuward", Force: true})
		}
		if err != nil {
			return fmt.Errorf("cannot apply %s: %w", path, err)
		}
		_, err = fmt.Fprintln(out, crd.GetName(), "is up to date")
		return err
	})
}
