package host

import (
	"context"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// check looks at the service once and takes the result in. With fresh, it reads the versions even if they are not due.
func (h *Host) check(ctx context.Context, fresh bool) (check health.Check, settled bool, err error) {
	if h.config.Service.Profile == "" {
		return health.Check{Verdict: health.Good}, true, nil
	}
	if err := h.checking.Acquire(ctx, 1); err != nil {
		return check, false, err
	}
	defer h.checking.Release(1)
	version := h.installedVersion(ctx, fresh)
	check = h.excuse(ctx, h.checkService(ctx))
	// The published version goes out together with the finding, so one report has all that a decision needs.
	published := h.publishedVersion(ctx, check, fresh)
	var down []string
	if service := &h.config.Service; service.RunsFabricManager() && (check.Verdict != health.Good || service.Check != nil) {
		down = h.downUnits(ctx)
	}
	if ctx.Err() != nil {
		return check, false, ctx.Err()
	}
	h.metrics.checks.WithLabelValues(string(check.Verdict)).Inc()
	debounce := health.Debounce{Failures: h.config.Checks.Failures, Transitional: h.config.Checks.Transitional}
	h.update(func(m *health.Memory) {
		settled = m.ObserveService(check, debounce, time.Now())
		m.Disruptive = h.config.Service.Disruptive(down)
		// While the debounce still says Healthy, a broken new version would pass for the last good one.
		if version != "" && (check.Verdict == health.Good || m.Service.State != v1alpha1.ServiceHealthy) {
			m.Service.Version = version
		}
		if m.Service.Finding != nil && published != "" {
			m.Service.Published = published
		}
	})
	h.versions.settled = check.Verdict == health.Good
	return check, settled, nil
}

func (h *Host) checkService(ctx context.Context) health.Check {
	service := &h.config.Service
	if service.Profile == profile.GPUOperator {
		return h.checkAllocatable()
	}
	if service.Binary != "" {
		if _, err := h.root.Find(service.Binary, h.searchPath()); hostfs.Absent(err) {
			return health.Check{Verdict: health.Missing, Reason: service.Binary + " is not on the host"}
		}
	}
	result := h.ask(ctx, service.CheckCommand())
	check := service.Judge(result)
	if check.Verdict != health.Good && (service.Check != nil || check.Verdict == health.CannotTell) {
		if secrets, known := h.secrets(); known {
			check.Output = result.Excerpt(secrets)
		}
	}
	return check
}

func (h *Host) downUnits(ctx context.Context) []string {
	service := &h.config.Service
	return service.DownUnits(h.ask(ctx, service.StatesCommand()).Stdout)
}

func (h *Host) checkAllocatable() health.Check {
	node, options := h.cluster.CachedNode(), h.config.Service.GPUOperator
	if node == nil || node.Status.NodeInfo.BootID != h.journal.BootID {
		return health.Check{Verdict: health.CannotTell, Reason: "the kubelet has not reported on this boot"}
	}
	if stack.NVIDIA.Repartitions(node.Labels) {
		return health.Check{Verdict: health.CannotTell, Reason: "the GPUs are being partitioned anew"}
	}
	r, _ := record.Of(node) // one that cannot be read tells nothing
	// A node that serves without ever having had the resource gets its GPUs another way.
	serves := !managed(node) || node.Annotations[v1alpha1.AnnotationVerifiedBoot] == h.journal.BootID
	if (r != nil && r.DRA) || (serves && !stack.Advertises(node, options.ResourceName)) {
		return health.Check{Verdict: health.Good}
	}
	return options.Judge(h.remembered().GPUs, node)
}

// excuse softens a bad check of a service that is not meant to run yet.
func (h *Host) excuse(ctx context.Context, check health.Check) health.Check {
	service := h.remembered().Service
	if check.Verdict == health.Good || service.WasHealthy || service.Finding != nil {
		return check
	}
	if h.config.Offers(profile.ActionEnroll) {
		if token, _ := h.authToken(ctx); token == task.TokenAbsent {
			return health.Check{Verdict: health.Unenrolled, Reason: "the host is not enrolled"}
		}
	}
	node := h.cluster.CachedNode()
	verified := node != nil && node.Annotations[v1alpha1.AnnotationVerifiedBoot] == h.journal.BootID
	if check.Verdict != health.Bad || service.Inspected || verified || !h.config.Offers(profile.ActionStart) {
		return check
	}
	if managed(node) {
		return health.Check{Verdict: health.CannotTell, Reason: "the service has not been started in this boot"}
	}
	// Perhaps no workflow will ever start it, so here the excuse runs out.
	check.Verdict = health.Transitional
	return check
}

// ask runs a command that changes nothing.
func (h *Host) ask(ctx context.Context, argv profile.Argv) command.Result {
	return h.askWithin(ctx, argv, h.config.Checks.Timeout.Duration)
}

func (h *Host) askWithin(ctx context.Context, argv profile.Argv, timeout time.Duration) command.Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	values := h.values(h.cluster.CachedNode())
	if err := values.Validate(); err != nil {
		return command.Result{Err: err}
	}
	return h.commands.Run(ctx, h.config.Command(argv, values))
}

func (h *Host) searchPath() string {
	if path := h.config.Env["PATH"]; path != "" {
		return path + ":" + command.HostPath
	}
	return command.HostPath
}
