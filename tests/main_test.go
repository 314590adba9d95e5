// Package tests runs the gpuward binary against real etcd, kube-apiserver and Temporal.
package tests

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/host/nvml"
)

var (
	scratch string
	binary  string
	// commonCluster is started by the first test that needs it.
	commonCluster = sync.OnceValues(func() (*cluster, error) {
		c, err := startCluster(filepath.Join(scratch, "common"), binary, dev.Servers{Scheduler: true, ControllerManager: true})
		if err == nil {
			stopCommon = c.stop
			err = c.installNVCRE()
		}
		if err == nil {
			c.controller, err = c.StartController(context.Background(), quickResync)
		}
		return c, err
	})
	stopCommon = func() {}
)

const quickResync = "--resync=2s"

var defaultTemporal = flag.Bool("default-temporal", false, "leave Temporal its default rate limits, caches and partitions")

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == nvml.ProbeCommand { // the child of an agent that runs in this process
		if nvml.Serve(os.Args[2], os.Stdout) != nil {
			os.Exit(1)
		}
		return
	}
	flag.DurationVar(&patience, "patience", 3*time.Minute, "how long a test waits for a condition; less makes a failing one end sooner")
	// These tests mostly wait, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	if err := build(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	stopCommon()
	for _, refusal := range refusals() {
		fmt.Println("FAIL: the chart lacks a permission:", refusal)
		status = 1
	}
	if status == 0 {
		_ = os.RemoveAll(scratch)
	} else {
		fmt.Println("the logs are kept in", scratch)
	}
	os.Exit(status)
}

func build() (err error) {
	if scratch, err = os.MkdirTemp("", "gpuward-tests-"); err != nil {
		return err
	}
	binary = filepath.Join(scratch, "gpuward")
	if output, err := exec.Command("go", "build", "-o", binary, "..").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build gpuward: %w\n%s", err, output)
	}
	return nil
}
