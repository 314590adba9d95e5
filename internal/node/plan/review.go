package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxVictims is how many pods an approval names.
const maxVictims = 8

// Victims returns the GPU pods that the intended attempt's drain would evict, if a person will be asked about that.
func (s *NodeState) Victims(pods []corev1.Pod) (named []*corev1.Pod, more int) {
	choice := s.Choice()
	for i := range pods {
		if pod := &pods[i]; choice.Drain && choice.Approval && s.evicts(pod, time.Time{}) && drain.UsesGPU(pod, s.Resource()) {
			named = append(named, pod)
		}
	}
	return named[:min(len(named), maxVictims)], max(len(named)-maxVictims, 0)
}

// VictimOf describes a pod whose job spans so many nodes.
func VictimOf(pod *corev1.Pod, nodes int) record.Victim {
	return record.Victim{
		Pod: text.Line(podID(pod), 128), Owner: text.Line(drain.JobOf(pod).Name, 96), Created: pod.CreationTimestamp.UTC(), Nodes: nodes,
	}
}

// ReviewPods comes before approval is asked for. It notes whom the attempt will evict, or passes over a reset that
// could not work.
func (s *NodeState) ReviewPods(pods []corev1.Pod, victims []record.Victim, more int) {
	a := s.Record.AttemptIn(record.Intended)
	if a == nil {
		return
	}
	if holder := s.lastingHolder(pods); holder != "" && traitsOf(a).ResetsGPUs {
		s.skip(a, holder+" has a GPU open, and gpuward cannot stop it")
		return
	}
	a.WillEvict, a.MoreToEvict = victims, more
}

// lastingHolder names a process that would keep a GPU open after the drain.
func (s *NodeState) lastingHolder(pods []corev1.Pod) string {
	for _, holder := range cmp.Or(s.report(), &v1alpha1.NodeHealthStatus{}).GPUHolders {
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return string(pod.UID) == holder.Pod })
		switch {
		case holder.Pod == "":
			return "the host's process " + holder.Process
		case i < 0 || drain.KeepsGPUsOpen(&pods[i], s.Stack().GPUHolderLabels):
		case drain.Daemon(&pods[i]) || drain.Ignored(s.Pool.Spec.Repair.Drain.Rules, &pods[i]) || !s.Choice().Drain:
			return fmt.Sprintf("%s in pod %s", holder.Process, podID(&pods[i]))
		}
	}
	return ""
}

// WillEvict words what an approval would cost, or is empty if it costs no GPU pod.
func WillEvict(a *record.Attempt, now time.Time) string {
	var pods []string
	for _, v := range a.WillEvict {
		nodes := "1 node"
		if v.Nodes > 1 {
			nodes = fmt.Sprint(v.Nodes, " nodes")
		}
		pods = append(pods, fmt.Sprintf("%s (%s, %s old, on %s)", v.Pod, cmp.Or(v.Owner, "no owner"), duration.HumanDuration(now.Sub(v.Created)), nodes))
	}
	if a.MoreToEvict > 0 {
		pods = append(pods, fmt.Sprint("and ", a.MoreToEvict, " more"))
	}
	return listed("Will evict", pods)
}

// PodMarks are what a node's pods should carry.
type PodMarks struct {
	// Faults go into a condition of the GPU pods.
	Faults string
	// Cordon stops Slurm from sending jobs.
	Cordon bool
}

// PodMarksOf keeps the cordon until the node is in service again, through the verification of a repair's reboot too.
func PodMarksOf(r *record.Record) PodMarks {
	faults := record.Record{Holds: slices.DeleteFunc(r.HoldsOf(record.Fault), func(h record.Hold) bool { return h.Blameless && !sharedPortLoss(h) })}
	return PodMarks{Faults: text.Line(strings.Join(faults.HoldIDs(), ","), record.MaxMessage), Cordon: r.Quarantined() || (r.PodsMarked && r.Gated())}
}
