package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

// The short backoff keeps the demo brisk.
const pool = `
apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata: {name: h100}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
  mode: Enforce
  repair: {backoff: 1s, maxBackoff: 5s}
  breaker: {min: 20}
  certification: {recovery: {enabled: true, isolate: true}}
`

const burnIn = `
apiVersion: nvcre.nvidia.com/v1alpha1
kind: Certification
metadata: {name: burn-in, namespace: gpuward}
spec:
  target: {nodeNames: [gpu-4, gpu-5, gpu-6]}
  categories:
  - domain: communication
    variant: nccl-loopback
    options: {thresholds: {busBandwidthGBps: "value >= 400"}}
`

const allReduce = `
apiVersion: nvcre.nvidia.com/v1alpha1
kind: Certification
metadata: {name: all-reduce, namespace: gpuward}
spec:
  target: {nodeNames: [gpu-0, gpu-1, gpu-6, gpu-7]}
  categories: [{domain: communication, variant: nccl-all-reduce}]
`

const job = `
apiVersion: v1
kind: Pod
metadata: {name: training, namespace: default}
spec:
  nodeName: gpu-2
  terminationGracePeriodSeconds: 1
  containers: [{name: trainer, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
`

func await(ctx context.Context, what string, condition func() bool) error {
	for !condition() {
		if !sleep.For(ctx, 20*time.Millisecond) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func (d *demo) addMachine(ctx context.Context, name string) error {
	node := kubelet.Registration{Name: name, Labels: map[string]string{"nvidia.com/gpu.present": "true"}}
	m, err := d.lab.AddMachine(ctx, node, simhost.Options{CheckInterval: 400 * time.Millisecond, ProbeInterval: 10 * time.Second, Ports: 1})
	if err == nil {
		d.machines.Store(name, m)
	}
	return err
}

func (d *demo) startController(ctx context.Context) (err error) {
	d.controller, err = d.lab.StartController(ctx)
	if err == nil {
		d.narrator.line("controller", "is running as process %d", d.controller.PID())
	}
	return err
}

// returned waits until the node has carried the taint and serves again, and checks the host's own truth.
func (d *demo) returned(ctx context.Context, name, taint string, operations ...v1alpha1.Action) error {
	m := d.machine(name)
	err := await(ctx, name+" has carried "+taint+" and is back in service", func() bool {
		s := d.narrator.seen(name)
		return s.was(taint) && s.serving() && s.record.VerifiedBoot == m.BootID()
	})
	switch {
	case err != nil:
		return err
	case !m.Healthy():
		return fmt.Errorf("%s was released while its host is broken", name)
	case !slices.Equal(m.Operations(), operations):
		return fmt.Errorf("the host of %s ran %v, and should have run %v", name, m.Operations(), operations)
	}
	d.narrator.line(name, "ok: the host is healthy, and the commands that ran on it are %v", m.Operations())
	return nil
}

func (d *demo) adopt(ctx context.Context) error {
	var group errgroup.Group
	var names []string
	for i := range 7 {
		name := fmt.Sprintf("gpu-%d", i)
		names = append(names, name)
		group.Go(func() error { return d.addMachine(ctx, name) })
	}
	if err := errors.Join(d.lab.InstallNVCRE(ctx, d.judge), group.Wait()); err != nil {
		return err
	}
	if err := errors.Join(d.startController(ctx), d.lab.Create(ctx, pool)); err != nil {
		return err
	}
	for _, name := range names {
		if err := await(ctx, name+" is adopted with its inventory", func() bool {
			r := d.narrator.seen(name).record
			return len(r.Inventory) == 8 && r.LastGood != ""
		}); err != nil {
			return err
		}
		if tainted := d.narrator.seen(name).everTainted; len(tainted) > 0 {
			return fmt.Errorf("%s was already there, and got the taints %v", name, tainted)
		}
	}
	return nil
}

func (d *demo) join(ctx context.Context) error {
	if err := d.addMachine(ctx, "gpu-7"); err != nil {
		return err
	}
	if err := d.returned(ctx, "gpu-7", v1alpha1.TaintUnverified); err != nil {
		return err
	}
	if gpus := len(d.narrator.seen("gpu-7").record.Inventory); gpus != d.machine("gpu-7").GPUs() {
		return fmt.Errorf("the inventory has %d GPUs", gpus)
	}
	return nil
}

func (d *demo) repair(ctx context.Context) error {
	m := d.machine("gpu-3")
	finishReinstall, err := m.Block(v1alpha1.ActionReinstall)
	if err != nil {
		return err
	}
	defer finishReinstall()
	if err := m.Break(v1alpha1.ActionReinstall); err != nil {
		return err
	}
	if err := await(ctx, "the reinstall runs", func() bool { return slices.Contains(m.Operations(), v1alpha1.ActionReinstall) }); err != nil {
		return err
	}
	d.controller.Kill()
	d.narrator.line("controller", "killed with SIGKILL in the middle of the reinstall")
	finishReinstall()
	if err := d.startController(ctx); err != nil {
		return err
	}
	return d.returned(ctx, "gpu-3", v1alpha1.TaintQuarantined, v1alpha1.ActionRestart, v1alpha1.ActionReinstall)
}

func (d *demo) reboot(ctx context.Context) error {
	if err := d.machine("gpu-1").Reboot(); err != nil {
		return err
	}
	return d.returned(ctx, "gpu-1", v1alpha1.TaintUnverified, simhost.Start)
}

func (d *demo) certify(ctx context.Context) error {
	if err := d.lab.Create(ctx, burnIn); err != nil {
		return err
	}
	if err := d.returned(ctx, "gpu-5", v1alpha1.TaintQuarantined, v1alpha1.ActionRestart); err != nil {
		return err
	}
	if trial := d.narrator.seen("gpu-5").record.TestRun; trial == nil || trial.Verdict != record.Passed {
		return errors.New("gpu-5 was released without a passing rerun")
	}
	if len(d.narrator.seen("gpu-4").everTainted)+len(d.narrator.seen("gpu-6").everTainted) > 0 {
		return errors.New("a node that passed was tainted")
	}
	return nil
}

func (s sighting) noted(reason string) bool {
	return slices.ContainsFunc(s.record.History, func(e record.Entry) bool { return e.Reason == reason })
}

func (d *demo) loseGPU(ctx context.Context) error {
	m := d.machine("gpu-2")
	if err := errors.Join(d.lab.Create(ctx, job), m.Xid(3, 79)); err != nil {
		return err
	}
	if err := await(ctx, "the reboot waits for approval", func() bool { return d.narrator.seen("gpu-2").noted("ApprovalNeeded") }); err != nil {
		return err
	}
	if ran := m.Operations(); len(ran) > 0 {
		return fmt.Errorf("%v ran before the approval", ran)
	}
	if err := errors.Join(d.typed(ctx, "status"), d.typed(ctx, "approve gpu-2 --by on-call")); err != nil {
		return err
	}
	if err := d.returned(ctx, "gpu-2", v1alpha1.TaintQuarantined, v1alpha1.ActionReboot, simhost.Start); err != nil {
		return err
	}
	if err := await(ctx, "the incident names the job", func() bool {
		found, _ := incidents.Find(ctx, d.lab.Kube, incidents.Filter{Job: "training"})
		return len(found) == 1 && found[0].Ended != nil && found[0].Pods[0].Evicted
	}); err != nil {
		return err
	}
	return d.typed(ctx, "incidents --job training")
}

func (d *demo) isolate(ctx context.Context) error {
	if err := d.lab.Create(ctx, allReduce); err != nil {
		return err
	}
	if err := d.returned(ctx, "gpu-6", v1alpha1.TaintQuarantined, v1alpha1.ActionRestart); err != nil {
		return err
	}
	for _, name := range []string{"gpu-0", "gpu-1", "gpu-7"} {
		if s := d.narrator.seen(name); !s.serving() || s.noted("Blamed") {
			return fmt.Errorf("%s is sound, and has not simply returned", name)
		}
	}
	return nil
}

func (d *demo) rollOut(ctx context.Context) (err error) {
	var all []*lab.Machine
	for i := range 8 {
		all = append(all, d.machine(fmt.Sprint("gpu-", i)))
		err = errors.Join(err, all[i].PublishBad(simhost.BadVersion))
	}
	reach := func(state contract.RolloutState) error {
		return await(ctx, "the rollout is "+string(state), func() bool {
			s, _ := request.RolloutStatus(ctx, d.lab.Temporal, "v2")
			return s.State == state
		})
	}
	updated := func(m *lab.Machine) bool { return slices.Contains(m.Operations(), v1alpha1.ActionUpdate) }
	for _, step := range []func() error{
		func() error {
			return d.typed(ctx, "rollout start v2 -l nvidia.com/gpu.present=true --action update --canary 1 --soak 1h")
		},
		func() error { return reach(contract.RolloutPaused) },
		func() error { return errors.Join(d.typed(ctx, "rollout status v2"), d.typed(ctx, "rollout undo v2")) },
		func() error { return reach(contract.RolloutUndone) },
	} {
		if err = cmp.Or(err, step()); err != nil {
			return err
		}
	}
	changed := slices.DeleteFunc(slices.Clone(all), func(m *lab.Machine) bool { return !updated(m) })
	if len(changed) != 1 {
		return fmt.Errorf("%d nodes got the bad version", len(changed))
	}
	canary := changed[0]
	if err := await(ctx, "the canary serves again", func() bool { return d.narrator.seen(canary.Name()).serving() }); err != nil {
		return err
	}
	if !canary.Healthy() || canary.Version() != simhost.GoodVersion {
		return fmt.Errorf("%s was released with version %s", canary.Name(), canary.Version())
	}
	d.narrator.line(canary.Name(), "ok: it has version %s again, and no other node was touched", canary.Version())
	for _, m := range all { // so that a repair in the tutorial meets no bad version
		err = errors.Join(err, m.Publish(simhost.GoodVersion))
	}
	return err
}
