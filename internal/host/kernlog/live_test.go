package kernlog_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/kernlog"
)

func record(sequence int, message string) string {
	return fmt.Sprintf("4,%d,%d,-;%s\n", sequence, 1_000_000+sequence, message)
}

// newLog makes a plain file, or a pipe, which polls and runs dry as the device does.
func newLog(t *testing.T, pipe bool) (root hostfs.Root, write func(string)) {
	t.Helper()
	root = hostfs.Root(t.TempDir())
	path := filepath.Join(string(root), kernlog.Path)
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if pipe {
		if err := syscall.Mkfifo(path, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return root, func(s string) {
		if _, err := file.WriteString(s); err != nil {
			t.Error(err)
		}
	}
}

func open(t *testing.T, root hostfs.Root, cursor uint64) *kernlog.Live {
	t.Helper()
	live, err := kernlog.Open(root, cursor)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(live.Close)
	return live
}

func drain(t *testing.T, live *kernlog.Live) (codes []string) {
	t.Helper()
	if err := live.Drain(t.Context(), func(e kernlog.Event) { codes = append(codes, e.Code) }); err != nil {
		t.Fatal(err)
	}
	return codes
}

func TestANewRecordEndsTheWaitAndIsReadOnce(t *testing.T) {
	for _, pipe := range []bool{false, true} {
		root, write := newLog(t, pipe)
		live := open(t, root, 0)
		whole := record(0, offBus)
		write(whole[:len(whole)-9])
		if got := drain(t, live); got != nil {
			t.Errorf("half a record gave %q", got)
		}
		go write(whole[len(whole)-9:] + " SUBSYSTEM=pci\n" + "12,1,2000000,-;" + offBus + "\n")
		var got []string
		for live.Cursor() < 2 {
			if err := live.Wait(t.Context()); err != nil {
				t.Fatal(err)
			}
			got = append(got, drain(t, live)...)
		}
		if !slices.Equal(got, []string{"xid-79"}) {
			t.Errorf("pipe %v: got %q", pipe, got)
		}
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		for live.Wait(ctx) == nil { // a write that was read already may still wake it
			drain(t, live)
		}
	}
}

func TestACursorSkipsWhatWasReadAndCountsWhatWasOverwritten(t *testing.T) {
	root, write := newLog(t, false)
	write(record(7, offBus))
	first := open(t, root, 0)
	drain(t, first)
	write(record(11, "NVRM: Xid (PCI:0000:3b:00): 48, a"))
	second := open(t, root, first.Cursor())
	if got := drain(t, second); !slices.Equal(got, []string{"xid-48"}) || second.Missed() != 3 || len(second.Excerpt()) != 2 {
		t.Errorf("got %q, %d missed, excerpt %q", got, second.Missed(), second.Excerpt())
	}
}

func TestChatterDoesNotPushTheCauseOutOfTheExcerpt(t *testing.T) {
	root, write := newLog(t, false)
	var log strings.Builder
	log.WriteString(record(0, offBus) + record(1, "eth0: link is up"))
	for i := range 10_000 {
		log.WriteString(record(2+i, "NVRM: Xid (PCI:0000:3b:00): 45, Ch 1"))
	}
	write(log.String())
	live := open(t, root, 0)
	drain(t, live)
	if lines := live.Excerpt(); len(lines) != 65 || lines[0] != "[    1.000000] "+offBus {
		t.Errorf("%d lines, from %q", len(lines), lines[0])
	}
}
