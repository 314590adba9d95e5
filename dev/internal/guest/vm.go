package guest

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpuward/gpuward/dev/internal/proc"
)

const (
	// Name is the guest's host name, and so its Node's.
	Name = "gpu-1"
	// UUID is the one in its firmware.
	UUID = "00112233-4455-6677-8899-aabbccddeeff"
	// HostIP is where the guest finds what Options.Forward names. It exists only inside QEMU.
	HostIP = "10.0.2.20"

	bootTimeout = 10 * time.Minute
	stopGrace   = 30 * time.Second

	// All after the network's name save time under emulation.
	kernelLine = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off nokaslr tsc=reliable highres=off " +
		"nowatchdog audit=0 init_on_alloc=0 cryptomgr.notests systemd.default_timeout_start_sec=600"
)

// Options describe one run of a guest.
type Options struct {
	// Dir gets the guest's console and QEMU's own files.
	Dir string
	// Files are put on the guest at its first boot.
	Files Files
	// Image is an OCI archive that containerd imports.
	Image []byte
	// Forward maps a port at HostIP to an address on this machine's loopback. The guest can reach nothing else.
	Forward map[int]string
}

// VM is a running guest. It cannot outlive this process.
type VM struct {
	// Accelerator is kvm, or tcg for software emulation.
	Accelerator string

	dir     string
	process *proc.Process
	sshPort int
	key     ssh.Signer
}

// Start boots the guest and imports the image. What the guest writes lasts through its reboots, until Stop.
func (d Disk) Start(ctx context.Context, options Options) (*VM, error) {
	return d.start(ctx, options, false)
}

func (d Disk) start(ctx context.Context, options Options, keepWrites bool) (*VM, error) {
	vm := &VM{dir: options.Dir, Accelerator: accelerator()}
	if err := vm.prepare(options); err != nil {
		return nil, err
	}
	var err error
	vm.process, err = proc.Start(proc.Spec{Path: qemu, Args: vm.arguments(d, options.Forward, keepWrites), Dir: vm.dir, Log: vm.path("qemu.log")})
	if err != nil {
		return nil, err
	}
	if err = vm.awaitBoot(ctx); err == nil {
		_, err = vm.Run(ctx, "systemctl start containerd && ctr --namespace k8s.io images import /dev/vdc")
	}
	if err != nil {
		vm.Stop()
		return nil, err
	}
	return vm, nil
}

// accelerator looks at the processor too: inside some virtual machines /dev/kvm opens, and can run no guest.
func accelerator() string {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return "tcg"
	}
	defer device.Close()
	processor, _ := os.ReadFile("/proc/cpuinfo")
	if flags := string(processor); strings.Contains(flags, " vmx") || strings.Contains(flags, " svm") {
		return "kvm"
	}
	return "tcg"
}

// prepare writes the further disks: two tar archives, which the guest reads far faster than its network, and an empty one.
func (vm *VM) prepare(options Options) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	if vm.key, err = ssh.NewSignerFromKey(key); err != nil {
		return err
	}
	ports, err := proc.FreePorts(1)
	if err != nil {
		return err
	}
	vm.sshPort = ports[0]
	files := Files{"root/.ssh/authorized_keys": ssh.MarshalAuthorizedKey(vm.key.PublicKey())}
	maps.Copy(files, options.Files)
	archive, err := files.archive()
	return errors.Join(err, os.MkdirAll(vm.dir, 0o700), os.WriteFile(vm.path("scratch"), make([]byte, 16<<20), 0o600),
		os.WriteFile(vm.path("files.tar"), archive, 0o600), os.WriteFile(vm.path("image.tar"), options.Image, 0o600))
}

func (vm *VM) arguments(d Disk, forward map[int]string, keepWrites bool) []string {
	network := fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:%s-:22", proc.Loopback(vm.sshPort))
	for port, address := range forward {
		// Without a command, all connections to a port would share one socket.
		network += fmt.Sprintf(",guestfwd=tcp:%s:%d-cmd:socat - TCP:%s", HostIP, port, address)
	}
	disk := "if=virtio,format=raw,cache=unsafe,file=" + strings.ReplaceAll(d.path(diskFile), ",", ",,")
	if !keepWrites {
		disk += ",snapshot=on"
	}
	processor := map[string]string{"kvm": "host", "tcg": "qemu64"}[vm.Accelerator]
	return []string{
		"-accel", vm.Accelerator, "-cpu", processor, "-smp", "2", "-m", "3072", "-nodefaults", "-display", "none",
		"-uuid", UUID, "-kernel", d.path(kernelFile), "-initrd", d.path(initrdFile), "-append", kernelLine,
		"-serial", "file:console.log", "-qmp", "unix:qmp,server=on,wait=off",
		"-drive", disk,
		"-drive", "if=virtio,format=raw,readonly=on,file=files.tar",
		"-drive", "if=virtio,format=raw,readonly=on,file=image.tar",
		"-drive", "if=virtio,format=raw,file=scratch",
		"-device", "virtio-rng-pci", "-device", "virtio-net-pci,netdev=net,romfile=", "-netdev", network,
	}
}

func (vm *VM) awaitBoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for {
		_, err := vm.Run(ctx, "systemctl start node-setup")
		if err == nil {
			return nil
		}
		select {
		case <-vm.process.Done():
			return errors.Join(errors.New("QEMU has ended"), vm.process.Wait())
		case <-ctx.Done():
			return fmt.Errorf("the guest does not answer; see %s: %w", vm.path("console.log"), err)
		case <-time.After(time.Second):
		}
	}
}

// Connect logs in as root. The connection ends with the context.
func (vm *VM) Connect(ctx context.Context) (*ssh.Client, error) {
	address := proc.Loopback(vm.sshPort)
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	// QEMU accepts a connection even while the guest is down.
	silent := time.AfterFunc(20*time.Second, func() { _ = conn.Close() })
	secure, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(vm.key)},
		HostKeyCallback: ssh.InsecureIgnoreHostKey(), // our own QEMU has the port
	})
	silent.Stop()
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(secure, channels, requests), nil
}

// Run runs a shell script as root in the guest, and returns its output.
func (vm *VM) Run(ctx context.Context, script string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	login, err := vm.Connect(ctx)
	if err != nil {
		return "", err
	}
	session, err := login.NewSession()
	if err != nil {
		return "", err
	}
	output, err := session.CombinedOutput("set -e\n" + script)
	if err != nil {
		err = fmt.Errorf("in the guest, %s: %w\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

// CutPower resets the machine with no shutdown, so that it loses all that it has not written, and boots again.
func (vm *VM) CutPower() error { return vm.control("system_reset", "RESET") }

// Switch halts the machine at once, or boots it from there.
func (vm *VM) Switch(on bool) error {
	if on {
		return errors.Join(vm.CutPower(), vm.control("cont", "RESUME"))
	}
	return vm.control("stop", "STOP")
}

// control gives QEMU a command, and waits for the event that follows from it.
func (vm *VM) control(command, event string) error {
	conn, err := net.Dial("unix", vm.path("qmp"))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, `{"execute": "qmp_capabilities"} {"execute": %q}`, command); err != nil {
		return err
	}
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			Event string
			Error *struct{ Desc string }
		}
		switch err := replies.Decode(&reply); {
		case err != nil || reply.Event == event:
			return err
		case reply.Error != nil:
			return fmt.Errorf("QEMU refuses %s: %s", command, reply.Error.Desc)
		}
	}
}

// Stop ends QEMU. It may be called again.
func (vm *VM) Stop() { vm.process.Kill() }

func (vm *VM) path(name string) string { return filepath.Join(vm.dir, name) }
