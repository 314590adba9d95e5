package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// What a node can wait for that the planner never sees.
const (
	AwaitsRecordReset task.Awaited = "record-reset"
	AwaitsPool        task.Awaited = "pool"
)

// Node is where one node stands.
type Node struct {
	Name string `json:"name"`
	Pool string `json:"pool,omitempty"`
	// Managed is true if a pool in Enforce mode looks after the node.
	Managed bool `json:"managed"`
	// Observed is true if Pool only observes it.
	Observed bool           `json:"observed,omitempty"`
	Phase    v1alpha1.Phase `json:"phase,omitempty"`
	// Out is true if the node has a hold, or one of gpuward's taints.
	Out      bool            `json:"out"`
	Since    time.Time       `json:"since,omitzero"`
	Holds    []contract.Hold `json:"holds"`
	Incident string          `json:"incident,omitempty"`
	Paused   string          `json:"paused,omitempty"`
	// Next is the next step in words, and Until is when time alone may change it.
	Next  string    `json:"next,omitempty"`
	Until time.Time `json:"until,omitzero"`
	// WaitsFor is what a person must do, and Command does it if one command can.
	WaitsFor task.Awaited `json:"waitsFor,omitempty"`
	Command  string       `json:"command,omitempty"`
	// WillEvict names the GPU pods that the step which waits for approval would evict.
	WillEvict string `json:"willEvict,omitempty"`
	// Pending is true if the controller has yet to store these holds.
	Pending bool `json:"pending,omitempty"`
	// Blind says, by source, why the agent of a node in service cannot tell whether it has a fault.
	Blind map[string]string `json:"blind,omitempty"`
	// Versions are what the agent last reported, and Labels those that were asked for.
	Versions contract.Expect   `json:"versions,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`
	// LastPassed is when the node last passed a proof, a burn-in or a rerun.
	LastPassed time.Time `json:"lastPassed,omitzero"`
	// Isolation names the failed Certification for which the node is tested in pairs, the round and its partners.
	Isolation string `json:"isolation,omitempty"`

	// Object is the Node as it was read. Record is what it has stored, and is empty if that is nothing readable.
	Object *corev1.Node   `json:"-"`
	Record *record.Record `json:"-"`
	facts  *plan.NodeState
}

// Assess runs the planner on every node, in memory.
func (s *Snapshot) Assess() []Node {
	nodes := make([]Node, len(s.Nodes))
	for i := range s.Nodes {
		nodes[i] = s.assess(&s.Nodes[i])
	}
	return nodes
}

func (s *Snapshot) assess(object *corev1.Node) Node {
	n := Node{Name: object.Name, Holds: []contract.Hold{}, Paused: plan.PauseOf(object.Annotations), Object: object, Record: &record.Record{}}
	report := cmp.Or(s.Reports[n.Name], &v1alpha1.NodeHealthStatus{})
	n.Versions = contract.Expect{
		Driver: report.DriverVersion, Kernel: cmp.Or(report.Kernel, object.Status.NodeInfo.KernelVersion),
		VBIOS: strings.Join(report.VBIOS, ","), Service: report.Service.Version,
	}
	stored, unreadable := record.Of(object)
	if stored != nil {
		n.Record, n.Pool, n.LastPassed = stored, stored.Pool, stored.LastPassed
		if stored.Isolation != nil {
			n.Isolation = plan.DescribeIsolation(stored.Isolation)
		}
		if incident := stored.OpenIncident(); incident != nil {
			n.Incident = incident.ID
		}
	}
	pool := ownership.Owner(s.Pools, object, n.Pool, len(n.Record.Holds) > 0)
	if pool != nil {
		n.Pool, n.Managed = pool.Name, true
	}
	n.Out = s.tainted(object)
	switch {
	case unreadable != nil:
		n.Next = fmt.Sprintf("the record cannot be read: %v; run the release that wrote it, or reset it", unreadable)
		n.Phase, n.WaitsFor = v1alpha1.PhaseNeedsHuman, AwaitsRecordReset
	case pool == nil:
		n.setHolds(n.Record.Holds)
		if s.unmanaged(&n); n.Out {
			n.WaitsFor = AwaitsPool
		}
	default:
		s.plan(&n, pool)
	}
	if n.facts != nil && n.facts.Pool.Spec.Agent != v1alpha1.AgentNone {
		n.Blind = plan.Watched(plan.BlindSpots(object, s.Reports[n.Name]), n.facts.Pool)
	}
	n.Command = n.command()
	return n
}

