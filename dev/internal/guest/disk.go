// Package guest builds and runs a Debian guest in QEMU, with a real kernel, systemd, apt, containerd, kubelet and
// kube-proxy. Its GPUs, their driver, the device plugin, the fabric manager and the cluster's DNS are stand-ins.
package guest

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

//go:embed files
var sources embed.FS

// The files of a Disk's folder.
const (
	diskFile   = "disk.ext2" // mmdebstrap takes the format from the name
	baseFile   = "base.tar"
	kernelFile = "kernel"
	initrdFile = "initrd"
)

const guestSuite = "bookworm"

var guestPackages = []string{
	"linux-image-amd64", "tiny-initramfs", "systemd-sysv", "dbus", "kmod", "procps", "iproute2", "iptables",
	"containerd", "runc", "containernetworking-plugins", "dnsmasq-base", "dropbear", "e2fsprogs",
	"linux-headers-amd64", "gcc", "libc6-dev", "make", // provision.sh removes these again
}

// slim leaves out what Debian's slim images do.
var slim = []string{
	"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*", "--dpkgopt=path-exclude=/usr/share/info/*",
}

// Disk is a guest that has been built. It holds no credential, and no run changes it.
type Disk struct {
	dir        string
	dockerfile Dockerfile
}

// Build returns the cached guest, or builds it from Debian's packages.
func Build(ctx context.Context, dockerfile Dockerfile, progress io.Writer) (Disk, error) {
	inputs, err := buildInputs(ctx, progress)
	if err != nil {
		return Disk{}, err
	}
	cache, err := tools.CacheDir()
	if err != nil {
		return Disk{}, err
	}
	key := sha256.Sum256(fmt.Append(slices.Clip(inputs), guestSuite, guestPackages, slim, dockerfile.Suite, idleConfig.Entrypoint))
	disk := Disk{dir: filepath.Join(cache, "guest", fmt.Sprintf("%x", key[:8])), dockerfile: dockerfile}
	unlock, err := tools.Lock(ctx, filepath.Dir(disk.dir), progress)
	if err != nil {
		return Disk{}, err
	}
	defer unlock()
	if exists(disk.dir) {
		return disk, nil
	}
	fmt.Fprintf(progress, "building the guest in %s, which takes a few minutes, once\n", disk.dir)
	partial := Disk{dir: filepath.Join(cache, "guest", "partial"), dockerfile: dockerfile}
	if err := partial.build(ctx, inputs); err != nil {
		return Disk{}, fmt.Errorf("cannot build the guest: %w", err)
	}
	return disk, os.Rename(partial.dir, disk.dir)
}

// buildInputs is an archive of all that provision.sh finds in /opt/guest.
func buildInputs(ctx context.Context, progress io.Writer) ([]byte, error) {
	const folder = "opt/guest/"
	programs, err := tools.Find(ctx, progress, tools.Kubelet, tools.KubeProxy)
	if err != nil {
		return nil, err
	}
	files := Files{folder + "nvml.c": []byte(fakenvml.Source)}
	for name, path := range programs {
		if files[folder+name], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	err = fs.WalkDir(sources, "files", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[folder+strings.TrimPrefix(path, "files/")], err = sources.ReadFile(path)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return files.archive()
}

func (d Disk) build(ctx context.Context, inputs []byte) error {
	const inputsFile = "inputs.tar"
	if err := errors.Join(os.RemoveAll(d.dir), os.MkdirAll(d.dir, 0o750)); err != nil {
		return err
	}
	if err := os.WriteFile(d.path(inputsFile), inputs, 0o600); err != nil {
		return err
	}
	defer os.Remove(d.path(inputsFile))
	group, both := errgroup.WithContext(ctx)
	group.Go(func() error {
		return run(both, d.dir, "mmdebstrap", slices.Concat(slim, []string{"--variant=minbase", d.dockerfile.Suite, baseFile})...)
	})
	group.Go(func() error {
		return run(both, d.dir, "mmdebstrap", slices.Concat(slim, []string{
			"--variant=apt", "--include=" + strings.Join(guestPackages, ","), "--dpkgopt=force-unsafe-io",
			"--customize-hook=tar-in " + inputsFile + " /",
			`--customize-hook=env -u APT_CONFIG chroot "$1" sh /opt/guest/provision.sh`,
			"--customize-hook=download /boot/kernel " + kernelFile,
			"--customize-hook=download /boot/initrd " + initrdFile,
			guestSuite, diskFile,
		})...)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := d.convertToExt4(ctx); err != nil {
		return err
	}
	return d.importBase(ctx)
}

// convertToExt4 adds the journal that a power cut needs, and the file types that overlayfs does. Only ext2 can be
// made without root.
func (d Disk) convertToExt4(ctx context.Context) error {
	if err := run(ctx, d.dir, "resize2fs", "-f", diskFile, "4G"); err != nil {
		return err
	}
	if err := run(ctx, d.dir, "tune2fs", "-O", "extents,has_journal,filetype", diskFile); err != nil {
		return err
	}
	const corrected = 1 // it fills the file types in
	err := run(ctx, d.dir, "e2fsck", "-f", "-y", diskFile)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == corrected {
		return nil
	}
	return err
}

// importBase boots the guest once with a disk that keeps what is written.
func (d Disk) importBase(ctx context.Context) error {
	base, err := os.ReadFile(d.path(baseFile))
	if err != nil {
		return err
	}
	image, err := imageArchive(IdleImage, idleConfig, base)
	if err != nil {
		return err
	}
	dir := d.path("first-boot")
	vm, err := d.start(ctx, Options{Dir: dir, Image: image}, true)
	if err != nil {
		return err
	}
	defer vm.Stop()
	if _, err := vm.Run(ctx, "rm -r /root/.ssh && systemctl --no-block poweroff"); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, vm.Stop)()
	if err := vm.process.Wait(); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func (d Disk) path(name string) string { return filepath.Join(d.dir, name) }
