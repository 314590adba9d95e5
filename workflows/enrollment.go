package workflows

import (
	"cmp"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// enrollment registers the host if the pool has a registry, takes the node's inventory, and lifts the gate.
func enrollment(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return runStages(ctx, input,
		on(task.DoEndMaintenance, endMaintenance),
		await(task.NodeReady),
		on(task.DoRegister, registerHost),
		inspection(task.ToVerifyBoot, task.MarkVerified),
		await(task.NextCheck),
	)
}

func endMaintenance(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.EndMaintenance, task.StepResult{})
}

func registerHost(ctx workflow.Context, p *procedure) error {
	result, err := p.tryToRegister(ctx, p.now.Step)
	if err != nil {
		return err
	}
	return p.record(ctx, task.RecordRegistration, task.StepResult{Registration: &result})
}

// tryToRegister goes by the token on the host's disk, whatever the installer says.
func (p *procedure) tryToRegister(ctx workflow.Context, step task.Step) (task.Registration, error) {
	state, err := p.enrollmentState(ctx, step.Token)
	if err != nil || state.Token != task.TokenAbsent || state.Installing || !state.Offered {
		return registration(state, ""), err
	}
	minted, err := p.mintToken(ctx, step, state.PublicKey)
	if err != nil || minted.Enrollment == nil {
		return task.Registration{Problem: minted.Problem}, err
	}
	options := p.onHost(commandPickUp, minted.Enrollment.Timeout+lockWait, once)
	installed, err := runActivity(ctx, p, task.EnrollHost, *minted.Enrollment, options)
	if err != nil {
		return task.Registration{}, err
	}
	state, err = p.enrollmentState(ctx, minted.Enrollment.TokenID)
	return registration(state, installed.Detail), err
}

func (p *procedure) enrollmentState(ctx workflow.Context, outstanding string) (task.EnrollmentState, error) {
	query := task.EnrollmentQuery{Target: p.target, Outstanding: outstanding}
	return runActivity(ctx, p, task.PrepareEnrollment, query, p.onHost(readingPickUp, time.Minute, retried))
}

// mintToken reads the GPUs and the driver first, since a host that is not fit gets no token.
func (p *procedure) mintToken(ctx workflow.Context, step task.Step, publicKey []byte) (task.MintTokenResult, error) {
	reading, err := p.inspect(ctx, task.Inspection{Settle: time.Second})
	if err != nil {
		return task.MintTokenResult{}, err
	}
	input := task.MintTokenInput{
		StepResult: task.StepResult{Target: p.target, Key: step.Key, Reading: reading}, Unused: step.Token, PublicKey: publicKey,
	}
	minted, err := runActivity(ctx, p, task.MintToken, input, onController(time.Hour, once))
	if err == nil && minted.RetryAfter > 0 {
		options := workflow.TimerOptions{Summary: "the registry asked for a pause"}
		err = workflow.NewTimerWithOptions(ctx, minted.RetryAfter, options).Get(ctx, nil)
	}
	return minted, err
}

func registration(state task.EnrollmentState, installer string) task.Registration {
	switch {
	case state.Token == task.TokenPresent:
		return task.Registration{Done: true}
	case state.Installing:
		return task.Registration{Problem: "an installer is still running"}
	case !state.Offered:
		return task.Registration{Problem: "the agent's configuration has no way to enroll"}
	case state.Token != task.TokenAbsent:
		return task.Registration{Problem: "cannot tell whether the host has an auth token: " + state.Detail}
	}
	return task.Registration{Problem: "the installer left no auth token: " + cmp.Or(installer, "it reported no error")}
}
