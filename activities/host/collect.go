package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/host/sysfs"
)

// What Collect can write.
const (
	CollectReadings = "readings"
	CollectCommand  = "command"
)

// MaxCollected is the most bytes that it writes.
const MaxCollected = 64 << 20

// Collect runs beside the agent, and leaves its state alone.
func Collect(ctx context.Context, options Options, part string, out io.Writer) error {
	config, err := loadConfig(options.Config)
	if err != nil {
		return err
	}
	switch root := hostfs.Root(options.Root); {
	case part == CollectReadings:
		reader := sysfs.New(root)
		gpus, isAMD := reader.AMD(false)
		if !isAMD {
			gpus = (&nvml.Prober{Root: root, Library: config.GPUs.Library, Timeout: config.GPUs.Timeout.Duration}).Probe(ctx)
		}
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(map[string]any{
			"collectedAt": time.Now().UTC(), "machine": reader.Machine(), "gpus": gpus, "network": reader.Network(), "devices": reader.Devices(),
		})
	case part != CollectCommand:
		return fmt.Errorf("--collect is %s or %s", CollectReadings, CollectCommand)
	case config.Evidence.Command == nil:
		return errors.New("the agent's configuration has no evidence.command")
	}
	ctx, cancel := context.WithTimeout(ctx, config.Evidence.Timeout.Duration)
	defer cancel()
	run, capped := config.Command(config.Evidence.Command, profile.Values{Node: options.Node}), &command.Capped{To: out, Room: MaxCollected}
	run.Output = capped
	if err := (&command.Runner{PID: options.PID, Dir: options.Root}).Run(ctx, run).Failure(); err != nil {
		return fmt.Errorf("evidence.command %w", err)
	}
	if capped.Room < 0 {
		return fmt.Errorf("the output is cut off at %d MiB", MaxCollected>>20)
	}
	return nil
}
