// Package doctor looks for what keeps gpuward from working in a cluster. It changes nothing.
// The JSON of its types is a promise to users.
package doctor

import (
	"context"
	"fmt"
	"slices"

	temporal "go.temporal.io/sdk/client"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/cli/status"
)

// Result is how a check came out.
type Result string

// The results of a check. Unknown means that it could not be made.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Failed  Result = "failed"
	Unknown Result = "unknown"
)

// Check is one question with its answer. Each problem names the object, the cause and the way out.
type Check struct {
	Name     string   `json:"name"`
	Result   Result   `json:"result"`
	Problems []string `json:"problems"`
}

// Report always has the same checks, in the same order.
type Report struct {
	Checks []Check `json:"checks"`
}

// Failed reports whether any check has.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Result == Failed })
}

// Doctor examines one installation. KubeErr and TemporalErr say why there is no such connection.
type Doctor struct {
	Kube                 client.Client
	Temporal             temporal.Client
	KubeErr, TemporalErr error
	// Namespace is the controller's in Kubernetes.
	Namespace, TemporalNamespace string

	snapshot *status.Snapshot
	nodes    []status.Node
}

// Examine makes every check that the connections allow.
func (d *Doctor) Examine(ctx context.Context) Report {
	if d.KubeErr == nil {
		d.snapshot, d.KubeErr = status.Load(ctx, d.Kube, status.Scope{})
	}
	if d.KubeErr == nil {
		d.nodes = d.snapshot.Assess()
	}
	report := Report{Checks: []Check{connection("kubernetes", d.KubeErr), connection("temporal", d.TemporalErr)}}
	for _, c := range []struct {
		name     string
		severity Result
		possible bool
		find     func(context.Context) ([]string, error)
	}{
		{"your-permissions", Warning, d.Kube != nil, d.ownPermissions},
		{"controller-permissions", Failed, d.KubeErr == nil, d.controllerPermissions},
		{"controller", Failed, d.TemporalErr == nil, d.controller},
		{"leader", Failed, d.KubeErr == nil, d.leader},
		{"search-attributes", Warning, d.TemporalErr == nil, d.searchAttributes},
		{"pools", Failed, d.KubeErr == nil, d.pools},
		{"agents", Failed, d.KubeErr == nil, d.silentAgents},
		{"stranded-nodes", Failed, d.KubeErr == nil, d.strandedNodes},
		{"daemonsets", Warning, d.KubeErr == nil, d.daemonSets},
		{"karpenter", Warning, d.KubeErr == nil, d.karpenter},
		{"cluster-autoscaler", Warning, d.KubeErr == nil, d.clusterAutoscaler},
		{"temporal-version", Warning, d.TemporalErr == nil, d.temporalVersion},
		{"controller-pods", Failed, d.KubeErr == nil, d.controllerPods},
		{"controller-placement", Warning, d.KubeErr == nil, d.controllerPlacement},
		{"deployments", Warning, d.KubeErr == nil, d.vitalDeployments},
		{"unwatched-nodes", Warning, d.KubeErr == nil, d.unwatchedNodes},
		{"rungs", Warning, d.KubeErr == nil, d.rungs},
		{"gpu-count", Warning, d.KubeErr == nil, d.gpuCount},
		{"rdma-ports", Warning, d.KubeErr == nil, d.portCount},
		{"stored-holds", Failed, d.KubeErr == nil, d.unstoredHolds},
		{"certification-namespaces", Warning, d.KubeErr == nil, d.certificationNamespaces},
		{"bmcs", Warning, d.KubeErr == nil, d.bmcs},
	} {
		check := Check{Name: c.name, Result: Unknown, Problems: []string{}}
		if c.possible {
			switch problems, err := c.find(ctx); {
			case err != nil:
				check.Problems = []string{fmt.Sprintf("cannot tell: %v", err)}
			case len(problems) > 0:
				check.Result, check.Problems = c.severity, problems
			default:
				check.Result = OK
			}
		}
		report.Checks = append(report.Checks, check)
	}
	return report
}

func connection(name string, err error) Check {
	if err != nil {
		return Check{Name: name, Result: Failed, Problems: []string{err.Error()}}
	}
	return Check{Name: name, Result: OK, Problems: []string{}}
}
