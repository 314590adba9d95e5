// Package demo plays gpuward's four stories on a local cluster.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/dev/internal/nvcre"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/dev/internal/tools"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// storyDeadline only ends a story that has gone wrong.
const storyDeadline = 2 * time.Minute

type demo struct {
	lab        *lab.Lab
	dir        string
	controller *lab.Controller
	narrator   *narrator
	machines   sync.Map // by name
}

// Run plays the stories. Unless exit is set, it then stays up until ctx ends.
func Run(ctx context.Context, binary string, exit bool, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "gpuward-demo-")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w\nthe logs are kept in %s", err, dir)
		} else {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	d := &demo{dir: dir, narrator: newNarrator(out)}
	d.narrator.say("Real: etcd, kube-apiserver, Temporal, the controller, the agents, go-nvml. Simulated: GPUs, hosts, kubelets, NVCRE.")
	d.lab, err = lab.Start(ctx, lab.Options{Binary: binary, Plane: plane.Options{Dir: dir, UI: true, Progress: out}})
	if err != nil {
		return err
	}
	defer d.lab.Stop()
	defer d.narrator.follow(ctx, d.lab)()
	if err := d.play(ctx); err != nil || exit {
		return err
	}
	if err := d.invite(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func (d *demo) play(ctx context.Context) error {
	for _, story := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"Setting up: seven nodes are serving, and then a pool is created", d.adopt},
		{"Story 1 of 4: gpu-7 joins the cluster", d.join},
		{"Story 2 of 4: the service on gpu-3 fails, and only a reinstall helps", d.repair},
		{"Story 3 of 4: gpu-1 reboots", d.reboot},
		{"Story 4 of 4: gpu-5 fails a certification", d.certify},
	} {
		d.narrator.say("\n== %s", story.title)
		playing, cancel := context.WithTimeout(ctx, storyDeadline)
		err := story.play(playing)
		cancel()
		if ctx.Err() != nil {
			return errors.New("interrupted before the stories had ended")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", story.title, err)
		}
	}
	d.narrator.say("\nAll four stories ended right, after %.0f s.", time.Since(d.narrator.began).Seconds())
	return nil
}

// judge is the simulated GPUs' truth: a node fails its test until its service has been restarted.
func (d *demo) judge(node, _ string) nvcre.Verdict {
	if m := d.machine(node); m != nil && node == "gpu-5" && !slices.Contains(m.Operations(), v1alpha1.ActionRestart) {
		return nvcre.Fail(nvcre.ThresholdViolation, "bus bandwidth 212 GB/s is below 400")
	}
	return nvcre.Pass()
}

func (d *demo) machine(name string) *lab.Machine {
	value, _ := d.machines.Load(name)
	m, _ := value.(*lab.Machine)
	return m
}

// invite writes wrappers, so that the pasted commands cannot reach the user's own cluster or Temporal.
func (d *demo) invite() error {
	kubectl, temporal := filepath.Join(d.dir, "kubectl"), filepath.Join(d.dir, "temporal")
	for path, command := range map[string]string{
		kubectl: fmt.Sprintf(`exec %s --kubeconfig %s --cache-dir %s "$@"`,
			quote(d.lab.Tools[tools.Kubectl]), quote(d.lab.Kubeconfig), quote(filepath.Join(d.dir, "cache"))),
		temporal: fmt.Sprintf(`exec env -i HOME=%s TERM="$TERM" TEMPORAL_ADDRESS=%s %s "$@"`,
			quote(d.dir), d.lab.TemporalAddress, quote(d.lab.Tools[tools.Temporal])),
	} {
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+command+"\n"), 0o700); err != nil {
			return err
		}
	}
	kubectl, temporal, fault := quote(kubectl), quote(temporal), quote(d.machine("gpu-2").Script())
	d.narrator.say(`
The cluster stays up until Ctrl-C. Temporal's web UI: %[1]s

In another terminal, look around:
  %[2]s get nodes -L gpuward.io/phase
  %[2]s get gpupools,nodehealths
  %[3]s workflow list --query "GpuwardNode='gpu-3'"

Verify a node again, and get the outcome:
  %[3]s workflow execute --task-queue gpuward --type Reboot --input '{"node":"gpu-4"}'

Break gpu-2 beyond repair, see why it is out, mend it or clear it:
  %[4]s break nothing
  %[3]s workflow query -w node/gpu-2 --name status
  %[3]s workflow signal -w node/gpu-2 --name clear --input '{"by":"me","reason":"trying it out"}'
  %[4]s      # lists the other faults
`, d.lab.UIURL, kubectl, temporal, fault)
	return nil
}

// quote makes a path one shell word.
func quote(path string) string {
	if strings.Trim(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
