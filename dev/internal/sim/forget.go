package sim

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// labelSelected stands for the labels by which the pool selects a node.
const labelSelected = "selected"

// replace leaves the Node only the pool's label, as kubectl replace does with a short manifest.
func (n *node) replace() {
	n.change(func(o *corev1.Node) {
		o.Labels, o.Annotations, o.Spec.Taints = map[string]string{labelSelected: o.Labels[labelSelected]}, nil, nil
	})
}

// registerAgain deletes the Node, and has the kubelet create another.
func (n *node) registerAgain() {
	// A condition that has raised no hold leaves no trace, so its detector is taken to post it at once.
	unheld := n.host.broken && (n.record() == nil || n.record().Hold("condition:Broken") == nil)
	n.change(func(o *corev1.Node) {
		o.ObjectMeta = metav1.ObjectMeta{
			Name: o.Name, UID: types.UID(fmt.Sprint(o.Name, "-", n.now.UnixMilli())), CreationTimestamp: metav1.NewTime(n.now),
			Labels: map[string]string{labelSelected: "true"},
		}
		o.Spec.Taints = nil
		o.Status.Conditions = slices.DeleteFunc(o.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type != corev1.NodeReady && !unheld })
	})
	n.after(time.Minute, func() {
		status := corev1.ConditionFalse
		if n.host.broken {
			status = corev1.ConditionTrue
		}
		n.setCondition("Broken", status)
	})
}

func (n *node) label(key, value string) {
	n.change(func(o *corev1.Node) { metav1.SetMetaDataLabel(&o.ObjectMeta, key, value) })
}

func (n *node) annotate(key, value string) {
	n.change(func(o *corev1.Node) { metav1.SetMetaDataAnnotation(&o.ObjectMeta, key, value) })
}

// removeGPU takes the last GPU out while the host is off. It returns what puts it back.
func (h *host) removeGPU() (putBack func()) {
	all := h.nvml.Devices
	h.cutPower(bootTime)
	h.nvml.Devices = all[:len(all)-1]
	return func() {
		h.cutPower(bootTime)
		h.nvml.Devices = all
	}
}

// remember stands in for the controller's watch on Nodes.
func (n *node) remember(before *corev1.Node) {
	r := n.record()
	if r == nil {
		n.losses.Remove(n.name())
		n.member.Ticket = ""
		n.poolSync.set(watchLag)
		return
	}
	n.losses.Observe(n.pool, n.name(), "", census.StandingOf(n.object, r, n.controllerTime()), n.controllerTime())
	if before.Annotations[v1alpha1.AnnotationRecord] != n.object.Annotations[v1alpha1.AnnotationRecord] {
		n.machine, _ = json.Marshal(record.MachineOf(r, n.object.Status.NodeInfo.SystemUUID, ownership.Term(n.pool))) // plain data
	}
}

// standing returns what is remembered of a node without a record, and whether the pool does not have the node.
func (n *node) standing(r *record.Record) (machine *record.Machine, outside bool) {
	pools, present, held := []v1alpha1.GPUPool{*n.pool}, "", false
	if r != nil {
		present, held = r.Pool, len(r.Holds) > 0
	} else if json.Unmarshal(n.machine, &machine) == nil {
		present = ownership.Recall(pools, n.object, machine)
		held = present != ""
	}
	return machine, ownership.Owner(pools, n.object, present, held) == nil
}
