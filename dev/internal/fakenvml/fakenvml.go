// Package fakenvml installs a stand-in for libnvidia-ml, written in C, which the real bindings load.
package fakenvml

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var (
	//go:embed c/nvml.c
	inventory string
	//go:embed c/health.c
	checks string

	// Source is the library's C code.
	Source = inventory + checks
)

// Path is where Install puts the library under a root, and StatePath the file that drives it.
const (
	Path      = "/usr/lib64/libnvidia-ml.so.1"
	StatePath = Path + ".state"
)

// State is what the library answers.
type State struct {
	DriverVersion string
	GPUs          []v1alpha1.GPU
	// Lost, ResetRequired and Gone are indexes into GPUs. A GPU that is gone is not even counted.
	Lost, ResetRequired, Gone []int
	// Hang makes the first call block for ever.
	Hang            bool
	DriverNotLoaded bool
	// MissingSymbols are functions that the library is built without, such as nvmlDeviceGetSerial.
	MissingSymbols []string
	// Settings change the readings, which are otherwise those of a healthy H100.
	Settings []Setting
	// Answers make functions fail with an NVML return code, or Never. "*" stands for all that are optional.
	Answers map[string]int
	// Bus, if set, has the GPUs in sysfs too. Those that are gone stay there.
	Bus *Bus
}

// Never is the answer of a function that hangs.
const Never = -1

// Setting is one reading of one GPU. c/nvml.c lists the keys.
type Setting struct {
	GPU   int
	Key   string
	Value int
}

func (s Setting) String() string { return fmt.Sprintf("set %d %s %d", s.GPU, s.Key, s.Value) }

// GPUs makes up n GPUs. Their identities follow from the seed.
func GPUs(seed string, n int) []v1alpha1.GPU {
	gpus := make([]v1alpha1.GPU, n)
	for i := range gpus {
		id := sha256.Sum256(fmt.Appendf(nil, "%s/%d", seed, i))
		gpus[i] = v1alpha1.GPU{
			UUID:    fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]),
			Address: fmt.Sprintf("0000:%02x:00", 7+3*i),
			Serial:  fmt.Sprintf("%X", id[16:22]),
			Model:   "Simulated H100 80GB",
		}
	}
	return gpus
}

// Install puts the library and its state under root. Call it again to change the state.
func Install(root string, state State) error {
	library, err := build(state.MissingSymbols)
	if err != nil {
		return err
	}
	if state.Bus != nil {
		if err := state.writeBus(root); err != nil {
			return err
		}
	}
	if err := hostfs.Root(root).Write(StatePath, state.Text()); err != nil {
		return err
	}
	return hostfs.Root(root).Write(Path, library)
}

// Text is the content of the file at StatePath.
func (s State) Text() []byte {
	text := fmt.Appendf(nil, "driver %s\n", s.DriverVersion)
	for _, gpu := range s.GPUs {
		mig := 0
		if gpu.MIG {
			mig = 1
		}
		text = fmt.Appendf(text, "gpu %s %s %s %d %s\n", gpu.UUID, gpu.Address, cmp.Or(gpu.Serial, "-"), mig, cmp.Or(gpu.Model, "GPU"))
	}
	for fault, indexes := range map[string][]int{"lost": s.Lost, "reset": s.ResetRequired, "gone": s.Gone} {
		for _, index := range indexes {
			text = fmt.Appendf(text, "%s %d\n", fault, index)
		}
	}
	for _, setting := range s.Settings {
		text = fmt.Appendln(text, setting)
	}
	for function, answer := range s.Answers {
		text = fmt.Appendln(text, "answer", function, answer)
	}
	if s.Hang {
		text = append(text, "hang\n"...)
	}
	if s.DriverNotLoaded {
		text = append(text, "unloaded\n"...)
	}
	return text
}

// building keeps hosts that start together from each running the compiler.
var building sync.Mutex

func build(without []string) ([]byte, error) {
	args := []string{"-shared", "-fPIC", "-O1", "-x", "c", "-", "-ldl"}
	for _, symbol := range without {
		args = append(args, "-D"+symbol+"=absent_"+symbol)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	sum := sha256.Sum256([]byte(runtime.GOARCH + strings.Join(args, " ") + Source))
	cached := filepath.Join(cache, "gpuward", "fakenvml", fmt.Sprintf("%x.so", sum[:12]))

	building.Lock()
	defer building.Unlock()
	if library, err := os.ReadFile(cached); err == nil {
		return library, nil
	}
	if err := os.MkdirAll(filepath.Dir(cached), 0o755); err != nil {
		return nil, err
	}
	partial := fmt.Sprintf("%s.%d", cached, os.Getpid()) // other processes share the cache
	cc := exec.Command("cc", append(args, "-o", partial)...)
	cc.Stdin = strings.NewReader(Source)
	if output, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cannot build the stand-in for NVML: install a C compiler as cc: %w\n%s", err, output)
	}
	if err := os.Rename(partial, cached); err != nil {
		return nil, err
	}
	return os.ReadFile(cached)
}
