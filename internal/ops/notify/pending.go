// Package notify tells a webhook what waits for a person. It works from the Nodes and the pools as
// they stand, and from a ledger of what has been told, so it needs no Temporal and a crash loses nothing.
package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The reasons of a pending action.
const (
	BreakerOpened       = "BreakerOpened"
	ReadinessLost       = "ReadinessLost"
	PortsLost           = "PortsLost"
	NeedsHuman          = record.ReasonNeedsHuman
	ApprovalNeeded      = record.ReasonApprovalNeeded
	DrainBlocked        = "DrainBlocked"
	CertificationFailed = "CertificationFailed"
	RolloutPaused       = "RolloutPaused"
	NoNodeBlamed        = "NoNodeBlamed"
	BurnInStopped       = "BurnInStopped"
)

// reasons has the gravest first.
var reasons = []string{
	BreakerOpened, ReadinessLost, PortsLost, RolloutPaused, NoNodeBlamed, BurnInStopped, NeedsHuman, ApprovalNeeded, DrainBlocked, CertificationFailed,
}

// PendingAction is one thing that waits for a person.
type PendingAction struct {
	Reason  string    `json:"reason"`
	Pool    string    `json:"pool"`
	Node    string    `json:"node,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Message string    `json:"message"`
	// Command is what a person can type, and URL leads to the run in Temporal's web UI.
	Command string `json:"command,omitempty"`
	URL     string `json:"url,omitempty"`
	// workflow is the id of that run, unless it is the node's.
	workflow string
	// key stays the same for as long as the action is pending.
	key string
}

// PendingActions returns all that waits for a person, the gravest first.
func PendingActions(pools []v1alpha1.GPUPool, nodes []corev1.Node) []PendingAction {
	var matters []PendingAction
	for i := range pools {
		pool := &pools[i]
		if budget.BreakerOpen(pool) && pool.Status.Breaker.OpenedAt != nil {
			matters = append(matters, breakerAction(pool))
		}
		for _, m := range pool.Status.Matters {
			matters = append(matters, PendingAction{
				Reason: m.Reason, Pool: pool.Name, Since: m.Since.UTC(), Message: m.Message, Command: m.Command, workflow: m.Workflow,
				key: text.Digest(m.Workflow, fmt.Sprint(m.Since.Unix())),
			})
		}
		if lost := pool.Status.ReadinessLost; lost != nil {
			matters = append(matters, PendingAction{
				Reason: ReadinessLost, Pool: pool.Name, Since: lost.Since.UTC(), Message: census.DescribeLoss(pool),
				key: text.Digest(string(pool.UID), ReadinessLost, fmt.Sprint(lost.Since.Unix())),
			})
		}
		if lost, message := pool.Status.PortsLost, census.DescribePorts(pool); message != "" {
			matters = append(matters, PendingAction{
				Reason: PortsLost, Pool: pool.Name, Since: lost.Since.UTC(), Message: message,
				key: text.Digest(string(pool.UID), PortsLost, fmt.Sprint(lost.Since.Unix())),
			})
		}
	}
	for i := range nodes {
		if m, waits := nodeAction(&nodes[i], pools); waits {
			matters = append(matters, m)
		}
	}
	for i := range matters {
		matters[i].Command = cmp.Or(matters[i].Command, matters[i].command())
	}
	slices.SortFunc(matters, func(a, b PendingAction) int {
		return cmp.Or(slices.Index(reasons, a.Reason)-slices.Index(reasons, b.Reason), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Node, b.Node))
	})
	return matters
}

func (a PendingAction) command() string {
	switch {
	case a.Reason == ApprovalNeeded:
		return "gpuward approve " + a.Node
	case a.Reason == BreakerOpened:
		return "gpuward breaker reset " + a.Pool
	case a.Node == "":
		return "gpuward status --pool " + a.Pool
	}
	return "gpuward explain " + a.Node
}

func breakerAction(pool *v1alpha1.GPUPool) PendingAction {
	breaker := pool.Status.Breaker
	return PendingAction{
		Reason: BreakerOpened,
		Pool:   pool.Name,
		Since:  breaker.OpenedAt.UTC(),
		Message: fmt.Sprintf(
			"%d nodes faulted within %s, so no disruptive step starts until the breaker is reset",
			len(breaker.Faults),
			budget.Window(pool),
		),
		key: text.Digest(string(pool.UID), fmt.Sprint(breaker.OpenedAt.Unix()), breaker.Reset),
	}
}

// mayWait spares the decoding of a settled node's record, and keeps a wave of verifications from waking the notifier.
func mayWait(node *corev1.Node) bool {
	phase := v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])
	// A reboot gates a node whose record is unreadable, and leaves its phase as it was.
	rebooted := node.Annotations[v1alpha1.AnnotationVerifiedBoot] != node.Status.NodeInfo.BootID
	if phase == v1alpha1.PhaseVerifying || (phase == v1alpha1.PhaseReady && rebooted) {
		_, unreadable := record.Of(node)
		return unreadable != nil
	}
	return phase != "" && phase != v1alpha1.PhaseReady
}

func unreadableAction(node *corev1.Node, pools []v1alpha1.GPUPool, cause error) (PendingAction, bool) {
	pool := ownership.Owner(pools, node, "", false)
	if pool == nil {
		return PendingAction{}, false
	}
	return PendingAction{
		Reason: NeedsHuman, Pool: pool.Name, Node: node.Name, key: text.Digest(string(node.UID), "unreadable"),
		Message: "the record cannot be read: " + text.Line(cause.Error(), 300) + "; run the release that wrote it, or gpuward record reset " + node.Name,
	}, true
}

func nodeAction(node *corev1.Node, pools []v1alpha1.GPUPool) (PendingAction, bool) {
	if !mayWait(node) {
		return PendingAction{}, false
	}
	r, unreadable := record.Of(node)
	if unreadable != nil {
		return unreadableAction(node, pools, unreadable)
	}
	if r == nil || len(r.Holds) == 0 {
		return PendingAction{}, false
	}
	oldest := slices.MinFunc(r.Holds, func(a, b record.Hold) int { return a.Since.Compare(b.Since) })
	m, held := PendingAction{Pool: r.Pool, Node: node.Name, Since: oldest.Since}, "held for "+oldest.ID+": "+oldest.Message
	a, asked := r.AttemptIn(record.Intended), plan.ApprovalRequest(node.Name, r)
	var failed *record.Hold
	if i := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == r.Pool }); i >= 0 {
		failed = plan.AwaitsPass(r, &pools[i])
	}
	switch {
	case node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman):
		m.Reason, m.key, m.Message = NeedsHuman, text.Digest(r.UID, oldest.Since.UTC().String()), describe(latest(r, NeedsHuman).Message, held)
	case asked != "":
		m.Reason, m.key, m.Message = ApprovalNeeded, text.Digest(r.UID, a.ID), describe(asked, held)
		m.Message = strings.TrimSuffix(m.Message+". "+text.Line(plan.WillEvict(a, time.Now()), 512), ". ")
	case plan.BlockedDrain(r) != nil:
		m.Reason, m.key = DrainBlocked, text.Digest(r.UID, a.ID, DrainBlocked)
		m.Message = describe(fmt.Sprintf("the drain for the %s is blocked by %s", a.Action, a.Blocker), held)
	case failed != nil:
		m.Reason, m.key = CertificationFailed, text.Digest(r.UID, failed.ID, failed.Since.UTC().String())
		m.Message = describe("only a Certification that passes, or clear, releases the node", "held for "+failed.ID+": "+failed.Message)
	}
	return m, m.Reason != ""
}

func describe(what, held string) string {
	if what == "" { // the history has moved on
		return text.Line(held, 300)
	}
	return text.Line(what, 512) + " (" + text.Line(held, 300) + ")"
}

// latest returns the newest entry of the history that has this reason, or an empty one.
func latest(r *record.Record, reason string) record.Entry {
	for _, entry := range slices.Backward(r.History) {
		if entry.Reason == reason {
			return entry
		}
	}
	return record.Entry{}
}
