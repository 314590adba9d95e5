package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	maxID = 512
	// defaultTimeout is for a request that names none: no command runs without a deadline.
	defaultTimeout = 15 * time.Minute
)

// run is task.RunOnHost.
func (h *Host) run(ctx context.Context, in task.HostRun) (task.RunResult, error) {
	ctx, end, err := h.begin(ctx, in.Target)
	if err != nil {
		return task.RunResult{}, err
	}
	defer end()
	if in.Attempt == "" || len(in.Attempt) > maxID {
		return task.RunResult{}, invalid("an attempt's id must have 1 to %d bytes", maxID)
	}
	return h.once(ctx, "repair/"+in.Attempt, func() (*journal.Job, task.RunResult, error) {
		switch {
		case in.AttachOnly:
			return refuse(task.NotStarted, "the attempt has not started")
		case in.BootID != h.journal.BootID:
			return refuse(task.NotStarted, "the host is on another boot, %s", h.journal.BootID)
		case in.Action != v1alpha1.ActionOperation && !slices.Contains(h.config.Actions(h.resetTarget(h.remembered().GPUs)), in.Action):
			return refuse(task.Unavailable, "the agent's configuration has no command for %.40q", in.Action)
		}
		if !in.EvenIfHealthy {
			if reason, err := h.reasonToLeaveAlone(ctx); err != nil || reason != "" {
				return nil, task.RunResult{State: task.NotStarted, Detail: reason}, err
			}
		}
		if ladder.TraitsOf(in.Action).ResetsGPUs {
			if holder, err := h.awaitClosedGPUs(ctx); err != nil {
				return nil, task.RunResult{}, err
			} else if holder != "" {
				return refuse(task.Unavailable, "%s still has a GPU open", holder)
			}
		}
		return h.plan(ctx, in)
	})
}

// preparation decides under the host lock. It returns the job to start, or else the answer.
type preparation func() (*journal.Job, task.RunResult, error)

func refuse(state task.RunState, format string, args ...any) (*journal.Job, task.RunResult, error) {
	return nil, task.RunResult{State: state, Detail: health.Clip(fmt.Sprintf(format, args...), health.MaxMessage)}, nil
}

// once returns the result of the attempt with this id, and starts it first if it never has.
// When ctx ends, only the waiting stops.
func (h *Host) once(ctx context.Context, id string, prepare preparation) (task.RunResult, error) {
	if ran, known, err := h.journal.Result(id); known || err != nil {
		return ran, err
	}
	lock, err := h.journal.Lock(ctx)
	if err != nil {
		return task.RunResult{}, err
	}
	defer lock.Release()
	// What held the lock may have been this very attempt.
	if ran, known, err := h.journal.Result(id); known || err != nil {
		return ran, err
	}
	job, answer, err := prepare()
	if job == nil {
		return answer, err
	}
	job.ID = id
	if err := h.launch(ctx, lock, *job); err != nil {
		return task.RunResult{}, err
	}
	if err := h.awaitAttempt(ctx); err != nil {
		return task.RunResult{}, err
	}
	ran, known, err := h.journal.Result(id)
	if !known {
		return ran, errors.Join(errors.New("the attempt left no result"), err)
	}
	h.log.Info("attempt ended", zap.String("id", id), zap.String("state", string(ran.State)), zap.String("detail", ran.Detail))
	return ran, nil
}

func (h *Host) launch(ctx context.Context, lock *journal.Lock, job journal.Job) error {
	if ladder.TraitsOf(job.Action).ResetsGPUs {
		// No probe may be under way. Later ones find the reset in the journal.
		if err := h.probing.Acquire(ctx, 1); err != nil {
			return err
		}
		defer h.probing.Release(1)
		h.update(func(m *health.Memory) { m.GPUs.Reset = true })
	}
	h.mergeHostEnv() // a service that this attempt starts should see the variables
	h.sweep()
	if err := h.checkpointLog(ctx); err != nil {
		return err
	}
	if err := lock.Launch(job); err != nil {
		return err
	}
	h.metrics.attempts.WithLabelValues(string(job.Action)).Inc()
	h.log.Info("attempt started", zap.String("id", job.ID), zap.String("action", string(job.Action)))
	return nil
}

func (h *Host) sweep() {
	removed, err := h.writable.SweepUnits(h.config.Service.Units)
	if len(removed) > 0 {
		h.log.Info("removed dangling links to units", zap.Strings("links", removed))
	}
	if err != nil {
		h.log.Warn("cannot sweep the links to units; going on", zap.Error(err))
	}
}