func (s *Snapshot) facts(n *Node, pool *v1alpha1.GPUPool) *plan.NodeState {
	changing, _ := record.Of(n.Object) // a copy for the planner
	return plan.New(plan.Inputs{
		Now: s.Now, Node: n.Object, Pool: pool, Health: s.Reports[n.Name], FleetPause: s.Paused,
		CertificationsKnown: true, Runs: remembered(n.Record), Rules: s.rules[pool.Name],
	}, changing)
}

func (s *Snapshot) plan(n *Node, pool *v1alpha1.GPUPool) {
	state := s.facts(n, pool)
	state.Reconcile()
	step := state.Next()
	n.facts, n.Phase, n.Next, n.Until, n.WaitsFor = state, step.Phase, step.Doing, step.Until, state.Awaits(step)
	n.setHolds(state.Record.Holds)
	if a := state.Record.AttemptIn(record.Intended); a != nil && a.NeedsApproval {
		n.WillEvict = strings.TrimPrefix(plan.WillEvict(a, s.Now), "Will evict: ")
	}
	n.Pending = !slices.Equal(state.Record.HoldIDs(), n.Record.HoldIDs())
	if braked := state.SuppressedFindings(); len(braked) > 0 {
		n.WaitsFor, n.Next = task.BreakerReset, "a reset of the breaker quarantines the node for "+strings.Join(braked, ", ")
	}
}

func (s *Snapshot) unmanaged(n *Node) {
	switch pool := ownership.Observer(s.Pools, n.Object); {
	case ownership.OptedOut(n.Object):
		n.Next = "a label opts the node out"
	case pool == nil:
		n.Next = "no pool in Enforce mode looks after the node"
	default:
		n.Pool, n.Observed, n.facts = cmp.Or(n.Pool, pool.Name), true, s.facts(n, pool)
		n.facts.PrepareDryRun(pool)
		_, n.Next = n.facts.DryRun()
	}
}

// remembered stands in for the Certifications, which may be thousands of objects. With runs that list
// nothing, the planner keeps just the holds that the controller has stored, and asks no policy.
func remembered(r *record.Record) []certification.Run {
	var runs []certification.Run
	for _, h := range r.Holds {
		for _, source := range h.Sources {
			runs = append(runs, certification.Run{Namespace: source.Namespace, Name: source.Name, UID: source.UID})
		}
	}
	return runs
}

// StillServes reports whether the node has a hold, and the controller has yet to store any taint for it.
func (n Node) StillServes() bool {
	if !n.Pending || len(n.Holds) == 0 {
		return false
	}
	keys, taints := n.facts.Pool.Spec.Taints, n.Object.Spec.Taints
	return !plan.HasTaint(taints, string(keys.Unverified)) && !plan.HasTaint(taints, string(keys.Quarantined))
}

func (n *Node) setHolds(held []record.Hold) {
	for _, h := range held {
		n.Holds, n.Out = append(n.Holds, contract.Hold{ID: h.ID, Message: h.Message, Since: h.Since, Gate: h.Gate}), true
		if n.Since.IsZero() || h.Since.Before(n.Since) {
			n.Since = h.Since
		}
	}
}

func (n *Node) command() string {
	switch n.WaitsFor {
	case task.Approval:
		return "gpuward approve " + n.Name
	case task.NodeResume:
		return "gpuward resume " + n.Name
	case task.PoolResume:
		return "gpuward resume --pool " + n.Pool
	case task.FleetResume:
		return "gpuward resume --all"
	case task.BreakerReset:
		return "gpuward breaker reset " + n.Pool
	case task.MaintenanceEnd:
		return "gpuward maintenance end " + n.Name
	case AwaitsRecordReset:
		return "gpuward record reset " + n.Name
	default:
		return ""
	}
}

// tainted knows the default keys too, which an admission policy or a node template may still set after its pool has gone.
func (s *Snapshot) tainted(node *corev1.Node) bool {
	keys := []v1alpha1.TaintKey{v1alpha1.TaintUnverified, v1alpha1.TaintQuarantined}
	for i := range s.Pools {
		keys = append(keys, s.Pools[i].Spec.Taints.Unverified, s.Pools[i].Spec.Taints.Quarantined)
	}
	return slices.ContainsFunc(keys, func(key v1alpha1.TaintKey) bool { return plan.HasTaint(node.Spec.Taints, string(key)) })
}
