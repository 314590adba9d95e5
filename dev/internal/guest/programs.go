package guest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/dev/internal/proc"
)

const qemu = "qemu-system-x86_64"

// debianPackages has the package of each program that building or running a guest needs.
var debianPackages = map[string]string{
	qemu:         "qemu-system-x86",
	"socat":      "socat",
	"mmdebstrap": "mmdebstrap",
	"genext2fs":  "genext2fs",
	"tune2fs":    "e2fsprogs",
	"e2fsck":     "e2fsprogs",
	"resize2fs":  "e2fsprogs",
	"newuidmap":  "uidmap",
}

// CheckHost names all that this machine lacks, and how to get it.
func CheckHost() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("the guest runs programs that are built here, so it needs an amd64 machine, not %s", runtime.GOARCH)
	}
	var programs, packages []string
	for program, pkg := range debianPackages {
		if _, err := lookPath(program); err != nil {
			programs = append(programs, program)
			packages = append(packages, pkg)
		}
	}
	if len(programs) == 0 {
		return nil
	}
	slices.Sort(programs)
	slices.Sort(packages)
	return fmt.Errorf("not on PATH: %s. On Debian or Ubuntu, run: sudo apt-get install debian-archive-keyring %s",
		strings.Join(programs, ", "), strings.Join(slices.Compact(packages), " "))
}

// lookPath also tries /usr/sbin, which Debian leaves out of an ordinary user's PATH.
func lookPath(program string) (string, error) {
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	return exec.LookPath(filepath.Join("/usr/sbin", program))
}

// run runs a program in a folder, and adds its output to build.log there.
func run(ctx context.Context, dir, program string, args ...string) error {
	path, err := lookPath(program)
	if err != nil {
		return err
	}
	process, err := proc.Start(proc.Spec{Path: path, Args: args, Dir: dir, Log: filepath.Join(dir, "build.log")})
	if err != nil {
		return err
	}
	// mmdebstrap needs time to unmount what it has mounted.
	defer context.AfterFunc(ctx, func() { _ = process.Stop(stopGrace) })()
	return process.Wait()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
