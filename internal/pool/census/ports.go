package census

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxDomains is the most racks that a loss names. With more, it is the whole pool's.
const maxDomains = 16

// ObservePorts takes in an agent's report, and reports whether the node has just lost its first port or got back its last.
func (r *Fleet) ObservePorts(name string, report *v1alpha1.NodeHealthStatus, now time.Time) (news bool) {
	since, lost := now, report.Hardware != nil && report.Hardware.PortsDown > 0
	for _, f := range report.Findings {
		if !plan.LosesPort(f.Code) || f.Dismissed {
			continue
		}
		lost = true
		// A controller that starts finds old losses, which must not seem to have begun together.
		if now.Sub(f.Since.Time) > together {
			since = f.Since.Time
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.portsLost[name]
	if !lost {
		delete(r.portsLost, name)
	} else if !known {
		r.portsLost[name] = since
	}
	return lost != known
}

// PortLoss is one node's.
type PortLoss struct {
	Domain string
	Since  time.Time
}

// PortLosses are those of a pool's nodes.
func (t *Tally) PortLosses(pool string) (losses []PortLoss) {
	for name, since := range t.portsLost {
		if e := t.entries[name]; e != nil && e.Pool == pool {
			losses = append(losses, PortLoss{e.group.Value().domain, since})
		}
	}
	return losses
}

// NotePorts brings the pool's status up to date. Every replica's planner reads from there whose loss is shared.
func NotePorts(pool *v1alpha1.GPUPool, losses []PortLoss, members budget.Census, now time.Time) {
	nodes, domains := sharedPortLoss(pool, losses, members)
	old := pool.Status.PortsLost
	switch {
	case pool.Spec.Faults.Sources.Mode(v1alpha1.FaultSourceNetwork) != v1alpha1.SourceAct:
		pool.Status.PortsLost = nil
	case nodes > 0 && old == nil:
		pool.Status.PortsLost = &v1alpha1.PortsLost{Since: seconds(now), Nodes: int32(nodes), Domains: domains}
	case nodes > 0:
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Domains, domains))))
		if len(old.Domains) == 0 || len(domains) == 0 || len(all) > maxDomains {
			all = nil
		}
		pool.Status.PortsLost = &v1alpha1.PortsLost{Since: old.Since, Nodes: max(old.Nodes, int32(nodes)), Domains: all}
	case old == nil:
	case old.Ended == nil:
		old.Ended = new(seconds(now))
	case !now.Before(PortLossEnds(old)):
		pool.Status.PortsLost = nil
	}
}

// PortLossEnds is when a loss that has ended is no longer shown.
func PortLossEnds(lost *v1alpha1.PortsLost) time.Time { return lost.Ended.Add(together) }

// sharedPortLoss counts the nodes that have lost ports together, and names their racks unless others have too. A switch
// seldom serves exactly one rack, so a few of its nodes are enough.
func sharedPortLoss(pool *v1alpha1.GPUPool, losses []PortLoss, members budget.Census) (nodes int, domains []string) {
	byDomain := map[string][]PortLoss{}
	for _, loss := range losses {
		byDomain[loss.Domain] = append(byDomain[loss.Domain], loss)
	}
	for _, domain := range slices.Sorted(maps.Keys(byDomain)) {
		threshold := 3
		if members.DomainSize(domain) <= 4 {
			threshold = 2
		}
		if near := len(mostTogether(byDomain[domain])); domain != "" && near >= threshold {
			nodes, domains = nodes+near, append(domains, domain)
		}
	}
	all := mostTogether(losses)
	elsewhere := slices.ContainsFunc(all, func(loss PortLoss) bool { return !slices.Contains(domains, loss.Domain) })
	if len(domains) > maxDomains || (elsewhere && len(all) >= max(min(members.Size, budget.BreakerThreshold(pool.Spec.Breaker, members.Size)), 2)) {
		return max(nodes, len(all)), nil
	}
	return nodes, domains
}

func mostTogether(losses []PortLoss) (most []PortLoss) {
	slices.SortFunc(losses, func(a, b PortLoss) int { return a.Since.Compare(b.Since) })
	for first, last := 0, 0; last < len(losses); last++ {
		for losses[last].Since.Sub(losses[first].Since) > together {
			first++
		}
		if last-first >= len(most) {
			most = losses[first : last+1]
		}
	}
	return most
}

// DescribePorts words the pool's shared loss of ports, or is empty if it has none.
func DescribePorts(pool *v1alpha1.GPUPool) string {
	lost := pool.Status.PortsLost
	if lost == nil || lost.Ended != nil {
		return ""
	}
	where := ""
	if per := pool.Spec.Budget.Per; per != nil && len(lost.Domains) > 0 {
		where = fmt.Sprintf(" with %s=%s", per.Label, strings.Join(lost.Domains, ", "))
	}
	return fmt.Sprintf("%d nodes%s lost network ports together at %s; look at their switch. They return to service with their ports",
		lost.Nodes, where, lost.Since.UTC().Format(time.RFC3339))
}
