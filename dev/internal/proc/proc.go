// Package proc runs child processes that cannot outlive their parent. It needs Linux.
package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Spec describes a child process.
type Spec struct {
	Path string
	Args []string
	Env  []string // nil means Environ(); of two values for a name, the later wins
	Dir  string
	Log  string // the file that stdout and stderr are appended to
}

// Process is a started child, the leader of its own process group. Signals go to the whole group,
// and whatever remains of the group is killed when the leader exits.
type Process struct {
	cmd      *exec.Cmd
	log      string
	logStart int64
	done     chan struct{}
	err      error // set before done closes

	mu     sync.Mutex
	exited bool // from here on, the group's id may belong to someone else
}

// Start starts a child that the kernel kills when this process ends, however it ends.
func Start(spec Spec) (*Process, error) {
	log, size, err := openLog(spec.Log)
	if err != nil {
		return nil, fmt.Errorf("open the log of %s: %w", spec.Path, err)
	}
	defer log.Close()

	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = spec.Env, spec.Dir, log, log
	if cmd.Env == nil {
		cmd.Env = Environ()
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	p := &Process{cmd: cmd, log: spec.Log, logStart: size, done: make(chan struct{})}
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Path, err)
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// The parent-death signal fires when the thread that forked ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	err := p.cmd.Start()
	started <- err
	if err != nil {
		return
	}
	p.awaitExit()
	p.signal(syscall.SIGKILL)
	p.mu.Lock()
	p.exited = true
	p.mu.Unlock()
	p.err = p.cmd.Wait()
	close(p.done)
}

// awaitExit leaves the child unreaped, so that its id still names its group and no other.
func (p *Process) awaitExit() {
	var info unix.Siginfo
	for {
		err := unix.Waitid(unix.P_PID, p.PID(), &info, unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func (p *Process) signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.exited {
		_ = syscall.Kill(-p.PID(), sig) // fails only when nobody is left to signal
	}
}

// PID is the id of the process and of its group.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process to exit. Unless its status is 0, the error carries the log's tail.
func (p *Process) Wait() error {
	<-p.done
	if p.err != nil {
		return p.failure(p.err)
	}
	return nil
}

// Kill sends SIGKILL and waits. It may be called again.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM, then SIGKILL once the grace has passed. It returns nil only for status 0.
func (p *Process) Stop(grace time.Duration) error {
	p.signal(syscall.SIGTERM)
	p.Resume() // a paused process cannot handle SIGTERM
	select {
	case <-p.done:
		return p.Wait()
	case <-time.After(grace):
		p.Kill()
		return p.failure(fmt.Errorf("killed, as it still ran %s after SIGTERM", grace))
	}
}

// Pause freezes the process, which then looks hung to its peers.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) failure(cause error) error {
	return fmt.Errorf("%s: %w; the end of %s:\n%s", filepath.Base(p.cmd.Path), cause, p.log, p.Tail())
}

// Output is what the process has logged so far, without what the file held before it started.
func (p *Process) Output() string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return fmt.Sprintf("(no log: %v)", err)
	}
	return string(data[min(p.logStart, int64(len(data))):])
}

// Tail is the last lines of Output, for error messages.
func (p *Process) Tail() string {
	const maxLines, maxBytes = 30, 8 << 10
	out := strings.TrimSpace(p.Output())
	lines := strings.Split(out[max(0, len(out)-maxBytes):], "\n")
	return strings.Join(lines[max(0, len(lines)-maxLines):], "\n")
}

func openLog(path string) (log *os.File, size int64, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, 0, err
	}
	if info, err := os.Stat(path); err == nil {
		size = info.Size()
	}
	log, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return log, size, err
}
