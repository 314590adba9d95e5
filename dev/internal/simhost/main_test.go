package simhost_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workers/agent"
	"github.com/gpuward/gpuward/workflows/contract"
)

const testQueue = "agent-tests"

var (
	servers   *plane.Plane
	cluster   kube.Client
	workflows client.Client
	hosts     atomic.Int32
)

// TestMain makes the test binary serve as gpuward too, which saves building another.
func TestMain(m *testing.M) {
	var err error
	switch command := append(os.Args, "")[1]; command {
	case "agent":
		err = runAgent(os.Args[2:])
	case nvml.ProbeCommand:
		err = nvml.Serve(os.Args[2], os.Stdout)
	case journal.RunnerCommand:
		err = journal.Serve()
	case parentCommand:
		err = runParent(os.Args[2], os.Args[3])
	default:
		err = runTests(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runAgent(args []string) error {
	var options agent.Options
	flags := flag.NewFlagSet("agent", flag.ExitOnError)
	flags.StringVar(&options.Host.Node, "node", "", "")
	flags.StringVar(&options.Host.Config, "config", "", "")
	flags.StringVar(&options.Host.Root, "host-root", "", "")
	flags.StringVar(&options.Host.StateDir, "state-dir", "", "")
	flags.StringVar(&options.MetricsAddr, "metrics-addr", "", "")
	_ = flags.Parse(args)
	logger, err := process.NewLogger("debug")
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return agent.Run(ctx, options, logger)
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "gpuward-simhost")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if servers, err = plane.Start(context.Background(), plane.Options{Dir: dir}); err != nil {
		return err
	}
	defer servers.Stop()
	scheme := runtime.NewScheme()
	_, _ = corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)
	if cluster, err = kube.New(servers.Config, kube.Options{Scheme: scheme}); err != nil {
		return err
	}
	quiet := log.NewStructuredLogger(slog.New(slog.DiscardHandler))
	if workflows, err = client.Dial(client.Options{HostPort: servers.TemporalAddress, Logger: quiet}); err != nil {
		return err
	}
	defer workflows.Close()
	caller := worker.New(workflows, testQueue, worker.Options{})
	caller.RegisterWorkflow(callHost)
	if err := caller.Start(); err != nil {
		return err
	}
	defer caller.Stop()
	if code := m.Run(); code != 0 {
		return fmt.Errorf("tests ended with status %d", code)
	}
	return nil
}

// callHost runs one activity on a host's queue, as gpuward's workflows do.
func callHost(ctx workflow.Context, node, name string, input map[string]any) (result any, err error) {
	input["node"] = node
	if input["run"] == "" {
		input["run"] = workflow.GetInfo(ctx).OriginalRunID
	}
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		TaskQueue: contract.HostQueue(node), ScheduleToCloseTimeout: time.Minute, HeartbeatTimeout: task.HostHeartbeat,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond},
	})
	err = workflow.ExecuteActivity(ctx, name, input).Get(ctx, &result)
	return result, err
}

// rig is a simulated host and its Node, which is managed, verified, and wants its agent.
type rig struct {
	*simhost.Host
	t *testing.T
}

func newName() string { return fmt.Sprintf("gpu-%04d", hosts.Add(1)) }

func newRig(t *testing.T, options simhost.Options) rig {
	t.Helper()
	options.Name = cmp.Or(options.Name, newName())
	options.Dir, options.Binary, options.Env = t.TempDir(), must(os.Executable()), servers.Env(options.Env...)
	options.GPUs, options.CheckInterval = 2, 50*time.Millisecond
	options.ProbeInterval = cmp.Or(options.ProbeInterval, time.Hour)
	r := rig{must(simhost.New(options)), t}
	t.Cleanup(func() {
		if err := r.Stop(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the agent's log:\n%s", r.log())
		}
	})
	r.createNode()
	r.do(r.Start())
	r.awaitReport("the first report", func(v1alpha1.NodeHealthStatus) bool { return true })
	return r
}

func (r rig) createNode() *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name:        r.Name(),
		Labels:      map[string]string{v1alpha1.LabelPhase: string(v1alpha1.PhaseReady)},
		Annotations: map[string]string{v1alpha1.AnnotationAgentWanted: "true", v1alpha1.AnnotationVerifiedBoot: r.BootID()},
	}}
	r.do(cluster.Create(r.t.Context(), node))
	return node
}

// mark sets a label or an annotation of the Node to a JSON value.
func (r rig) mark(kind, key, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{%q:{%q:%s}}}`, kind, key, value)
	r.do(cluster.Patch(r.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name()}}, kube.RawPatch(types.MergePatchType, patch)))
}

func (r rig) log() string {
	data, _ := os.ReadFile(r.LogPath())
	return string(data)
}

func (r rig) do(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.After(40 * time.Second); !holds(); {
		select {
		case <-deadline:
			t.Fatalf("still waiting for %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (r rig) awaitReport(what string, holds func(v1alpha1.NodeHealthStatus) bool) (report v1alpha1.NodeHealth) {
	r.t.Helper()
	eventually(r.t, what, func() bool {
		report = v1alpha1.NodeHealth{}
		return cluster.Get(r.t.Context(), kube.ObjectKey{Name: r.Name()}, &report) == nil && holds(report.Status)
	})
	return report
}

func (r rig) awaitState(state v1alpha1.ServiceState) v1alpha1.NodeHealth {
	r.t.Helper()
	return r.awaitReport("the service to be "+string(state), func(s v1alpha1.NodeHealthStatus) bool {
		return s.BootID == r.BootID() && s.Service.State == state
	})
}

func (r rig) awaitOperations(want ...v1alpha1.Action) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint("the operations ", want), func() bool { return slices.Equal(r.Operations(), want) })
}

func call[In, Out any](r rig, name task.Activity[In, Out], input In) client.WorkflowRun {
	r.t.Helper()
	run, err := workflows.ExecuteWorkflow(r.t.Context(), client.StartWorkflowOptions{TaskQueue: testQueue}, "callHost", r.Name(), name, input)
	r.do(err)
	return run
}

func result[T any](r rig, run client.WorkflowRun) (value T) {
	r.t.Helper()
	r.do(run.Get(r.t.Context(), &value))
	return value
}

func (r rig) inspect(in task.Inspection) task.Reading {
	r.t.Helper()
	in.Settle = cmp.Or(in.Settle, 30*time.Second)
	return result[task.Reading](r, call(r, task.InspectHost, in))
}

func (r rig) attempt(id string, action v1alpha1.Action) task.HostRun {
	return task.HostRun{Attempt: id, Action: action, BootID: r.BootID(), Timeout: time.Minute}
}

// expect waits for an attempt, and checks its state and a part of its detail.
func (r rig) expect(run client.WorkflowRun, state task.RunState, detail string) {
	r.t.Helper()
	if ran := result[task.RunResult](r, run); ran.State != state || !strings.Contains(ran.Detail, detail) {
		r.t.Fatalf("got %+v, want %s with %q", ran, state, detail)
	}
}
