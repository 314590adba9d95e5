package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// RunnerCommand is the subcommand of this binary that calls Serve.
const RunnerCommand = "run-attempt"

// ErrBusy says that someone else holds the host lock.
var ErrBusy = errors.New("an attempt is running on the host")

// Lock is the host lock. Its holder knows that no attempt is running, and that none can start.
type Lock struct {
	journal Journal
	file    *os.File
}

// TryLock takes the host lock or returns ErrBusy. It first cleans up after a runner that died.
func (j Journal) TryLock(ctx context.Context) (*Lock, error) {
	file, err := os.OpenFile(filepath.Join(j.Dir, "host.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the host lock: %w", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, fmt.Errorf("cannot take the host lock: %w", err)
	}
	lock := &Lock{journal: j, file: file}
	if err := j.recover(ctx); err != nil {
		lock.Release()
		return nil, fmt.Errorf("cannot close the attempt that was cut short: %w", err)
	}
	return lock, nil
}

// Lock waits for the host lock. It polls, because a blocking flock cannot be cancelled.
func (j Journal) Lock(ctx context.Context) (*Lock, error) {
	for began := time.Now(); ; {
		lock, err := j.TryLock(ctx)
		if !errors.Is(err, ErrBusy) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(5*time.Millisecond+time.Since(began)/20, 250*time.Millisecond)):
		}
	}
}

// Release gives the lock up. It does nothing after Launch or another Release.
func (l *Lock) Release() {
	if l.file != nil {
		// Closing is not enough: a child between fork and exec has a copy of the descriptor.
		_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
		_ = l.file.Close()
		l.file = nil
	}
}

// Forbid records that an id must never start. It leaves the result of an earlier run alone.
func (l *Lock) Forbid(id, why string) error {
	if _, known, err := l.journal.Result(id); known || err != nil {
		return err
	}
	entry := Entry{ID: id, BootID: l.journal.BootID, Started: time.Now()}
	return l.journal.end(entry, task.RunResult{State: task.NotStarted, Detail: why})
}

// Launch hands the lock and the job to a detached runner, and returns once the start is on disk.
// The job travels through a pipe, so that its secrets are in no file and no argument.
func (l *Lock) Launch(job Job) error {
	input, err := json.Marshal(order{Journal: l.journal, Job: job})
	if err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", RunnerCommand) // this very build, even if the file was replaced
	cmd.Args[0] = os.Args[0]
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(input), []*os.File{l.file}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	answer, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the runner: %w", err)
	}
	_ = l.file.Close()
	l.file = nil
	said, _ := io.ReadAll(io.LimitReader(answer, 4096))
	go func() { _ = cmd.Wait() }()
	if string(said) != started {
		return fmt.Errorf("the runner did not start the attempt: %q", said)
	}
	return nil
}

// recover ends the attempt of a runner that was killed, or lost to a reboot. The lock must be held.
func (j Journal) recover(ctx context.Context) error {
	entry, err := readEntry(j.runningPath())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, errDamaged):
		return os.Rename(j.runningPath(), j.runningPath()+".damaged")
	case err != nil:
		return err
	}
	if _, known, err := j.Result(entry.ID); err != nil {
		return err
	} else if known {
		return os.Remove(j.runningPath())
	}
	result := task.RunResult{State: task.Failed, Detail: "cut short by a reboot"}
	if entry.BootID == j.BootID {
		killGroup(entry.Session, entry.Group)
		result.Detail = "cut short: its runner was killed"
		if err := resume(ctx, j.runner(), entry.Resume); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			result.Detail += "; " + err.Error()
		}
	}
	if ladder.TraitsOf(entry.Action).EndsBoot {
		result = task.RunResult{State: task.Finished} // a host that shuts down kills the runner
	}
	return j.end(entry, result)
}

// killGroup ends what a dead runner's command left running. Process ids are reused, so the group
// must also belong to that runner's session.
func killGroup(session, group int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])) // state, parent, group, session
		if group > 1 && len(fields) > 3 && fields[2] == strconv.Itoa(group) && fields[3] == strconv.Itoa(session) {
			_ = syscall.Kill(-group, syscall.SIGKILL)
			return
		}
	}
}
