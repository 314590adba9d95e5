package workflows

import (
	"cmp"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// enrollment takes a node's inventory, registers its host if the pool has a registry, and lifts the gate.
func enrollment(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return proceed(ctx, input, func(p *procedure, ctx workflow.Context, step task.Step) error {
		if step.Do != task.Register {
			return p.judge(ctx, step)
		}
		registration, err := p.register(ctx, step)
		if err != nil {
			return err
		}
		return p.commit(ctx, task.StepResult{Registration: &registration})
	})
}

// register is one try. Only the token on the host's disk says whether it is enrolled, whatever the installer says.
func (p *procedure) register(ctx workflow.Context, step task.Step) (task.Registration, error) {
	state, err := p.enrollmentState(ctx, step.Token)
	if err != nil || state.Token != task.TokenAbsent || state.Installing || !state.Offered {
		return registration(state, ""), err
	}
	minted, err := p.mint(ctx, step, state.PublicKey)
	if err != nil || minted.Enrollment == nil {
		return task.Registration{Problem: minted.Problem}, err
	}
	var ran task.RunResult
	if err := p.onHost(ctx, task.EnrollHost, *minted.Enrollment, &ran, commandPickUp, minted.Enrollment.Timeout+lockWait); err != nil {
		return task.Registration{}, err
	}
	state, err = p.enrollmentState(ctx, minted.Enrollment.TokenID)
	return registration(state, ran.Detail), err
}

func (p *procedure) enrollmentState(ctx workflow.Context, outstanding string) (state task.EnrollmentState, err error) {
	query := task.EnrollmentQuery{Target: p.target, Outstanding: outstanding}
	err = p.onHost(ctx, task.PrepareEnrollment, query, &state, readingPickUp, time.Minute)
	return state, err
}

// mint reads the GPUs and the driver first, since a host that is not fit gets no token.
func (p *procedure) mint(ctx workflow.Context, step task.Step, publicKey []byte) (minted task.MintTokenResult, err error) {
	reading, err := p.inspect(ctx, task.Inspection{Settle: time.Second})
	if err != nil {
		return minted, err
	}
	minting := task.MintTokenInput{StepResult: task.StepResult{Target: p.target, Key: step.Key, Reading: reading}, Unused: step.Token, PublicKey: publicKey}
	future, err := p.watch(ctx, task.MintToken, minting, clusterOptions())
	if err == nil {
		err = future.Get(ctx, &minted)
	}
	if err == nil && minted.RetryAfter > 0 {
		err = workflow.NewTimerWithOptions(ctx, minted.RetryAfter, workflow.TimerOptions{Summary: "the registry asked for a pause"}).Get(ctx, nil)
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
