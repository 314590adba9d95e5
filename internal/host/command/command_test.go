package command

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func shell(script string) Command { return Command{Argv: []string{"sh", "-c", script}} }

func TestOnlyACommandsOwnStatusCountsAsOne(t *testing.T) {
	var r Runner
	if got := r.Run(t.Context(), shell("exit 3")); got.Code != 3 || got.Err != nil {
		t.Errorf("got %+v", got)
	}
	if got := r.Run(t.Context(), shell("kill -9 $$")); !errors.Is(got.Err, ErrKilled) {
		t.Errorf("a signal gave %+v", got)
	}
	if got := r.Run(t.Context(), Command{Argv: []string{"sh"}, Env: []string{"PATH=" + t.TempDir()}}); got.Err == nil {
		t.Errorf("a program outside the command's PATH gave %+v", got)
	}
}

func TestACommandInheritsNoVariableAndItsOutputIsBounded(t *testing.T) {
	t.Setenv("TEMPORAL_API_KEY", "inherited")
	got := new(Runner).Run(t.Context(), shell(`head -c 1000000 /dev/zero; printf '[%s] hunter2\033\377\n' "$TEMPORAL_API_KEY"`))
	if excerpt := got.Excerpt([]string{"", "hunter", "hunter2"}); len(got.Stdout) != MaxOutput || excerpt != "[] [redacted]" {
		t.Fatalf("got %d bytes and %q", len(got.Stdout), excerpt)
	}
}

func TestTheDeadlineEndsACommandsChildrenToo(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	var group int
	r := Runner{Started: func(g int) { group = g }}
	if got := r.Run(ctx, shell("sleep 600 & wait")); !errors.Is(got.Err, ErrTimeout) {
		t.Fatalf("got %+v", got)
	}
	// A child that lived on would hold the output open, and so count as stuck.
	if _, stuck := r.stuck.Load("sh\x00-c\x00sleep 600 & wait"); stuck {
		_ = syscall.Kill(-group, syscall.SIGKILL)
		t.Fatal("the child outlived the deadline")
	}
}

func TestADaemonThatKeepsTheOutputOpenDoesNotHoldUpItsCommand(t *testing.T) {
	r := Runner{Started: func(group int) { t.Cleanup(func() { _ = syscall.Kill(-group, syscall.SIGKILL) }) }}
	if err := r.Run(t.Context(), shell("sleep 600 &")).Failure(); err != nil {
		t.Fatal(err)
	}
}

func TestACommandThatWillNotDieIsNotStartedAgain(t *testing.T) {
	var r Runner
	gone := make(chan struct{})
	defer close(gone)
	// No test can put a process into the kernel's uninterruptible sleep, so this one never reports its end.
	r.Started = func(group int) { r.kill(group, "sleep\x00600", gone) }
	r.Run(t.Context(), Command{Argv: []string{"sleep", "600"}})
	if got := r.Run(t.Context(), Command{Argv: []string{"sleep", "600"}}); !errors.Is(got.Err, ErrStuck) {
		t.Fatalf("got %+v", got)
	}
}

func TestAFailureOfNsenterIsNotTheCommandsStatus(t *testing.T) {
	dir := t.TempDir()
	standIn := "#!/bin/sh\necho \"nsenter: cannot do $*\" >&2\nexit 1\n"
	if err := os.WriteFile(filepath.Join(dir, "nsenter"), []byte(standIn), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	got := (&Runner{PID: os.Getpid()}).Run(t.Context(), Command{Argv: []string{"check", "-v"}})
	if got.Err == nil || !strings.HasSuffix(string(got.Stderr), "--pid -- check -v\n") {
		t.Fatalf("got %v and %q", got.Err, got.Stderr)
	}
}
