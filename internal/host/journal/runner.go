package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// started is the runner's word to Launch that the attempt is in the journal.
	started = "started"
	// lockDescriptor is where a child finds the first of its ExtraFiles.
	lockDescriptor = 3
	maxOrder       = 4 << 20
	resumeTimeout  = 2 * time.Minute
)

// Job is the work of one attempt.
type Job struct {
	ID     string          `json:"id"`
	Action v1alpha1.Action `json:"action"`
	// StoppedUnits are stopped before the steps and started again afterwards, whatever happens.
	StoppedUnits []StoppedUnit `json:"pauses,omitempty"`
	// Steps run in order until one fails.
	Steps   []command.Command `json:"steps"`
	Timeout time.Duration     `json:"timeout"`
	// Secrets are taken out of the output. With Quiet, no output is kept at all.
	Secrets []string `json:"secrets,omitempty"`
	Quiet   bool     `json:"quiet,omitempty"`
}

// StoppedUnit is something to stop for the length of an attempt, provided that Active succeeds. Without Stop,
// it is only put back afterwards.
type StoppedUnit struct {
	Active, Stop, Start command.Command
}

// order is what Launch sends to the runner.
type order struct {
	Journal Journal `json:"journal"`
	Job     Job     `json:"job"`
}

// Serve is the main function of the detached runner.
func Serve() error {
	syscall.CloseOnExec(lockDescriptor) // or a daemon that a step starts would hold the lock for ever
	// With a handler, answering an agent that has died is an error and not the end of the runner.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	run, err := begin(os.Stdin)
	if err != nil {
		_, _ = fmt.Fprint(os.Stdout, err)
		return err
	}
	_, _ = fmt.Fprint(os.Stdout, started)
	_ = os.Stdout.Close()
	result := run.perform(ctx)
	return run.Journal.end(run.entry, result)
}

type run struct {
	order
	entry    Entry
	commands *command.Runner
}

func begin(input io.Reader) (*run, error) {
	r := &run{}
	if json.NewDecoder(io.LimitReader(input, maxOrder)).Decode(&r.order) != nil || r.Job.ID == "" {
		return nil, errors.New("no job on standard input: only the agent runs this command")
	}
	if _, known, err := r.Journal.Result(r.Job.ID); known || err != nil {
		return nil, errors.Join(errors.New("the attempt may have run before"), err)
	}
	if r.Journal.HostPID != 0 {
		leaveContainer(fmt.Sprintf("/proc/%d/root/sys/fs/cgroup", r.Journal.HostPID), "/proc/self/oom_score_adj")
	}
	r.entry = Entry{ID: r.Job.ID, Action: r.Job.Action, BootID: r.Journal.BootID, Started: time.Now(), Session: os.Getpid()}
	r.commands = r.Journal.runner()
	r.commands.Started = func(group int) {
		r.entry.Group = group
		_ = r.save() // it only helps to clean up after a killed runner
	}
	return r, r.save()
}

func (r *run) save() error { return writeEntry(r.Journal.runningPath(), r.entry) }

// leaveContainer moves this process to the host's root control group, since the container runtime
// kills all that is in the agent's. If that fails the attempt still runs, but ends with the pod.
// It also drops the pod's OOM score, with which dpkg would be among the first that the kernel kills.
func leaveContainer(cgroups, oomScore string) {
	_ = os.WriteFile(oomScore, []byte("0"), 0o600)
	lists := []string{filepath.Join(cgroups, "cgroup.procs")}
	if _, err := os.Stat(lists[0]); err != nil {
		lists, _ = filepath.Glob(filepath.Join(cgroups, "*", "cgroup.procs")) // cgroup v1 has one for each controller
	}
	for _, list := range lists {
		_ = os.WriteFile(list, []byte(strconv.Itoa(os.Getpid())), 0o600)
	}
}

func (r *run) perform(ctx context.Context) task.RunResult {
	ctx, cancel := context.WithTimeout(ctx, r.Job.Timeout)
	defer cancel()
	err := r.pause(ctx)
	for _, step := range r.Job.Steps {
		if err != nil {
			break
		}
		if failure := r.step(ctx, step); !step.MayFail {
			err = failure
		}
	}
	if ladder.TraitsOf(r.Job.Action).EndsBoot && errors.Is(err, command.ErrKilled) {
		err = nil // a host that shuts down kills the command
	}
	// The failure to resume comes first, so that clipping never hides it.
	if err = errors.Join(resume(context.WithoutCancel(ctx), r.commands, r.entry.Resume), err); err != nil {
		return task.RunResult{State: task.Failed, Detail: health.Clip(err.Error(), health.MaxMessage)}
	}
	return task.RunResult{State: task.Finished}
}

func (r *run) pause(ctx context.Context) error {
	for _, pause := range r.Job.StoppedUnits {
		if active := r.commands.Run(ctx, pause.Active); active.Err != nil {
			return fmt.Errorf("%s %w", pause.Active.Argv[0], active.Err)
		} else if active.Code != 0 {
			continue
		}
		r.entry.Resume = append(r.entry.Resume, pause.Start)
		if err := r.save(); err != nil {
			return err
		}
		if len(pause.Stop.Argv) == 0 {
			continue
		}
		if err := r.step(ctx, pause.Stop); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) step(ctx context.Context, step command.Command) error {
	result := r.commands.Run(ctx, step)
	err := result.Failure()
	if err == nil {
		return nil
	}
	if excerpt := result.Excerpt(r.Job.Secrets); excerpt != "" && !r.Job.Quiet {
		err = fmt.Errorf("%w: %s", err, excerpt)
	}
	return fmt.Errorf("%s %w", filepath.Base(step.Argv[0]), err)
}

// resume starts again what was paused, last first, and goes on after a failure.
func resume(ctx context.Context, commands *command.Runner, starts []command.Command) error {
	var failures error
	for _, start := range slices.Backward(starts) {
		ctx, cancel := context.WithTimeout(ctx, resumeTimeout)
		if err := commands.Run(ctx, start).Failure(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot restore %s: the command %w", start.Argv[len(start.Argv)-1], err))
		}
		cancel()
	}
	return failures
}
