package sim

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev/internal/checker"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxSkew is how wrong a clock can be.
const maxSkew = time.Hour

// fault is something that can go wrong with a node. A lasting one returns a person's work on it.
type fault struct {
	name   string
	truth  checker.Fault
	inject func(*host) (mend func())
}

func serviceFault(cure v1alpha1.Action) fault {
	return fault{name: "service, cured by " + string(cure), inject: func(h *host) func() {
		h.breakService(cure)
		return nil
	}}
}

func loggedFault(xid int, cure v1alpha1.Action) fault {
	return fault{fmt.Sprint("Xid ", xid), checker.Fault{GPU: true}, func(h *host) func() {
		h.logXid(xid, cure)
		return nil
	}}
}

var faults = []fault{
	serviceFault(v1alpha1.ActionRestart), serviceFault(v1alpha1.ActionReinstall), serviceFault(v1alpha1.ActionRollback),
	loggedFault(79, v1alpha1.ActionReboot), loggedFault(119, v1alpha1.ActionResetGPU),
	{"ECC errors that outlast a reset", checker.Fault{GPU: true}, func(h *host) func() {
		h.breakGPU(v1alpha1.ActionReboot, func(r *health.Readings) { r.ECC = &health.ECC{Uncorrected: 1} })
		return nil
	}},
	{"a GPU that must be replaced", checker.Fault{GPU: true, Lasting: true}, func(h *host) func() {
		h.breakGPU(incurable, func(r *health.Readings) { r.Rows = &health.Rows{Failed: true} })
		return func() {
			h.cutPower(10 * time.Minute)
			h.swapGPU(0)
			h.gpuCure = ""
		}
	}},
	{"a GPU that is gone after a power cut", checker.Fault{Lasting: true}, func(h *host) func() {
		h.gpuCure = incurable
		putBack := h.removeGPU()
		return func() {
			putBack()
			h.gpuCure = ""
		}
	}},
	{"a person's report", checker.Fault{Lasting: true}, func(h *host) func() {
		h.annotate(v1alpha1.AnnotationReport, "it is slow")
		h.hold() // a report that no controller has seen would go with its Node
		return h.withdrawReport
	}},
	{"a Node condition", checker.Fault{Lasting: true}, func(h *host) func() {
		h.setCondition("Broken", corev1.ConditionTrue)
		h.broken = true
		return func() {
			h.broken = false
			h.setCondition("Broken", corev1.ConditionFalse)
		}
	}},
	{"a failed certification", checker.Fault{Lasting: true}, func(h *host) func() {
		h.certify(false)
		return func() { h.certify(true) }
	}},
}

func (h *host) withdrawReport() {
	h.change(func(o *corev1.Node) { delete(o.Annotations, v1alpha1.AnnotationReport) })
}

// inject gives a node some pods and a fault.
func (e *episode) inject(n *node) {
	for _, labels := range []map[string]string{nil, {"kind": "job"}, {guarded: "yes"}} {
		if name := fmt.Sprint("pod-", e.random.Uint32()); e.chance(3) {
			n.runPod(name, labels)
			n.after(e.upTo(time.Hour), func() { n.endPod(name) })
		}
	}
	f := faults[e.random.IntN(len(faults))]
	e.counts["faults: "+f.name]++
	n.host.cutShort = false
	e.checker.Begin(n.name(), f.truth)
	e.mend[n] = f.inject(n.host)
}

// accident strikes a node or the control plane, and returns how long its effect lasts.
type accident struct {
	name   string
	happen func(*episode, *worker) time.Duration
}

var accidents = []accident{
	{"a run is terminated", func(_ *episode, w *worker) time.Duration {
		w.restart()
		return 0
	}},
	{"the controller crashes", func(e *episode, _ *worker) time.Duration { return e.outage(&e.w.controllerDown, time.Minute) }},
	{"the controller is down for long", func(e *episode, _ *worker) time.Duration { return e.outage(&e.w.controllerDown, 48*time.Hour) }},
	{"Temporal is down for long", func(e *episode, _ *worker) time.Duration { return e.outage(&e.temporalDown, 48*time.Hour) }},
	{"an agent is dead", func(e *episode, w *worker) time.Duration {
		span := e.upTo(time.Minute << e.random.IntN(9))
		w.host.stopAgent()
		w.after(span, w.host.startAgent)
		return span
	}},
	{"a power cut", func(e *episode, w *worker) time.Duration {
		span := bootTime + e.upTo(30*time.Minute)
		w.host.cutPower(span)
		return span
	}},
	{"a node loses readiness", func(e *episode, w *worker) time.Duration { return w.loseReadiness(e.upTo(5 * time.Minute)) }},
	{"the pool loses readiness three times", (*episode).blips},
	{"a Node is replaced from a manifest", func(_ *episode, w *worker) time.Duration { return w.forget(w.replace) }},
	{"a Node is deleted and registers again", func(_ *episode, w *worker) time.Duration { return w.forget(w.registerAgain) }},
	{"a Node's label is gone for a while", func(e *episode, w *worker) time.Duration {
		span := e.upTo(time.Hour)
		w.label(labelSelected, "")
		w.after(span, func() { w.label(labelSelected, "true") })
		return span
	}},
	{"the pool's selector is refused for a while", func(e *episode, _ *worker) time.Duration {
		span, selector := e.upTo(time.Hour), &e.w.pool.Spec.NodeSelector
		selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: labelSelected, Operator: "in"}}
		e.w.poolChanged()
		e.w.after(span, func() { selector.MatchExpressions = nil })
		return span
	}},
	{"the controller's clock jumps", func(e *episode, _ *worker) time.Duration {
		e.w.skew = e.upTo(2*maxSkew) - maxSkew
		return 0
	}},
	{"a host's clock jumps", func(e *episode, w *worker) time.Duration {
		w.host.hostSkew = e.upTo(2*maxSkew) - maxSkew
		return 0
	}},
}

func (n *node) loseReadiness(span time.Duration) time.Duration {
	n.setCondition(corev1.NodeReady, corev1.ConditionUnknown)
	n.after(span, func() {
		if n.host.up {
			n.setCondition(corev1.NodeReady, corev1.ConditionTrue)
		}
	})
	return span
}

// blips has all nodes lose readiness three times. That must count against none of them, if enough were in service to tell.
func (e *episode) blips(*worker) time.Duration {
	const pause = 30 * time.Second
	for i := range 3 {
		e.w.after(time.Duration(i)*pause, func() {
			serving := slices.DeleteFunc(slices.Clone(e.w.nodes), func(n *node) bool { return !e.checker.Settled(n.name()) || !plan.Ready(n.object) })
			for _, n := range e.w.nodes {
				n.loseReadiness(pause / 2)
			}
			for _, n := range serving {
				if len(serving) >= int(e.w.pool.Spec.Breaker.Min) && !e.w.losses.Shared(n.name()) {
					e.w.fail("blamed for a common cause: %s", n.name())
				}
			}
		})
	}
	return 3 * pause
}

// forget takes the node's record away, which ends its runs.
func (w *worker) forget(accident func()) time.Duration {
	accident()
	w.restart()
	return 0
}

// outage stops a server, unless it is down already.
func (e *episode) outage(down *bool, limit time.Duration) time.Duration {
	if *down {
		return 0
	}
	*down = true
	span := e.upTo(limit)
	e.w.after(span, func() {
		*down = false
		e.w.poolChanged()
		for _, w := range e.workers {
			w.restart()
		}
	})
	return span
}
