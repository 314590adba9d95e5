// Package plan makes every decision about one node. It does no I/O: the caller loads the Inputs and the record,
// calls Reconcile and perhaps one transition, and writes the record and the DesiredMetadata back in one patch.
package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Inputs are what has been read of a node at one moment. The planner changes nothing that they point to.
type Inputs struct {
	Now  time.Time
	Node *corev1.Node
	// Pool is nil if no pool looks after the node any more.
	Pool *v1alpha1.GPUPool
	// Leaving is true if Pool is about to give the node up. It does so once what is running has ended.
	Leaving bool
	// Health is the agent's report, of whichever boot, or nil.
	Health *v1alpha1.NodeHealthStatus
	// Machine is what is remembered under the name of a Node that has no record, or nil. The planner may change it.
	Machine *record.Machine
	// LossShared is true if many nodes of the pool, or a whole rack, lost readiness when this one did.
	LossShared bool
	// FleetPause says who paused every pool, and why. Empty means not paused.
	FleetPause string

	// CertificationsKnown is false until Runs is complete. Nothing is released before then.
	CertificationsKnown bool
	Runs                []certification.Run
	Policies            *policy.Set
	Rules               *policy.Rules
	// TestVerdict is empty while the open test runs.
	TestVerdict record.TestVerdict
	TestMessage string
}

// Effects are what the planner wants done beside storing the record.
type Effects struct {
	// Notes are the history entries that this edit has added. Each becomes an Event.
	Notes []record.Entry
	// NeedsBreakerCount is true if a new fault must be put to the pool's breaker.
	NeedsBreakerCount bool
	// PolicyError is set if a certification policy failed on this node, and RuleError if a fault rule did.
	PolicyError, RuleError error
	// Pause is what the Node's pause annotation should say. It begins as what that does say.
	Pause string

	// Withdrawn is set if an attempt that never ran must be taken out of the GPUs' histories.
	Withdrawn *Withdrawal

	// restored are the annotations that the Node has lost with its record.
	restored map[string]string
	// queued is true while a verification waits for its turn. Its agent need not poll yet.
	queued bool
	// removeReport removes a person's report from the Node, and unmanaged all that gpuward has put there.
	removeReport, unmanaged bool
}

// NodeState is one edit of a node.
type NodeState struct {
	Inputs
	// Record is nil if the Node has none. Reconcile then makes one.
	Record *record.Record
	Effects

	certified certification.Decision
	// recalled is true in the edit that brings a lost record's holds back.
	recalled bool
}

// New begins an edit.
func New(inputs Inputs, r *record.Record) *NodeState {
	return &NodeState{Inputs: inputs, Record: r, Effects: Effects{Pause: PauseOf(inputs.Node.Annotations)}}
}

// report returns the agent's report if it is of this boot, and the pool uses the agent.
func (s *NodeState) report() *v1alpha1.NodeHealthStatus {
	if !s.hasAgent() || s.Health == nil || s.Health.BootID != s.boot() {
		return nil
	}
	return s.Health
}

func (s *NodeState) hasAgent() bool { return s.Pool.Spec.Agent != v1alpha1.AgentNone }

func (s *NodeState) boot() string { return s.Node.Status.NodeInfo.BootID }

func (s *NodeState) ready() bool { return Ready(s.Node) }

func (s *NodeState) deleting() bool { return s.Node.DeletionTimestamp != nil }

// Ready reports whether the kubelet says so.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Resource is the name under which the node's GPUs are allocatable, or "".
func (s *NodeState) Resource() string { return ptr.Deref(s.Pool.Spec.ResourceName, "") }

// Stack describes the software of the pool's GPU vendor.
func (s *NodeState) Stack() *stack.Stack { return stack.For(s.Resource()) }

// hold returns the one hold of a kind whose name is also its id, or nil.
func (s *NodeState) hold(kind record.Kind) *record.Hold { return s.Record.Hold(string(kind)) }

func (s *NodeState) gate() *record.Hold { return s.hold(record.Unverified) }

// PauseOf returns who paused an object and why, or "".
func PauseOf(annotations map[string]string) string {
	value, paused := annotations[v1alpha1.AnnotationPaused]
	value = text.Line(value, 256)
	if paused && value == "" {
		return "no reason given"
	}
	return value
}

// note adds a line to the node's history.
func (s *NodeState) note(reason, format string, args ...any) {
	s.add(record.Entry{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// warn adds a line that a person should see.
func (s *NodeState) warn(reason, format string, args ...any) {
	s.add(record.Entry{Reason: reason, Message: fmt.Sprintf(format, args...), Warning: true})
}

func (s *NodeState) add(entry record.Entry) {
	entry.At, entry.Message = s.Now, text.Line(entry.Message, record.MaxMessage)
	s.Notes = append(s.Notes, entry)
	s.Record.History = append(s.Record.History, entry)
}

// earliest returns the first of the times that are set.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
