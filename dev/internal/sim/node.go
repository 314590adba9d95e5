package sim

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const gpusPerHost = 2

// node is a Node with all that Kubernetes has about it, and the controller's edits of it.
type node struct {
	*world
	// object is replaced by each write, and never changed.
	object *corev1.Node
	report *v1alpha1.NodeHealthStatus
	pods   []corev1.Pod
	runs   []certification.Run
	// verdict is that of gpuward's own test, once it has ended.
	verdict record.TestVerdict
	host    *host

	// machine is what the controller remembers apart from the record, as JSON.
	machine []byte
	member  budget.Member
	// notes are all that the planner has announced.
	notes []record.Entry
	watch alarm
	// deadline is for the step's Until, and so outlasts the looks in between.
	deadline alarm
}

// join registers a node whose host has just started.
func (w *world) join(name string) *node {
	n := &node{world: w, object: &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(w.now), Labels: map[string]string{labelSelected: "true"},
	}}}
	n.watch = alarm{clock: &w.clock, do: n.hold}
	n.deadline = alarm{clock: &w.clock, do: n.hold}
	n.object.Status.Allocatable = corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(gpusPerHost, resource.DecimalSI)}
	n.object.Status.Capacity = n.object.Status.Allocatable
	w.nodes = append(w.nodes, n)
	n.host = newHost(n)
	return n
}

func (n *node) name() string { return n.object.Name }

func (n *node) phase() v1alpha1.Phase { return v1alpha1.Phase(n.object.Labels[v1alpha1.LabelPhase]) }

func (n *node) record() *record.Record {
	r, err := record.Of(n.object)
	if err != nil {
		n.fail("%s: %v", n.name(), err)
	}
	return r
}

func (n *node) touch() { n.watch.set(watchLag) }

// change is a write by anybody but gpuward.
func (n *node) change(do func(*corev1.Node)) {
	changed := n.object.DeepCopy()
	do(changed)
	n.store(changed)
}

func (n *node) store(changed *corev1.Node) {
	before := n.object
	n.object = changed
	n.remember(before)
	n.onWrite(n)
	n.touch()
	n.host.poll()
}

func (n *node) setCondition(kind corev1.NodeConditionType, status corev1.ConditionStatus) {
	n.change(func(o *corev1.Node) {
		others := slices.DeleteFunc(o.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
		condition := corev1.NodeCondition{Type: kind, Status: status, LastTransitionTime: metav1.NewTime(n.now.Add(n.host.hostSkew).Truncate(time.Second))}
		o.Status.Conditions = slices.Concat(others, []corev1.NodeCondition{condition})
		if kind == corev1.NodeReady && status == corev1.ConditionTrue {
			o.Status.NodeInfo.BootID = n.host.BootID()
		}
	})
}

// hold is the look that the controller takes ahead of any workflow.
func (n *node) hold() {
	if n.controllerDown {
		return
	}
	s, step := n.edit(plan.Run{}, nil)
	if s == nil {
		return
	}
	if !step.Until.IsZero() {
		n.deadline.set(step.Until.Sub(s.Now) + time.Millisecond)
	}
	n.onHold(n, wake.Need{Step: step, Fingerprint: s.Fingerprint(step), LastWrite: s.Record.LastWrite})
}

// edit stands in for package edit. It returns no state for a node that the pool has let go.
func (n *node) edit(run plan.Run, change plan.Change) (*plan.NodeState, task.Step) {
	n.now = n.now.Add(time.Millisecond)
	inputs := plan.Inputs{
		Now: n.controllerTime(), Node: n.object, Pool: n.pool, Health: n.report, FleetPause: n.fleetPause, LossShared: n.losses.Shared(n.name()),
		CertificationsKnown: true, Runs: certification.Reduce(slices.Clone(n.runs), n.controllerTime()), Policies: policies, Rules: rules,
	}
	r := n.record()
	inputs.Machine, inputs.Leaving = n.standing(r)
	if r == nil && inputs.Leaving {
		return nil, task.Step{Do: task.Done}
	}
	if r != nil && r.OpenTest() != nil && r.TestRun.State == record.Started {
		inputs.TestVerdict = n.verdict
	}
	s := plan.New(inputs, r)
	step, err := s.Edit(change)
	metadata, writeErr := s.Write(step, run)
	if err = cmp.Or(err, writeErr); err != nil {
		n.fail("%s: %v", n.name(), err)
	}
	if metadata.DiffersFrom(n.object) {
		n.write(s, metadata)
	}
	if w := s.Withdrawn; w != nil {
		for _, key := range w.Histories {
			n.histories[key].Remove(w.Repair)
		}
	}
	if !s.NeedsBreakerCount {
		return s, step
	}
	budget.CountFault(n.pool, n.name(), len(n.nodes), s.Now)
	if budget.BreakerOpen(n.pool) {
		n.poolChanged()
	}
	return n.edit(run, nil)
}

func (n *node) write(s *plan.NodeState, metadata plan.DesiredMetadata) {
	changed := *n.object
	changed.Spec.Taints, changed.Labels, changed.Annotations = metadata.Taints, metadata.Labels, metadata.Annotations
	n.notes = append(n.notes, s.Notes...)
	n.member.Name = n.name()
	n.member.Ticket, n.member.Queued = plan.Ticket(s.Record)
	n.member.Planned = s.Record.Turn.Ticket != ""
	n.member.Group, n.member.GroupSize = "", 0
	if w := s.Record.Work; w.Is(record.WorkQueued) {
		n.member.Group, n.member.GroupSize = w.Group, w.GroupSize
	}
	n.host.follow(s.Record)
	n.store(&changed)
	n.poolSync.set(watchLag)
}
