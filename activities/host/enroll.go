package host

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/temporal/seal"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// enrollment holds the key that tokens are sealed to. It is never stored, so a sealed token in an
// old history is worth nothing.
type enrollment struct {
	mu  sync.Mutex
	key *seal.Key
	// withdrawn is the last token id for which the key was replaced.
	withdrawn string
}

// keyAfter returns a key that cannot open the withdrawn token, even once the journal has forgotten it.
func (e *enrollment) keyAfter(withdrawn string) (key *seal.Key, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.key == nil || withdrawn != "" && withdrawn != e.withdrawn {
		e.key, err = seal.NewKey()
		e.withdrawn = withdrawn
	}
	return e.key, err
}

func enrollmentID(tokenID string) string { return "enroll/" + tokenID }

// prepareEnrollment is task.PrepareEnrollment.
func (h *Host) prepareEnrollment(ctx context.Context, in task.EnrollmentQuery) (task.EnrollmentState, error) {
	state := task.EnrollmentState{Token: task.TokenUnknown, BootID: h.journal.BootID, Offered: h.config.Offers(profile.ActionEnroll)}
	ctx, end, err := h.begin(ctx, in.Target)
	if err != nil {
		return state, err
	}
	defer end()
	if len(in.Outstanding) > maxID {
		return state, invalid("a token's id must have at most %d bytes", maxID)
	}
	lock, err := h.journal.TryLock(ctx)
	if errors.Is(err, journal.ErrBusy) {
		state.Installing, state.Detail = true, err.Error()
		return state, nil
	} else if err != nil {
		return state, err
	}
	defer lock.Release()
	state.Token, state.Detail = h.authToken(ctx)
	if state.Token != task.TokenAbsent {
		return state, nil
	}
	// The caller will now revoke the token, which would delete a host that redeemed it late.
	if in.Outstanding != "" {
		if err := lock.Forbid(enrollmentID(in.Outstanding), "the token was withdrawn"); err != nil {
			return state, err
		}
	}
	key, err := h.enrollment.keyAfter(in.Outstanding)
	if err != nil {
		return state, err
	}
	state.PublicKey = key.Public()
	return state, nil
}

// enroll is task.EnrollHost.
func (h *Host) enroll(ctx context.Context, in task.HostEnrollment) (task.RunResult, error) {
	ctx, end, err := h.begin(ctx, in.Target)
	if err != nil {
		return task.RunResult{}, err
	}
	defer end()
	if in.TokenID == "" || len(in.TokenID) > maxID {
		return task.RunResult{}, invalid("a token's id must have 1 to %d bytes", maxID)
	}
	return h.once(ctx, enrollmentID(in.TokenID), func() (*journal.Job, task.RunResult, error) { return h.planEnrollment(ctx, in) })
}

func (h *Host) planEnrollment(ctx context.Context, in task.HostEnrollment) (*journal.Job, task.RunResult, error) {
	job, answer, err := h.plan(ctx, task.HostRun{Target: in.Target, Action: profile.ActionEnroll, Timeout: in.Timeout})
	if job == nil {
		return nil, answer, err
	}
	if token, why := h.authToken(ctx); token == task.TokenPresent {
		return refuse(task.NotStarted, "the host has an auth token, so it is never enrolled again")
	} else if token != task.TokenAbsent {
		return refuse(task.NotStarted, "%s", why)
	}
	key, err := h.enrollment.keyAfter("")
	if err != nil {
		return nil, task.RunResult{}, err
	}
	token, err := key.Open(h.node, in.TokenID, in.Sealed)
	if err != nil {
		return refuse(task.NotStarted, "%v", err)
	}
	if strings.Contains(token, "\x00") {
		return refuse(task.NotStarted, "the token cannot be put in a variable")
	}
	// An installer may print the auth token that it gets, and nobody knows that one yet to redact it.
	job.Quiet, job.Secrets = true, nil
	for i, step := range job.Steps {
		job.Steps[i].Env = append(slices.Clip(step.Env), h.config.Service.TokenVariable()+"="+token)
	}
	return job, task.RunResult{}, nil
}

// authToken says whether the host is enrolled and, if it cannot tell, why.
func (h *Host) authToken(ctx context.Context) (task.TokenState, string) {
	service := &h.config.Service
	if service.EnvironmentFile == "" || service.AuthTokenKey == "" {
		return task.TokenUnknown, "the agent's configuration does not say where the auth token is kept"
	}
	variables, err := h.serviceEnv()
	switch {
	case variables[service.AuthTokenKey] != "":
		return task.TokenPresent, ""
	case service.Profile == profile.Thunder && profile.ThunderHasToken(h.ask(ctx, service.ThunderStatusCommand()).Stdout):
		return task.TokenPresent, ""
	case err != nil:
		return task.TokenUnknown, health.Clip("cannot tell whether the host has an auth token: "+err.Error(), health.MaxMessage)
	case ctx.Err() != nil:
		return task.TokenUnknown, ctx.Err().Error()
	}
	return task.TokenAbsent, ""
}