// reasonToLeaveAlone takes a fresh look, and returns nothing if the host still needs a repair.
func (h *Host) reasonToLeaveAlone(ctx context.Context) (string, error) {
	if err := errors.Join(h.probe(ctx), h.readNetwork(ctx), h.runExtraChecks(ctx)); err != nil {
		return "", err
	}
	check, _, err := h.check(ctx, false)
	if err != nil {
		return "", err
	}
	memory, reason := h.remembered(), "the host has no open finding"
	actionable := func(f v1alpha1.Finding) bool { return health.Actionable(f.Code, f.Detail) && !f.Unconfirmed }
	switch {
	case slices.ContainsFunc(memory.GPUs.Findings, actionable): // even if NVML hangs now, as it often does after losing a GPU
		return "", nil
	case slices.ContainsFunc(memory.Hardware.Findings(), actionable):
		return "", nil
	case memory.Service.Finding != nil && check.Verdict != health.CannotTell:
		return "", nil
	case memory.Service.Finding != nil:
		reason = health.Clip("cannot tell whether the service is still faulty: "+check.Reason, health.MaxMessage)
	}
	h.markLooked()
	_, err = h.cluster.Publish(ctx)
	return reason, err
}

// plan builds the job for a request, if the live Node allows the host to be changed.
func (h *Host) plan(ctx context.Context, in task.HostRun) (*journal.Job, task.RunResult, error) {
	node, err := h.cluster.LiveNode(ctx)
	switch {
	case err != nil:
		return nil, task.RunResult{}, err
	case !managed(node):
		return refuse(task.NotStarted, "the Node has no %s label, so it is in no enforcing pool", v1alpha1.LabelPhase)
	case in.UID != "" && in.UID != string(node.UID):
		return refuse(task.NotStarted, "the Node was replaced by another of the same name")
	}
	values := h.valuesFor(ctx, node, in)
	if in.SpareJobs && slices.Contains(h.config.Service.Disruptive(values.DownUnits), in.Action) {
		h.update(func(m *health.Memory) { m.Disruptive = h.config.Service.Disruptive(values.DownUnits) })
		return refuse(task.NotStarted, "it would stop the running fabric manager, so the node must be drained first")
	}
	steps, err := h.config.Plan(in.Action, values)
	if err != nil {
		return refuse(task.Unavailable, "cannot %s: %v", in.Action, err)
	}
	secrets, known := h.secrets()
	job := &journal.Job{Action: in.Action, Steps: steps, Timeout: in.Timeout, Secrets: secrets, Quiet: !known}
	if job.Timeout <= 0 {
		job.Timeout = defaultTimeout
	}
	job.StoppedUnits = h.restorations(in.Action, values)
	return job, task.RunResult{}, nil
}

func (h *Host) valuesFor(ctx context.Context, node *corev1.Node, in task.HostRun) profile.Values {
	values, gpus := h.values(node), h.remembered().GPUs
	values.Version, values.Devices, values.GPUs = h.versionFor(in), h.devicesFor(in), h.resetTarget(gpus)
	values.Operation, values.Undo = in.Operation, in.Undo
	if in.Action == v1alpha1.ActionUpdate && in.Version == "" {
		published, _ := h.lookUpPublished(ctx) // a command that needs one is refused without it
		values.Version = cmp.Or(published, values.Version)
	}
	if driver := cmp.Or(h.sysfs.LoadedDriver(), gpus.DriverVersion); profile.ValidVersion(driver) && !gpus.AMD {
		values.Driver = driver
	}
	if service := &h.config.Service; service.Profile == profile.Systemd || service.RunsFabricManager() {
		values.DownUnits = h.downUnits(ctx)
	}
	return values
}

func (h *Host) versionFor(in task.HostRun) string {
	switch {
	case in.Version == "" && in.Action == v1alpha1.ActionReinstall:
		return h.remembered().Service.Version
	case in.Version == "" && in.Action == v1alpha1.ActionUpdate:
		return h.remembered().Service.Published
	}
	return in.Version
}

func (h *Host) devicesFor(in task.HostRun) []string {
	if !ladder.TraitsOf(in.Action).ResetsGPUs || (len(in.Devices) > 0 && !profile.ResetTogether(h.remembered().GPUs)) {
		return in.Devices
	}
	var all []string
	for _, gpu := range h.remembered().GPUs.Present {
		if !gpu.Passthrough {
			all = append(all, gpu.UUID)
		}
	}
	return all
}

func (h *Host) restorations(action v1alpha1.Action, values profile.Values) (all []journal.StoppedUnit) {
	around := h.config.Service.KeepHold(action)
	if ladder.TraitsOf(action).ResetsGPUs {
		around = h.config.AroundReset(values.GPUs)
	}
	for _, r := range around {
		all = append(all, journal.StoppedUnit{
			Active: h.config.Command(r.Check, values), Stop: h.config.Command(r.Suspend, values), Start: h.config.Command(r.Restore, values),
		})
	}
	return all
}
