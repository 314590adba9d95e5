package status

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpuward/gpuward/internal/certification/scores"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/workflows/contract"
)

// CheckTestable says why certify would have nothing to run.
func (n Node) CheckTestable() error {
	pool := n.facts.Pool
	if waiting := plan.Isolations(n.Record, pool); len(waiting) > 0 && !n.facts.Rerunnable() {
		return fmt.Errorf("it has failed with other nodes; run gpuward certify --isolate %s/%s", waiting[0].Namespace, waiting[0].Name)
	}
	if pool.Spec.Proof == nil && pool.Spec.BurnIn == nil && !n.facts.Rerunnable() {
		return fmt.Errorf("pool %s has no test; give it a burnIn or a proof", pool.Name)
	}
	return nil
}

// Isolations returns one for each multi-node variant by which a Certification holds nodes.
func (s *Snapshot) Isolations(name string) (found []contract.Isolation, err error) {
	for _, n := range s.Assess() {
		if !n.Managed {
			continue
		}
		for _, i := range plan.Isolations(n.Record, s.Pool(n.Pool)) {
			if (i.Name == name || i.Namespace+"/"+i.Name == name) && !slices.Contains(found, i) {
				found = append(found, i)
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no node is held for a multi-node test of a Certification %q; gpuward explain NODE names the one that holds a node", name)
	}
	if slices.ContainsFunc(found, func(i contract.Isolation) bool { return i.Namespace != found[0].Namespace }) {
		return nil, fmt.Errorf("several namespaces have a Certification %q; give NAMESPACE/NAME", name)
	}
	return found, nil
}

// Score is one number that tests report, on the nodes of one pool and GPU model.
type Score struct {
	Pool  string `json:"pool"`
	Model string `json:"model,omitempty"`
	Name  string `json:"name"`
	scores.Spread
	// Values are by node.
	Values   map[string]float64 `json:"values"`
	Outliers []string           `json:"outliers,omitempty"`
}

// Scores are ordered by pool, model and name. Those of another Job or driver stand apart.
func (s *Snapshot) Scores() []Score {
	groups := map[[4]string]map[string]float64{}
	for _, n := range s.Assess() {
		for name, value := range n.Record.Scores {
			key := [4]string{n.Pool, "", name, n.Record.ScoredBy}
			if len(n.Record.Inventory) > 0 {
				key[1] = n.Record.Inventory[0].Model
			}
			if groups[key] == nil {
				groups[key] = map[string]float64{}
			}
			groups[key][n.Name] = value
		}
	}
	all := []Score{}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b [4]string) int { return slices.Compare(a[:], b[:]) }) {
		values := groups[key]
		score := Score{Pool: key[0], Model: key[1], Name: key[2], Values: values, Spread: scores.SpreadOf(slices.Collect(maps.Values(values)))}
		score.Outliers = slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(node string) bool { return !score.Outlier(score.Name, values[node]) })
		all = append(all, score)
	}
	return all
}
