package simhost

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// markerName is a variable that every process of a host has, set to the host's folder.
const markerName = "SIMHOST"

// shutdownDelay is the time between the reboot command and the host going down.
const shutdownDelay = 100 * time.Millisecond

func (h *Host) marker() string { return markerName + "=" + h.options.Dir }

// Reboot ends every process, and comes back with a new boot ID and a new agent. The service stays
// down until it is started. It also brings back a host that is down, unless StayDown is still set.
func (h *Host) Reboot() error { return h.endBoot("") }

// endBoot does nothing on another boot than the named one, since no request outlives its boot.
func (h *Host) endBoot(only string) error {
	h.power.Lock()
	defer h.power.Unlock()
	if h.stopped || (only != "" && only != h.BootID()) {
		return nil
	}
	if err := h.goDown(); err != nil {
		return err
	}
	h.mu.Lock()
	stayDown := h.stayDown
	h.mu.Unlock()
	if stayDown {
		return nil
	}
	time.Sleep(h.options.Downtime)
	if err := errors.Join(h.run("power-on"), h.newBootID()); err != nil {
		return err
	}
	return h.comeUp()
}

// StayDown makes reboots never come back, until it is called with false.
func (h *Host) StayDown(stay bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stayDown = stay
}

func (h *Host) goDown() error {
	if !h.up.Swap(false) {
		return nil
	}
	if h.agent != nil {
		_ = h.agent.Stop(2 * time.Second) // how it ends makes no difference to a host that shuts down
		h.agent = nil
	}
	err := h.killProcesses()
	if h.options.OnDown != nil {
		h.options.OnDown()
	}
	return err
}

func (h *Host) comeUp() error {
	h.up.Store(true)
	if h.options.OnBoot != nil {
		h.options.OnBoot(h.BootID())
	}
	return h.startAgent()
}

// killProcesses ends the service, and the runners, which have left the agent's process group.
func (h *Host) killProcesses() error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		pids := h.Processes()
		if len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return fmt.Errorf("processes %v of host %s do not end", h.Processes(), h.Name())
}

// Processes are the ids of all that runs on the host, the agent included.
func (h *Host) Processes() []int {
	var pids []int
	marker := []byte("\x00" + h.marker() + "\x00")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if environ, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ")); bytes.Contains(append([]byte{0}, environ...), marker) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// serveRequests does what the script cannot do itself.
func (h *Host) serveRequests() {
	for lines := bufio.NewScanner(h.pipe("requests")); lines.Scan(); {
		switch request := strings.Fields(lines.Text()); {
		case len(request) == 2 && request[0] == "reboot":
			time.Sleep(shutdownDelay)
			if err := h.endBoot(request[1]); err != nil {
				h.mu.Lock()
				h.failure = errors.Join(h.failure, err)
				h.mu.Unlock()
			}
		case len(request) == 3 && request[0] == "redeem" && h.options.Redeem != nil:
			auth, err := h.options.Redeem(h.Name(), request[2])
			if err != nil {
				auth = ""
			}
			_, _ = fmt.Fprintln(h.pipe("answers"), request[1], auth)
		}
	}
}

// Switch cuts the host's power, or gives it back.
func (h *Host) Switch(on bool) {
	h.StayDown(!on)
	if err := h.Reboot(); err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.failure = errors.Join(h.failure, err)
	}
}
