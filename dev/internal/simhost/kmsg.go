package simhost

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/host/kernlog"
)

// The priorities of a warning from the kernel, and of one from user space.
const kernelWarning, userWarning = 4, 12

// Log appends messages to the kernel log in one write, as the kernel's own. A reboot empties the log.
func (h *Host) Log(messages ...string) error { return h.log(kernelWarning, messages) }

// LogFromUserSpace appends messages as a process that writes to the log would.
func (h *Host) LogFromUserSpace(messages ...string) error { return h.log(userWarning, messages) }

// Xid logs an Xid for a GPU. The words follow the number, as in "NETIR Fatal XC0 i0 Link 02".
func (h *Host) Xid(index, number int, words ...string) error {
	if len(words) == 0 {
		words = []string{"pid=4242, name=train, simulated"}
	}
	return h.Log(fmt.Sprintf("NVRM: Xid (PCI:%s): %d, %s", h.Address(index), number, strings.Join(words, " ")))
}

// SkipQuietGap moves the log's clock on so far that the next line begins a new incident.
func (h *Host) SkipQuietGap() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	booted, err := h.booted()
	if err != nil {
		return err
	}
	return h.setBooted(booted.Add(-2 * kernlog.QuietGap))
}

// KernelLogPath is the file that stands in for the kernel's log.
func (h *Host) KernelLogPath() string { return filepath.Join(h.Root(), kernlog.Path) }

// log takes the sequence number and the clock from files, which the script uses too.
func (h *Host) log(priority int, messages []string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier, readErr := os.ReadFile(h.KernelLogPath())
	booted, err := h.booted()
	if err := errors.Join(readErr, err); err != nil {
		return err
	}
	var records []byte
	first, at := bytes.Count(earlier, []byte("\n")), time.Since(booted).Microseconds()
	for i, message := range messages {
		records = fmt.Appendf(records, "%d,%d,%d,-;%s\n", priority, first+i, at, strings.ReplaceAll(message, "\n", `\x0a`))
	}
	return appendTo(h.KernelLogPath(), records)
}

func (h *Host) startLog() error {
	return errors.Join(os.WriteFile(h.KernelLogPath(), nil, 0o644), h.setBooted(time.Now().Add(-time.Second)))
}

func (h *Host) booted() (time.Time, error) {
	data, err := os.ReadFile(h.path("sim.d", "booted"))
	if err != nil {
		return time.Time{}, err
	}
	seconds, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	return time.Unix(seconds, 0), err
}

func (h *Host) setBooted(at time.Time) error {
	return os.WriteFile(h.path("sim.d", "booted"), fmt.Appendln(nil, at.Unix()), 0o644)
}
