// Package journal runs each change to a host at most once. The work is done by a detached runner
// that holds the host lock, so it outlives the agent, and a journal on disk remembers how it ended.
package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// maxEntries is far more than the attempts of one incident, after which no id comes again.
	maxEntries   = 256
	maxEntrySize = 1 << 20
)

// Journal is the record of one host's attempts. It holds no state but its files.
type Journal struct {
	// Dir is the folder of the journal and the lock. It must outlive a reboot.
	Dir string `json:"dir"`
	// BootID is the present boot.
	BootID string `json:"bootID"`
	// HostPID and HostRoot say where commands run, as in command.Runner.
	HostPID  int    `json:"hostPID"`
	HostRoot string `json:"hostRoot"`
}

// Entry is one attempt, running or ended.
type Entry struct {
	ID      string          `json:"id"`
	Action  v1alpha1.Action `json:"action"`
	BootID  string          `json:"bootID"`
	Started time.Time       `json:"started"`
	Result  task.RunResult  `json:"result"`

	// Session and Group identify the processes of the command that runs, in case its runner is killed.
	Session int `json:"session,omitempty"`
	Group   int `json:"group,omitempty"`
	// Resume undoes what the attempt has paused so far.
	Resume []command.Command `json:"resume,omitempty"`
}

// Result returns how an attempt ended, or false if none with that id has ended.
func (j Journal) Result(id string) (task.RunResult, bool, error) {
	entry, err := readEntry(j.endedPath(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return task.RunResult{}, false, nil
	case errors.Is(err, errDamaged):
		return task.RunResult{State: task.Failed, Detail: "the attempt ran, but its entry in the journal is damaged"}, true, nil
	case err != nil:
		return task.RunResult{}, false, fmt.Errorf("cannot read the journal: %w", err)
	case ladder.TraitsOf(entry.Action).EndsBoot && entry.BootID != j.BootID:
		// Whatever the dying host made of the command, the reboot happened.
		return task.RunResult{State: task.Finished}, true, nil
	}
	return entry.Result, true, nil
}

// Unfinished returns the attempt that has started and has no result yet. Its runner may be dead,
// which the next TryLock finds out.
func (j Journal) Unfinished() (Entry, bool) {
	entry, err := readEntry(j.runningPath())
	return entry, !errors.Is(err, fs.ErrNotExist)
}

// LastEnded is a mark that changes whenever an attempt ends. It costs one system call.
func (j Journal) LastEnded() int64 {
	info, err := os.Stat(filepath.Dir(j.endedPath("")))
	if err != nil {
		return 0
	}
	return info.ModTime().UnixNano()
}

func (j Journal) runningPath() string { return filepath.Join(j.Dir, "running.json") }

func (j Journal) endedPath(id string) string {
	sum := sha256.Sum256([]byte(id))
	return filepath.Join(j.Dir, "attempts", hex.EncodeToString(sum[:16])+".json")
}

func (j Journal) runner() *command.Runner { return &command.Runner{PID: j.HostPID, Dir: j.HostRoot} }

// end stores the result before it forgets the running attempt, so the id is known at every moment.
func (j Journal) end(entry Entry, result task.RunResult) error {
	entry.Result, entry.Resume, entry.Session, entry.Group = result, nil, 0, 0
	path := j.endedPath(entry.ID)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	prune(filepath.Dir(path))
	if err := writeEntry(path, entry); err != nil {
		return err
	}
	if err := os.Remove(j.runningPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// prune makes room for one entry by dropping the oldest.
func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	if len(entries) < maxEntries {
		return
	}
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files[min(len(files), maxEntries-1):] {
		_ = os.Remove(filepath.Join(dir, file.Name()))
	}
}

var errDamaged = errors.New("damaged entry")

func readEntry(path string) (Entry, error) {
	var entry Entry
	data, err := hostfs.ReadFile(path, maxEntrySize)
	if err == nil && (json.Unmarshal(data, &entry) != nil || entry.ID == "") {
		return Entry{}, errDamaged
	}
	return entry, err
}

func writeEntry(path string, entry Entry) error {
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	return hostfs.WriteFile(path, data)
}
