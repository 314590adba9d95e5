package simhost

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/fakesys"
)

//go:embed sim.sh
var script string

// EnvironmentFile is the service's environment file, under Root. An enrolled host has AUTH_TOKEN in it.
const EnvironmentFile = "/etc/gpu-service.env"

func (h *Host) layOut() error {
	dir, err := filepath.Abs(h.options.Dir)
	if err != nil {
		return err
	}
	for _, folder := range []string{"sim.d", "root/usr/bin", "root/dev", "root/etc", "root/proc/sys/kernel/random"} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o755); err != nil {
			return err
		}
	}
	// The script marks its processes with the folder's real path.
	if h.options.Dir, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	config, err := yaml.Marshal(h.agentConfig())
	if err != nil {
		return err
	}
	files := map[string]string{
		"agent.yaml": string(config), "sim.d/pid": "", "sim.d/operations": "", "root/proc/sys/kernel/osrelease": "6.8.0-simulated\n",
		"sim.d/version": GoodVersion + "\n", "sim.d/published": GoodVersion + "\n",
	}
	if h.options.Redeem != nil {
		files["sim.d/needs.enroll"] = ""
	}
	for name, content := range files {
		if err := os.WriteFile(h.path(name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	if err := h.writeScript(); err != nil {
		return err
	}
	state := fakenvml.State{DriverVersion: h.options.DriverVersion, GPUs: fakenvml.GPUs(h.Name(), h.options.GPUs)}
	if err := fakenvml.Install(h.Root(), state); err != nil {
		return err
	}
	return errors.Join(h.layOutHardware(), h.newBootID())
}

func (h *Host) layOutHardware() error {
	h.Sys = &fakesys.Tree{Root: h.Root()}
	for i := range h.options.Ports {
		h.Sys.AddCard(fmt.Sprint("mlx5_", i), fakesys.NIC(i))
	}
	if h.options.AMD {
		h.Sys.Remove(strings.TrimSuffix(fakenvml.StatePath, ".state"))
		for i := range h.options.GPUs {
			h.Sys.AddAMDGPU(i, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, h.Name(), "/", i))))
		}
	}
	return h.Sys.Err()
}

// writeScript keeps this process from forking meanwhile: a child's copy of the open file would make
// running the script fail with "text file busy".
func (h *Host) writeScript() error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(h.Script(), []byte(script), 0o755)
}

// agentConfig is a command profile, such as a user would write.
func (h *Host) agentConfig() map[string]any {
	sim := func(args ...string) []string { return append([]string{h.Script()}, args...) }
	config := map[string]any{
		"checks": map[string]any{"interval": h.options.CheckInterval.String(), "publishedInterval": (5 * h.options.CheckInterval).String()},
		"gpus": map[string]any{
			"interval": h.options.ProbeInterval.String(), "timeout": h.options.ProbeTimeout.String(), "sustained": h.options.Sustained.String(),
		},
		"reboot":   sim("operate", "reboot"),
		"resetGPU": map[string]any{"command": sim("operate", "reset-gpu", "$GPUWARD_DEVICES")},
		"env":      map[string]string{markerName: h.options.Dir},
	}
	service := map[string]any{
		"profile": "command", "binary": "/usr/bin/gpu-service", "environmentFile": EnvironmentFile, "authTokenKey": "AUTH_TOKEN",
		"check": sim("check"), "unhealthyExitCodes": []int{1}, "version": sim("version"), "published": sim("published"),
		"start": sim("operate", "start"), "restart": sim("operate", "restart"), "reinstall": sim("operate", "reinstall"),
		"rollback": sim("operate", "rollback", "$GPUWARD_VERSION"), "update": sim("operate", "update"),
	}
	if h.options.Ports > 0 { // the last release's agent runs on these hosts too, and refuses the field
		config["network"] = map[string]any{"interval": (3 * h.options.CheckInterval / 2).String(), "sustained": h.options.Sustained.String()}
	}
	if h.options.Redeem != nil {
		service["enroll"] = sim("operate", "enroll")
	}
	if !h.options.NoService {
		config["service"] = service
	}
	maps.Copy(config, h.options.Config)
	return config
}

func (h *Host) newBootID() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bootID = string(uuid.NewUUID())
	if err := h.startLog(); err != nil {
		return err
	}
	return os.WriteFile(h.path("root/proc/sys/kernel/random/boot_id"), []byte(h.bootID+"\n"), 0o644)
}

// openPipe makes a named pipe and holds it open. Its readers end when it is closed, or when this process dies.
func (h *Host) openPipe(name string) (*os.File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	path := h.path("sim.d", name)
	_ = os.Remove(path)
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		_ = h.pipes[name].Close()
		h.pipes[name] = pipe
	}
	return pipe, err
}

func (h *Host) pipe(name string) *os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pipes[name]
}

func (h *Host) closePipes() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pipe := range h.pipes {
		_ = pipe.Close()
	}
}
