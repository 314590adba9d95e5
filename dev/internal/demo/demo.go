// Package demo plays gpuward's stories on a local cluster.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/dev/internal/nvcre"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// storyDeadline only ends a story that has gone wrong.
const storyDeadline = 2 * time.Minute

type demo struct {
	lab        *lab.Lab
	dir        string
	binary     string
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
	d := &demo{dir: dir, binary: binary, narrator: newNarrator(out)}
	d.narrator.say("Real: etcd, kube-apiserver, Temporal, the controller, the agents, go-nvml. Simulated: GPUs, hosts, kubelets, NVCRE.")
	d.lab, err = lab.Start(ctx, lab.Options{Binary: binary, Plane: plane.Options{Dir: dir, UI: true, Progress: out}})
	if err != nil {
		return err
	}
	defer d.lab.Stop()
	defer d.narrator.follow(ctx, d.lab)()
	if err := d.writeCommands(); err != nil {
		return err
	}
	if err := d.play(ctx); err != nil || exit {
		return err
	}
	d.invite()
	<-ctx.Done()
	return nil
}

func (d *demo) play(ctx context.Context) error {
	for _, story := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"Setting up: seven nodes are serving, and then a pool is created", d.adopt},
		{"Story 1 of 7: gpu-7 joins the cluster", d.join},
		{"Story 2 of 7: a GPU of gpu-2 falls off the bus under a job", d.loseGPU},
		{"Story 3 of 7: the service on gpu-3 fails, and only a reinstall helps", d.repair},
		{"Story 4 of 7: gpu-1 reboots", d.reboot},
		{"Story 5 of 7: gpu-5 fails a certification", d.certify},
		{"Story 6 of 7: four nodes fail a test together, and only gpu-6 is at fault", d.isolate},
		{"Story 7 of 7: a rollout's canary gets a bad version", d.rollOut},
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
	d.narrator.say("\nAll seven stories ended right, after %.0f s.", time.Since(d.narrator.began).Seconds())
	return nil
}

// judge is the simulated GPUs' truth: a node fails its test until its service has been restarted.
func (d *demo) judge(node, variant string) nvcre.Verdict {
	weak := map[string]string{"nccl-loopback": "gpu-5", "nccl-all-reduce": "gpu-6"}[variant]
	if m := d.machine(node); m != nil && node == weak && !slices.Contains(m.Operations(), v1alpha1.ActionRestart) {
		return nvcre.Fail(nvcre.ThresholdViolation, "bus bandwidth 212 GB/s is below 400")
	}
	return nvcre.Pass()
}

func (d *demo) machine(name string) *lab.Machine {
	value, _ := d.machines.Load(name)
	m, _ := value.(*lab.Machine)
	return m
}
