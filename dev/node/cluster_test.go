//go:build node

package node

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/guest"
	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

const (
	root  = "../.."
	image = "gpuward.test/gpuward:test"
	// The ports at guest.HostIP.
	apiPort, temporalPort = 6443, 7233
	// patience only ends a test that has gone wrong. It is no measure of speed.
	patience = 10 * time.Minute
)

// cluster is a control plane on this machine, whose only node is the guest.
type cluster struct {
	*lab.Lab
	t   *testing.T
	ctx context.Context
	dir string
	vm  *guest.VM
}

func newCluster(t *testing.T) *cluster {
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGINT, syscall.SIGTERM)
	t.Cleanup(stop)
	c := &cluster{t: t, ctx: ctx}
	c.must(guest.CheckHost())
	dockerfile, err := guest.ReadDockerfile(filepath.Join(root, "Dockerfile"))
	c.must(err)
	disk, err := guest.Build(ctx, dockerfile, t.Output())
	c.must(err)

	c.dir, err = os.MkdirTemp("", "gpuward-node-") //nolint:usetesting // the logs are kept after a failure
	c.must(err)
	t.Cleanup(c.removeUnlessFailed)
	t.Cleanup(c.expectNothingRunning)
	c.run("go", "build", "-tags", dockerfile.Tags, "-ldflags=-s -w", "-o", c.path("gpuward"), root)
	c.run("go", "build", "-ldflags=-s -w", "-o", c.path("deviceplugin"), "../internal/guest/deviceplugin")
	c.Lab, err = lab.Start(ctx, lab.Options{Binary: c.path("gpuward"), Plane: plane.Options{
		Dir: c.dir, RealNodes: true, Scheduler: true, ControllerManager: true, Helm: true, DefaultPartitions: true,
		APIServerArgs: []string{c.serveTunnel()},
	}})
	c.must(err)
	t.Cleanup(c.Stop)
	c.boot(disk)
	return c
}

func (c *cluster) boot(disk guest.Disk) {
	archive, err := disk.Image(image, c.path("gpuward"))
	c.must(err)
	apiServer, err := url.Parse(c.Config.Host)
	c.must(err)
	began := time.Now()
	c.vm, err = disk.Start(c.ctx, guest.Options{
		Dir: c.path("guest"), Files: c.guestFiles(), Image: archive,
		Forward: map[int]string{apiPort: apiServer.Host, temporalPort: c.TemporalAddress},
	})
	c.must(err)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.saveLogs()
		}
		c.vm.Stop()
	})
	c.t.Logf("the guest runs with %s, and took %s to boot and import the image", c.vm.Accelerator, time.Since(began).Round(time.Second))
}

func (c *cluster) guestFiles() guest.Files {
	apiServer := fmt.Sprint(guest.HostIP, ":", apiPort)
	kubelet, kubeletErr := c.KubeconfigFor(apiServer, "system:node:"+guest.Name, "system:nodes")
	proxy, proxyErr := c.KubeconfigFor(apiServer, "system:kube-proxy")
	plugin, pluginErr := os.ReadFile(c.path("deviceplugin"))
	c.must(errors.Join(kubeletErr, proxyErr, pluginErr))
	gpus := fakenvml.State{DriverVersion: "570.86.15", GPUs: fakenvml.GPUs(guest.Name, 8)}
	return guest.Files{
		"etc/kubernetes/kubelet.conf":               kubelet,
		"etc/kubernetes/kube-proxy.conf":            proxy,
		"opt/deviceplugin":                          plugin,
		strings.TrimPrefix(fakenvml.StatePath, "/"): gpus.Text(),
	}
}

// saveLogs takes what it can get from a guest that may be down.
func (c *cluster) saveLogs() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	c.ctx = ctx
	inGuest, _ := c.vm.Run(ctx, "journalctl --no-pager --lines 3000; tail -n 200 /var/log/pods/*/*/*.log")
	objects, _ := c.try(c.Tools[tools.Kubectl], "get", "nodes,pods,events", "--all-namespaces", "--output=yaml")
	_ = os.WriteFile(c.path("logs/guest.log"), []byte(inGuest), 0o600)
	_ = os.WriteFile(c.path("logs/objects.yaml"), []byte(objects), 0o600)
}

// expectNothingRunning looks for the run's folder in each process's arguments and working directory.
func (c *cluster) expectNothingRunning() {
	var left []string
	_ = wait.PollUntilContextTimeout(context.Background(), time.Second, time.Minute, true, func(context.Context) (bool, error) {
		left, _ = filepath.Glob("/proc/[0-9]*")
		left = slices.DeleteFunc(left, func(process string) bool {
			arguments, _ := os.ReadFile(process + "/cmdline")
			folder, _ := os.Readlink(process + "/cwd")
			return !strings.Contains(string(arguments)+folder, c.dir)
		})
		return len(left) == 0, nil
	})
	expect(c, "processes that still run", strings.Join(left, " "), "")
}

func (c *cluster) removeUnlessFailed() {
	if c.t.Failed() {
		c.t.Log("the logs are kept in", c.path("logs"))
	} else {
		c.must(os.RemoveAll(c.dir))
	}
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

// try runs a program on this machine, as the cluster's administrator once there is a cluster.
func (c *cluster) try(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(c.ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if c.Lab != nil {
		cmd.Env = c.Env()
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (c *cluster) run(program string, args ...string) string {
	c.t.Helper()
	output, err := c.try(program, args...)
	c.must(err)
	return output
}

func (c *cluster) gpuward(args ...string) string {
	c.t.Helper()
	return c.run(c.path("gpuward"), args...)
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.run(c.Tools[tools.Kubectl], args...)
}

func (c *cluster) helm(args ...string) string {
	c.t.Helper()
	return c.run(c.Tools[tools.Helm], append(args, "--namespace", plane.Namespace, "--timeout", patience.String())...)
}

// onNode runs a script as root in the guest.
func (c *cluster) onNode(script string) string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	output, err := c.vm.Run(ctx, script)
	c.must(err)
	return output
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) await(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.After(patience); !condition(); {
		select {
		case <-time.After(time.Second):
		case <-c.ctx.Done():
			c.t.Fatalf("interrupted while waiting until %s", what)
		case <-deadline:
			explained, _ := c.try(c.path("gpuward"), "explain", guest.Name)
			c.t.Fatalf("gave up waiting until %s\n%s", what, explained)
		}
	}
}

func expect[T comparable](c *cluster, what string, got, want T) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c *cluster) expectText(what, got, want string) {
	c.t.Helper()
	if !strings.Contains(got, want) {
		c.t.Errorf("%s lacks %q:\n%s", what, want, got)
	}
}
