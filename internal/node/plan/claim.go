package plan

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// claim makes the record of a node that has none: it goes on from what is remembered, adopts the node, or enrolls it.
func (s *NodeState) claim() {
	if s.Record != nil {
		s.Record.Pool = s.Pool.Name
		return
	}
	s.Record = &record.Record{Version: record.Version, UID: string(s.Node.UID), Pool: s.Pool.Name, NeverReady: !s.ready()}
	recalled, predates := s.recall(), ownership.Predates(s.Node, s.Pool)
	switch gated := HasTaint(s.Node.Spec.Taints, string(s.Pool.Spec.Taints.Unverified)); {
	case recalled && s.Machine.UID == s.Record.UID:
		s.resume()
	case predates && !gated:
		s.adopt()
	default:
		if predates {
			s.warnOfForeignGate()
		}
		s.closeGate(contract.WorkflowEnrollment, "the node has joined pool "+s.Pool.Name)
	}
}

func (s *NodeState) adopt() {
	// What was logged while the pool enforced counts, however late the node is taken in. That time has whole seconds.
	s.Record.Adopted = earliest(s.Now, s.Pool.Status.EnforcingSince.UTC().Add(time.Second))
	s.Record.VerifiedBoot, s.Record.OldLines = s.boot(), &record.OldLines{}
	s.note(record.ReasonAdopted, "the node was there before pool %s began to enforce", s.Pool.Name)
}

// resume takes the same Node in where its last record left it. Reconcile then sees whether it has rebooted since.
func (s *NodeState) resume() {
	s.Record.VerifiedBoot, s.Record.Driver = s.Machine.VerifiedBoot, s.Machine.Driver
	s.Record.NeverReady = false
	if s.Machine.Verifying != "" {
		s.closeGate(s.Machine.Verifying, "its verification had not ended")
	}
}

// recall takes over what is remembered under the node's name, and reports whether that includes its holds.
func (s *NodeState) recall() bool {
	m, r := s.Machine, s.Record
	if m == nil {
		return false
	}
	id, sameNode := record.SystemID(s.Node.Status.NodeInfo.SystemUUID), m.UID == r.UID
	// A new mainboard may carry the same GPUs, so only the agent's report tells whose these are.
	r.Inventory, r.InventoryInDoubt = m.Inventory, m.InventoryInDoubt || (!sameNode && (id == "" || id != m.SystemUUID))
	if !sameNode && id != "" && m.SystemUUID != "" && id != m.SystemUUID {
		return false
	}
	r.LastGood, r.LastGoodDriver, r.BadVersions = m.LastGood, m.LastGoodDriver, m.BadVersions
	r.Answered, r.RepeatCountResetAt = m.Answered, m.RepeatCountResetAt
	r.Troubles, r.Slow = m.Troubles, m.Slow
	if m.Term == "" {
		return false
	}
	if m.VerifiedBoot == s.boot() {
		r.Adopted, r.OldLines, r.Dismissed = m.Adopted, m.OldLines, m.Dismissed
	}
	r.Flaps, s.Pause = m.Flaps, cmp.Or(s.Pause, m.Paused)
	s.recallMarks(m)
	for _, h := range m.Holds {
		s.recallHold(h, sameNode)
	}
	s.recallWork(m)
	s.recalled = len(m.Holds) > 0
	if len(r.HoldsOf(record.Fault)) > 0 {
		s.askProof(v1alpha1.AfterRepair) // one may have been under way
	}
	if held := r.HoldIDs(); len(held) > 0 {
		s.warn(record.ReasonRecalled, "the node has lost its record, and is held again for %s", strings.Join(held, ", "))
	} else if sameNode {
		s.note(record.ReasonRecalled, "the node goes on from its last record")
	}
	return true
}

// settleInventory drops the GPUs of an earlier Node of this name if the first report has none of them.
func (s *NodeState) settleInventory() {
	r, report := s.Record, s.report()
	if !r.InventoryInDoubt || report == nil || report.GPUsUnknown != "" || len(report.GPUs) == 0 {
		return
	}
	if len(s.missingGPUs(report)) == len(r.Inventory) {
		r.Inventory = nil
	}
	r.InventoryInDoubt = false
}

// recallMarks takes back those of gpuward's changes that the Node still has, so that they are undone in the end.
func (s *NodeState) recallMarks(m *record.Machine) {
	maps.DeleteFunc(m.Labels, func(key, _ string) bool { return s.Node.Labels[key] == "" })
	maps.DeleteFunc(m.Annotations, func(key, _ string) bool { return s.Node.Annotations[key] == "" })
	s.Record.Labels, s.Record.Annotations = m.Labels, m.Annotations
	s.Record.OutOfService, s.Record.PodsMarked = m.OutOfService, m.PodsMarked
	if HasTaint(s.Node.Spec.Taints, m.Quarantine.Key) {
		s.Record.Quarantine = m.Quarantine
	}
}

// recallHold also brings back the annotation by which a person has asked for the hold.
func (s *NodeState) recallHold(h record.Hold, sameNode bool) {
	switch {
	case h.Kind == record.Maintenance:
		h.NotBefore = s.Now.Add(schedulerMargin)
		if !h.Noticed {
			s.restoreAnnotation(v1alpha1.AnnotationMaintenance, h.Message)
		}
	case h.Code == codeReported:
		s.restoreAnnotation(v1alpha1.AnnotationReport, h.Message)
	case h.Code == codeCondition:
		h.AwaitsCondition = h.AwaitsCondition || !sameNode
	}
	s.Record.Put(h)
}

func (s *NodeState) restoreAnnotation(key, value string) {
	if _, has := s.Node.Annotations[key]; !has {
		s.restored = labels.Merge(s.restored, labels.Set{key: value})
	}
}

// annotation reads the Node as this edit will leave it.
func (s *NodeState) annotation(key string) (string, bool) {
	if value, restored := s.restored[key]; restored {
		return value, true
	}
	value, has := s.Node.Annotations[key]
	return value, has
}

// warnOfForeignGate is for a node that has the gate's key where no node template or policy explains that.
func (s *NodeState) warnOfForeignGate() {
	key := string(s.Pool.Spec.Taints.Unverified)
	if key != v1alpha1.TaintUnverified && s.Node.Annotations[v1alpha1.AnnotationGatedOnAdmission] != key {
		s.warn(record.ReasonForeignTaint,
			"the node already has the taint %s, and loses it once it is verified; if that taint is not gpuward's, change the pool's taints.unverified", key)
	}
}
