package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == RunnerCommand {
		_ = Serve()
		os.Exit(0)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newJournal(t *testing.T) Journal {
	return Journal{Dir: t.TempDir(), BootID: "boot", HostRoot: t.TempDir()}
}

func shell(script string) command.Command { return command.Command{Argv: []string{"sh", "-c", script}} }

func job(id string, scripts ...string) Job {
	job := Job{ID: id, Timeout: time.Minute}
	for _, script := range scripts {
		job.Steps = append(job.Steps, shell(script))
	}
	return job
}

func launch(t *testing.T, j Journal, job Job) {
	t.Helper()
	if err := must(j.Lock(t.Context())).Launch(job); err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, j Journal, id string) task.RunResult {
	t.Helper()
	must(j.Lock(t.Context())).Release()
	ran, known, err := j.Result(id)
	if !known {
		t.Fatalf("%s has no result: %v", id, err)
	}
	return ran
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.After(20 * time.Second); !holds(); {
		select {
		case <-deadline:
			t.Fatalf("still waiting for %s", what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func read(j Journal, name string) string {
	data, _ := os.ReadFile(filepath.Join(j.HostRoot, name))
	return strings.Join(strings.Fields(string(data)), " ")
}

func TestStepsStopAtAFailureWhoseOutputIsRedacted(t *testing.T) {
	j, failing := newJournal(t), job("1", "echo one >>log", "echo bad hunter2; exit 4", "echo three >>log")
	failing.Secrets = []string{"hunter2"}
	launch(t, j, failing)
	if ran := await(t, j, "1"); ran != (task.RunResult{State: task.Failed, Detail: "sh exited with status 4: bad [redacted]"}) {
		t.Errorf("got %+v", ran)
	}
	if err := must(j.Lock(t.Context())).Launch(failing); err == nil || read(j, "log") != "one" {
		t.Errorf("a second launch gave %v, and the log is %q", err, read(j, "log"))
	}
}

func TestADaemonDoesNotInheritTheLock(t *testing.T) {
	j := newJournal(t)
	launch(t, j, job("1", "sleep 600 >/dev/null 2>&1 & echo $! >pid"))
	ran := await(t, j, "1")
	if err := syscall.Kill(must(strconv.Atoi(read(j, "pid"))), syscall.SIGKILL); err != nil || ran.State != task.Finished {
		t.Fatalf("got %+v, and the daemon: %v", ran, err)
	}
}

func withPauses(job Job) Job {
	for _, unit := range []string{"a", "idle", "b"} {
		job.StoppedUnits = append(job.StoppedUnits, StoppedUnit{
			Active: shell("test " + unit + " != idle"), Stop: shell("echo -" + unit + " >>log"), Start: shell("echo +" + unit + " >>log"),
		})
	}
	return job
}

func TestWhatWasPausedComesBackAfterATimeout(t *testing.T) {
	j, slow := newJournal(t), withPauses(job("1", "sleep 600"))
	slow.Timeout = 2 * time.Second
	launch(t, j, slow)
	if ran := await(t, j, "1"); ran.Detail != "sh timed out" || read(j, "log") != "-a -b +b +a" {
		t.Fatalf("got %+v and %q", ran, read(j, "log"))
	}
}

func TestAKilledRunnersCommandIsEndedAndWhatItPausedComesBack(t *testing.T) {
	j := newJournal(t)
	launch(t, j, withPauses(job("1", "sleep 600 & echo $$ $! >pids; wait")))
	var entry Entry
	var shellPID, child int
	eventually(t, "the step", func() bool {
		entry, _ = j.Unfinished()
		_, _ = fmt.Sscan(read(j, "pids"), &shellPID, &child)
		return child != 0 && entry.Group == shellPID
	})
	if _, err := j.TryLock(t.Context()); !errors.Is(err, ErrBusy) {
		t.Errorf("the lock gave %v", err)
	}
	_ = syscall.Kill(entry.Session, syscall.SIGKILL)
	if ran := await(t, j, "1"); ran.State != task.Failed || read(j, "log") != "-a -b +b +a" {
		t.Errorf("got %+v and %q", ran, read(j, "log"))
	}
	eventually(t, "the command's child to end", func() bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
		return len(line) == 0
	})
}

func TestAnAttemptThatARebootCutShortIsNotRunAgain(t *testing.T) {
	for action, want := range map[v1alpha1.Action]task.RunState{v1alpha1.ActionReboot: task.Finished, v1alpha1.ActionResetGPU: task.Failed} {
		j := newJournal(t)
		if err := writeEntry(j.runningPath(), Entry{ID: "1", Action: action, BootID: "earlier", Resume: []command.Command{shell("echo x >log")}}); err != nil {
			t.Fatal(err)
		}
		if ran := await(t, j, "1"); ran.State != want || read(j, "log") != "" {
			t.Errorf("%s gave %+v", action, ran)
		}
	}
}

func TestTheJournalIsBoundedAndADamagedEntryCountsAsRun(t *testing.T) {
	j := newJournal(t)
	launch(t, j, job("oldest"))
	await(t, j, "oldest")
	_ = os.Chtimes(j.endedPath("oldest"), time.Time{}, time.Unix(1, 0))
	for i := range maxEntries - 1 {
		_ = os.WriteFile(j.endedPath(strconv.Itoa(i)), []byte("{"), 0o600)
	}
	launch(t, j, job("newest"))
	await(t, j, "newest")
	if _, known, _ := j.Result("oldest"); known || len(must(os.ReadDir(filepath.Dir(j.endedPath(""))))) != maxEntries {
		t.Error("the oldest entry was not dropped")
	}
	if ran := await(t, j, "7"); ran.State != task.Failed {
		t.Errorf("a damaged entry gave %+v", ran)
	}
}

func TestTheRunnerJoinsTheRootOfEitherCgroupLayoutAndDropsThePodsOOMScore(t *testing.T) {
	for _, list := range []string{"cgroup.procs", "memory/cgroup.procs"} {
		j := newJournal(t)
		_ = os.Mkdir(filepath.Join(j.HostRoot, "memory"), 0o755)
		_ = os.WriteFile(filepath.Join(j.HostRoot, list), nil, 0o600)
		leaveContainer(j.HostRoot, filepath.Join(j.HostRoot, "oom_score_adj"))
		if read(j, list) != strconv.Itoa(os.Getpid()) || read(j, "oom_score_adj") != "0" {
			t.Errorf("%s holds %q, and the OOM score is %q", list, read(j, list), read(j, "oom_score_adj"))
		}
	}
}
