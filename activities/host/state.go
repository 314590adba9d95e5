package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/profile"
)

// stateVersion names the layout of the state folder and the format of its files.
const stateVersion = "1"

const bootIDPath = "/proc/sys/kernel/random/boot_id"

var bootIDPattern = regexp.MustCompile(`^[!-~]{1,128}$`)

func loadConfig(path string) (*profile.Config, error) {
	if path == "" {
		return profile.Parse(nil)
	}
	data, err := hostfs.ReadFile(path, profile.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read --config: %w", err)
	}
	config, err := profile.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid configuration: %w", path, err)
	}
	return config, nil
}

func openState(options Options) (journal journal.Journal, err error) {
	journal.HostPID = options.PID
	if journal.HostRoot, err = filepath.Abs(options.Root); err != nil {
		return journal, err
	}
	if journal.Dir, err = filepath.Abs(options.StateDir); err != nil {
		return journal, err
	}
	bootID, err := hostfs.Root(journal.HostRoot).Read(bootIDPath, 256)
	if err != nil {
		return journal, fmt.Errorf("cannot read the boot ID: --host-root must hold the host's files, with its /proc: %w", err)
	}
	journal.BootID = strings.TrimSpace(string(bootID))
	if !bootIDPattern.MatchString(journal.BootID) {
		return journal, fmt.Errorf("%s under --host-root holds no boot ID", bootIDPath)
	}
	if err := claimStateDir(journal.Dir); err != nil {
		return journal, fmt.Errorf("cannot use --state-dir %s: %w", options.StateDir, err)
	}
	return journal, nil
}

// claimStateDir refuses a journal that it might misread, since that could repeat an attempt.
func claimStateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, "version")
	version, err := hostfs.ReadFile(path, 64)
	if errors.Is(err, fs.ErrNotExist) {
		return hostfs.WriteFile(path, []byte(stateVersion+"\n"))
	}
	if found := strings.TrimSpace(string(version)); err == nil && found != stateVersion {
		return fmt.Errorf("its version is %q and this agent reads %s: run a newer agent, or empty the folder while no repair runs", found, stateVersion)
	}
	return err
}

func (h *Host) memoryPath() string { return filepath.Join(h.journal.Dir, "health.json") }

func (h *Host) loadMemory() health.Memory {
	var memory health.Memory
	data, err := hostfs.ReadFile(h.memoryPath(), 1<<20)
	if err == nil {
		err = json.Unmarshal(data, &memory)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			h.log.Warn("cannot read what the last agent knew; judging the host afresh", zap.Error(err))
		}
		return health.Memory{}
	}
	return memory
}

// save says whether the memory has changed. A full disk must not stop a report, so it only warns.
func (h *Host) save() (changed bool) {
	data, err := json.Marshal(h.memory)
	if err == nil && bytes.Equal(data, h.saved) {
		return false
	}
	h.saved = data
	if err == nil {
		err = hostfs.WriteFile(h.memoryPath(), data)
	}
	if err != nil {
		h.log.Warn("cannot store the host's health; after a restart its findings will count as new", zap.Error(err))
	}
	return true
}
