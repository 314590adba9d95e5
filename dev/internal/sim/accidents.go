package sim

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev/internal/checker"
	"github.com/gpuward/gpuward/internal/host/health"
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
	{"a failed certification", checker.Fault{Lasting: true}, func(h *host) func() {
		h.certify(false)
		return func() { h.certify(true) }
	}},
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
	{"a node loses readiness", func(e *episode, w *worker) time.Duration {
		span := e.upTo(5 * time.Minute)
		w.setCondition(corev1.NodeReady, corev1.ConditionUnknown)
		w.after(span, func() {
			if w.host.up {
				w.setCondition(corev1.NodeReady, corev1.ConditionTrue)
			}
		})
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
