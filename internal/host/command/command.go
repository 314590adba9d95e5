// Package command runs a program on the host, with a deadline and bounded output.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// HostPath is where programs are looked for on a host.
const HostPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// grace is how long to wait for a killed process, or for a daemon to let go of its parent's output.
const grace = 500 * time.Millisecond

// Command is one program to run. It inherits no variable, so the agent's credentials stay with the agent.
type Command struct {
	Argv []string `json:"argv"`
	Env  []string `json:"env,omitempty"`
	// MayFail lets the commands after it run whatever its exit status.
	MayFail bool `json:"mayFail,omitempty"`
	// Output, if set, gets all of the standard output.
	Output io.Writer `json:"-"`
}

// Result is how a command ended.
type Result struct {
	// Code is the exit status. It means nothing if Err is set.
	Code int
	// Err is set if the command gave no status of its own: it could not run, timed out or was killed.
	Err error
	// Stdout and Stderr hold the last MaxOutput bytes of each.
	Stdout, Stderr []byte
}

// Causes of Result.Err.
var (
	ErrTimeout = errors.New("timed out")
	ErrKilled  = errors.New("was killed")
	ErrStuck   = errors.New("is still stuck in an earlier run")
)

// Failure is nil if the command succeeded.
func (r Result) Failure() error {
	if r.Err == nil && r.Code != 0 {
		return fmt.Errorf("exited with status %d", r.Code)
	}
	return r.Err
}

// Runner runs commands on one host.
type Runner struct {
	// PID is the process whose namespaces commands enter. With 0 they run directly.
	PID int
	// Dir is the working folder of commands that run directly.
	Dir string
	// Started, if set, is told each command's process group.
	Started func(group int)

	stuck sync.Map // of commands that SIGKILL has not ended yet
}

// Run waits for the command, and kills its process group when ctx ends. A process that is stuck
// in the kernel is left behind, and the same command is refused until it has gone.
func (r *Runner) Run(ctx context.Context, c Command) Result {
	key := strings.Join(c.Argv, "\x00")
	if _, stuck := r.stuck.Load(key); stuck {
		return Result{Err: ErrStuck}
	}
	if ctx.Err() != nil {
		return Result{Err: ended(ctx)}
	}
	var stdout, stderr tail
	cmd := r.build(c)
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](c.Output, &stdout), &stderr
	if err := cmd.Start(); err != nil {
		return Result{Err: fmt.Errorf("cannot run: %w", err)}
	}
	if r.Started != nil {
		r.Started(cmd.Process.Pid)
	}
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says it all
		close(done)
	}()
	select {
	case <-done:
		return r.result(cmd.ProcessState, stdout.bytes(), stderr.bytes())
	case <-ctx.Done():
		r.kill(cmd.Process.Pid, key, done)
		return Result{Err: ended(ctx), Stdout: stdout.bytes(), Stderr: stderr.bytes()}
	}
}

func ended(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ErrTimeout
	}
	return ErrKilled
}

func (r *Runner) kill(group int, key string, done <-chan struct{}) {
	_ = syscall.Kill(-group, syscall.SIGKILL)
	select {
	case <-done:
	case <-time.After(grace):
		r.stuck.Store(key, true)
		go func() {
			<-done
			r.stuck.Delete(key)
		}()
	}
}

func (r *Runner) build(c Command) *exec.Cmd {
	var cmd *exec.Cmd
	if r.PID != 0 {
		enter := []string{"--target", strconv.Itoa(r.PID), "--mount", "--uts", "--ipc", "--net", "--pid", "--"}
		cmd = exec.Command("nsenter", append(enter, c.Argv...)...)
		cmd.Env = slices.Concat([]string{"PATH=" + HostPath, "HOME=/root", "LC_ALL=C"}, c.Env)
	} else {
		env := slices.Concat([]string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}, c.Env)
		cmd = &exec.Cmd{Args: c.Argv, Env: env, Dir: r.Dir}
		cmd.Path, cmd.Err = lookPath(c.Argv[0], env)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = grace
	return cmd
}

// lookPath searches the command's own PATH, as nsenter would, and not the agent's.
func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var path string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(found) {
			return found, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

func (r *Runner) result(state *os.ProcessState, stdout, stderr []byte) Result {
	result := Result{Code: state.ExitCode(), Stdout: stdout, Stderr: stderr}
	switch {
	case result.Code < 0:
		result.Err = ErrKilled
	// nsenter exits with 1 when it fails itself, which many checks use to mean "unhealthy".
	case r.PID != 0 && result.Code != 0 && strings.HasPrefix(string(stderr), "nsenter:"):
		result.Err = errors.New("cannot run through nsenter")
	}
	return result
}
