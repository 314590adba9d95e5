package process

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// KeepSmall unmaps the binary's pages soon after the start, and again as they creep back. The binary
// holds the controller too, and its start touches 60 MiB that an idle agent never needs again.
func KeepSmall(ctx context.Context) {
	for wait := 2 * time.Second; ; wait = 10 * time.Second {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			unmapCleanPages()
		}
	}
}

// unmapCleanPages loses nothing: the pages stay in the page cache, and come back when they are used.
func unmapCleanPages() {
	maps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range cleanMappings(string(maps)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings are the read-only mappings of files in which no page differs from the file. The
// loader writes to some before it makes them read-only, and those changes must not be lost.
func cleanMappings(smaps string) (clean []mapping) {
	var m mapping
	var candidate bool
	for line := range strings.Lines(smaps) {
		switch fields := strings.Fields(line); {
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &m.start, &m.end)
			candidate = err == nil && (fields[1] == "r--p" || fields[1] == "r-xp") && fields[4] != "0"
		case len(fields) == 3 && fields[0] == "Anonymous:":
			candidate = candidate && fields[1] == "0"
		case len(fields) == 3 && fields[0] == "Swap:" && candidate && fields[1] == "0":
			clean = append(clean, m)
		}
	}
	return clean
}
