package sysfs

import (
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/gpuward/gpuward/internal/host/hostfs"
)

// The tests that need a whole tree are in dev/internal/fakesys.
func twoPorts(t *testing.T, read func(name string) error) *Reader {
	r := New(hostfs.Root(t.TempDir()))
	for _, name := range []string{"a", "b"} {
		if err := os.MkdirAll(r.join(rdmaClass+"/"+name+"/ports/1"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	r.readFile = func(name string, _ int64) ([]byte, error) {
		switch err := read(name); {
		case err != nil:
			return nil, err
		case strings.HasSuffix(name, "/state"):
			return []byte("4: ACTIVE\n"), nil
		}
		return nil, fs.ErrNotExist
	}
	return r
}

func TestAFileThatHangsCostsOneCheckAndOneReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		answer := make(chan struct{})
		r := twoPorts(t, func(name string) error {
			if strings.HasSuffix(name, "/a/ports/1/state") {
				reads.Add(1)
				<-answer
			}
			return nil
		})
		for range 3 {
			if got := r.Network(); got.Ports[0].State != "" || !got.Ports[1].Up || len(got.Unknown) != 1 || reads.Load() != 1 {
				t.Errorf("after %d reads of the file: %+v", reads.Load(), got)
			}
		}
		close(answer)
		synctest.Wait()
		if got := r.Network(); !got.Ports[0].Up || len(got.Unknown) > 0 {
			t.Errorf("once it answers: %+v", got)
		}
	})
}

func TestACounterThatTheFirmwareRefusesIsReadOnce(t *testing.T) {
	var reads atomic.Int32
	r := twoPorts(t, func(name string) error {
		if strings.HasSuffix(name, "/a/ports/1/counters/symbol_error") {
			reads.Add(1)
			return &fs.PathError{Op: "read", Path: name, Err: syscall.EINVAL}
		}
		return nil
	})
	r.Network()
	if got := r.Network(); reads.Load() != 1 || len(got.Unknown) > 0 {
		t.Errorf("after %d reads: %+v", reads.Load(), got)
	}
}
