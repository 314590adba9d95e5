// Package sysfs reads a host's network ports, memory, PCIe links, disks and AMD GPUs from the kernel's files.
package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// deadline is for one file. A driver may ask its device for the content, and a broken device may never answer.
	deadline = 2 * time.Second
	// maxFile is far above the one page that most of these files have.
	maxFile = 16 << 20
)

var errHung = errors.New("it gives no answer")

// Reader reads one host. It is safe for concurrent use.
type Reader struct {
	root hostfs.Root
	// readFile is replaced by the test of a file that hangs, which only a driver can make.
	readFile func(name string, limit int64) ([]byte, error)
	// stuck has the files whose last read has not returned.
	stuck sync.Map
	// refused has the counters that the firmware keeps to itself. Each read of one adds a line to the kernel's log.
	refused sync.Map
	// management has the ports that have carried the default route, which goes when such a port is down.
	management sync.Map

	mu sync.Mutex
	// functions has all that was ever seen on the PCI bus, since a fault may take its device away.
	functions map[string]*function
}

// New reads nothing yet.
func New(root hostfs.Root) *Reader {
	return &Reader{root: root, readFile: hostfs.ReadFile, functions: map[string]*function{}}
}

// join follows no link itself: those of sysfs are relative, and so stay under the root.
func (r *Reader) join(name string) string { return filepath.Join(string(r.root), name) }

// text returns a file's content without the blanks around it. An error names the file as the host does.
func (r *Reader) text(elements ...string) (string, error) {
	name := path.Join(elements...)
	if _, stuck := r.stuck.Load(name); stuck {
		return "", unreadable(name, errHung)
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = r.readFile(r.join(name), maxFile)
		done <- err
	}()
	select {
	case err := <-done:
		return strings.TrimSpace(string(data)), unreadable(name, err)
	case <-time.After(deadline):
		r.stuck.Store(name, true)
		go func() {
			<-done
			r.stuck.Delete(name)
		}()
		return "", unreadable(name, errHung)
	}
}

func unreadable(name string, err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

// optional is for a file that only describes a device. It is empty if that cannot be read.
func (r *Reader) optional(elements ...string) string {
	value, _ := r.text(elements...)
	return value
}

func (r *Reader) number(elements ...string) (uint64, error) {
	value, err := r.text(elements...)
	if err != nil {
		return 0, err
	}
	return parseNumber(path.Join(elements...), value)
}

func parseNumber(file, value string) (uint64, error) {
	n, err := strconv.ParseUint(value, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s has %.40q in place of a number", file, value)
	}
	return n, nil
}

// field reads the number on the line that begins with this word.
func field(file, content, word string) (uint64, error) {
	for line := range strings.Lines(content) {
		if value, found := strings.CutPrefix(line, word); found {
			return parseNumber(file, strings.TrimSpace(value))
		}
	}
	return 0, fmt.Errorf("%s has no line with %s", file, strings.TrimSpace(word))
}

// list returns the names in a folder, in order.
func (r *Reader) list(elements ...string) (names []string, err error) {
	folder := path.Join(elements...)
	entries, err := os.ReadDir(r.join(folder))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, unreadable(folder, err)
}

// target is the last element of what a link leads to, or "".
func (r *Reader) target(elements ...string) string {
	link, _ := os.Readlink(r.join(path.Join(elements...)))
	return link[strings.LastIndex(link, "/")+1:]
}

func (r *Reader) exists(elements ...string) bool {
	_, err := os.Lstat(r.join(path.Join(elements...)))
	return err == nil
}

// failed is false for a file that is not there: a machine without the device has nothing to report.
func failed(err error) bool { return err != nil && !hostfs.Absent(err) }

// Uptime is 0 if the host does not tell it.
func (r *Reader) Uptime() time.Duration {
	first, _, _ := strings.Cut(r.optional("/proc/uptime"), " ")
	seconds, _ := strconv.ParseFloat(first, 64)
	return time.Duration(seconds * float64(time.Second))
}

// ofInit reads a file of the host's first process, since the agent has mounts and a network of its own.
func (r *Reader) ofInit(name string) (content string, err error) {
	for _, folder := range []string{"/proc/1", "/proc/self", "/proc"} {
		if content, err = r.text(folder, name); !hostfs.Absent(err) {
			break
		}
	}
	return content, err
}

// Devices looks at the memory, PCIe and the disks.
func (r *Reader) Devices() health.Devices {
	devices := health.Devices{Corrected: map[v1alpha1.FaultSource]uint64{}}
	r.readMemory(&devices)
	r.readPCIe(&devices)
	r.readNVMe(&devices)
	r.readMounts(&devices)
	return devices
}

// Place corrects an event from the kernel's log by what the host knows of its device.
func (r *Reader) Place(event kernlog.Event) kernlog.Event {
	switch event.Code {
	case finding.PCIeFatal:
		return r.placeOnBus(event)
	case finding.NVMeDead:
		return r.placeController(event)
	case finding.FileSystemFailed:
		return r.placeFileSystem(event)
	}
	return event
}
