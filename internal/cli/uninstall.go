package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/kube/admission"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

type uninstall struct {
	operator
	options cluster.TeardownOptions
	out     io.Writer
	objects dynamic.Interface
}

func uninstallCommand() *cobra.Command {
	var u uninstall
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Delete every pool and remove what it made, with neither a controller nor Temporal",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if timeout <= 0 {
				return fmt.Errorf("--timeout is %s, and must be positive", timeout)
			}
			u.out, u.options.Namespace = cmd.OutOrStdout(), u.namespace
			u.options.Report = func(line string) { fmt.Fprintln(u.out, line) }
			if u.objects, err = u.connectDynamic(); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return u.run(ctx)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&u.yes, "yes", false, "do it; without this, only name the cluster and the pools")
	flags.BoolVar(&u.options.ReleaseHeld, "release-held", false, "also return held nodes to service, unproven")
	spanFlag(flags, &timeout, "timeout", 10*time.Minute, "how long to try; the command can be repeated")
	return u.connecting(cmd, 5*time.Minute)
}

func (u *uninstall) run(ctx context.Context) error {
	pools, _, err := u.survey(ctx)
	if err != nil {
		return err
	}
	if !u.yes {
		return fmt.Errorf("this would tear down the pools %v of the cluster at %s: pass --yes", pools, u.config.Host)
	}
	// All are deleted first, or the next pool would take over the nodes of the one before.
	for _, name := range pools {
		pool := &v1alpha1.GPUPool{}
		pool.Name = name
		if err := u.kube.Delete(ctx, pool); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return fmt.Errorf("cannot delete pool %s: %w", name, err)
		}
	}
	for _, name := range pools {
		err = errors.Join(err, cluster.Teardown(ctx, u.kube, name, u.options))
	}
	if err = errors.Join(err, admission.RemovePolicies(ctx, u.objects), admission.RemoveGates(ctx, u.kube)); err != nil {
		return err
	}
	_, held, err := u.survey(ctx)
	if len(held) > 0 {
		fmt.Fprintf(u.out, "These nodes keep their taints and records: %s\n"+
			"To return them to service as they are: gpuward uninstall --yes --release-held\n"+
			"A record that cannot be read is never removed: remove it and its taints with kubectl.\n", strings.Join(held, ", "))
	} else if err == nil {
		fmt.Fprintln(u.out, "No pool is left, and no node has a record of gpuward's.")
	}
	return err
}

// survey also finds the pools that only a node's record remembers.
func (u *uninstall) survey(ctx context.Context) (pools, marked []string, err error) {
	var objects v1alpha1.GPUPoolList
	var nodes corev1.NodeList
	if err := u.kube.List(ctx, &objects); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return nil, nil, fmt.Errorf("cannot list the pools at %s: %w", u.config.Host, err)
	}
	if err := u.kube.List(ctx, &nodes); err != nil {
		return nil, nil, fmt.Errorf("cannot list the nodes at %s: %w", u.config.Host, err)
	}
	names := map[string]bool{}
	for _, pool := range objects.Items {
		names[pool.Name] = true
	}
	for _, node := range nodes.Items {
		r, unreadable := record.Of(&node)
		if r != nil {
			names[r.Pool] = true
		}
		if r != nil || unreadable != nil {
			marked = append(marked, node.Name)
		}
	}
	return slices.Sorted(maps.Keys(names)), marked, nil
}
