package kernlog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuward/gpuward/internal/host/hostfs"
)

// Live reads /dev/kmsg, or a file of its records that grows. Wait may run beside the other
// methods, whose callers must take turns.
type Live struct {
	file *os.File
	// changes tells of writes to a regular file, which always polls as readable.
	changes *os.File
	lines   splitter
	parser  parser
	excerpt excerpt
	// replayed is where an earlier reader stopped, and next the sequence number that is due.
	replayed, next uint64
	missed         uint64
}

// Path is the kernel's log on a host.
const Path = "/dev/kmsg"

// Open starts at the oldest record that the kernel still has. Those before the cursor give no events.
func Open(root hostfs.Root, cursor uint64) (*Live, error) {
	path, err := root.Resolve(Path)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	live := &Live{file: file, lines: splitter{newline: '\n'}, replayed: cursor}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		live.changes = watchWrites(path)
	}
	return live, nil
}

// watchWrites returns nil if the user's inotify instances are used up.
func watchWrites(path string) *os.File {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_MODIFY); err != nil {
		changes.Close()
		return nil
	}
	return changes
}

// Close also ends a Wait.
func (l *Live) Close() {
	l.file.Close()
	if l.changes != nil {
		l.changes.Close()
	}
}

// Cursor is what a later Open needs to go on from here. It means nothing on another boot.
func (l *Live) Cursor() uint64 { return max(l.next, l.replayed) }

// Missed counts the records that the kernel overwrote before they were read, since Open.
func (l *Live) Missed() uint64 { return l.missed }

// Excerpt returns the latest lines of the GPU drivers and of other faults, oldest first.
func (l *Live) Excerpt() []string { return l.excerpt.lines() }

// Drain reads to the log's end, and never waits for more.
func (l *Live) Drain(ctx context.Context, found func(Event)) error {
	conn, err := l.file.SyscallConn()
	if err != nil {
		return err
	}
	each := func(line []byte) { l.line(line, found) }
	for ctx.Err() == nil {
		var n int
		if closed := conn.Control(func(fd uintptr) { n, err = unix.Read(int(fd), l.lines.space()) }); closed != nil {
			return closed
		}
		switch {
		case errors.Is(err, unix.EAGAIN), err == nil && n == 0:
			return nil
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINTR): // after EPIPE comes the oldest record that is left
		case err != nil:
			return fmt.Errorf("read %s: %w", l.file.Name(), err)
		default:
			l.lines.take(n, each)
		}
	}
	return ctx.Err()
}

// line needs no care for continuations: the kernel escapes the line breaks within a record.
func (l *Live) line(line []byte, found func(Event)) {
	r, sequence, ok := kmsgRecord(line)
	if !ok {
		return
	}
	if due := l.Cursor(); due > 0 && sequence > due {
		l.missed += sequence - due
	}
	l.next = sequence + 1
	if r.author != kernel || !fromDriver(r.message) {
		return
	}
	event, ok := l.parser.parse(r.message, false)
	if ok || startsWithAny(r.message, gpuMarks) {
		l.excerpt.add(r, event)
	}
	if ok && sequence >= l.replayed {
		event.At = r.at
		found(event)
	}
}

// pollEvery is the pace for a file that can be neither polled nor watched.
const pollEvery = 100 * time.Millisecond

// Wait returns once there may be more to read. It fails only if ctx has ended or the log is closed.
func (l *Live) Wait(ctx context.Context) error {
	watched := l.file
	if l.changes != nil {
		watched = l.changes
	}
	conn, err := watched.SyscallConn()
	if err != nil {
		return err
	}
	if errors.Is(watched.SetReadDeadline(time.Time{}), os.ErrNoDeadline) {
		select {
		case <-ctx.Done():
		case <-time.After(pollEvery):
		}
		return ctx.Err()
	}
	defer context.AfterFunc(ctx, func() { _ = watched.SetReadDeadline(time.Unix(1, 0)) })()
	return conn.Read(func(fd uintptr) bool {
		if l.changes != nil {
			var events [1024]byte
			n, _ := unix.Read(int(fd), events[:])
			return n > 0
		}
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n != 0
	})
}
