package edit

import (
	"slices"
	"sync"

	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// policyCache keeps each pool's CEL compiled.
type policyCache struct {
	mu    sync.Mutex
	pools map[string]compiled
}

type compiled struct {
	policySource []v1alpha1.Policy
	ruleSource   []v1alpha1.FaultRule
	policies     *policy.Set
	rules        *policy.Rules
}

func (p *policyCache) get(pool *v1alpha1.GPUPool) (*policy.Set, *policy.Rules) {
	p.mu.Lock()
	defer p.mu.Unlock()
	have, status := p.pools[pool.Name], &pool.Status
	if have.policies == nil || !slices.Equal(have.policySource, status.Policies) || !slices.Equal(have.ruleSource, status.FaultRules) {
		// What another release has accepted may not compile here. It then fails on use, and is reported there.
		have = compiled{policySource: status.Policies, ruleSource: status.FaultRules}
		have.policies, _ = policy.Compile(status.Policies)
		have.rules, _ = policy.CompileRules(status.FaultRules)
		if p.pools == nil {
			p.pools = map[string]compiled{}
		}
		p.pools[pool.Name] = have
	}
	return have.policies, have.rules
}
