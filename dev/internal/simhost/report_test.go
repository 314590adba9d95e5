package simhost_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// withMetrics returns the flags that make an agent serve metrics, and a way to read one. That is -1 while there is none.
func withMetrics() ([]string, func(series string) int) {
	address := proc.Loopback(must(proc.FreePorts(1))[0])
	return []string{"--metrics-addr", address}, func(series string) int {
		response, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return -1
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		match := regexp.MustCompile(`(?m)^gpuward_agent_` + regexp.QuoteMeta(series) + ` (\d+)$`).FindSubmatch(page)
		if match == nil {
			return -1
		}
		return must(strconv.Atoi(string(match[1])))
	}
}

func TestAFaultIsWrittenOnceAndOutlivesRestartsAndBrokenChecks(t *testing.T) {
	t.Parallel()
	args, metric := withMetrics()
	r := newRig(t, simhost.Options{Args: args, Name: strings.Repeat("n", 245) + newName()})
	healthy := r.awaitState(v1alpha1.ServiceHealthy).Status
	if !slices.Equal(healthy.GPUs, fakenvml.GPUs(r.Name(), 2)) || healthy.DriverVersion != simhost.DefaultDriver ||
		healthy.Service.Version != simhost.GoodVersion || len(healthy.Service.Actions) != 6 || healthy.Service.Published != "" {
		t.Fatalf("a healthy host reports %+v", healthy)
	}

	r.do(r.Publish("3.0.0"))
	r.do(r.Break(v1alpha1.ActionRollback))
	faulty := r.awaitReport("the bad version", func(s v1alpha1.NodeHealthStatus) bool { return s.Service.Version == simhost.BadVersion })
	if s := faulty.Status; s.Service.State != v1alpha1.ServiceUnhealthy || s.Service.Published != "3.0.0" || len(s.Findings) != 1 {
		t.Fatalf("a faulty host reports %+v", s)
	}
	r.KillAgent()
	r.do(r.StartAgent())
	eventually(t, "more checks, each with other output", func() bool { return metric(`checks_total{verdict="bad"}`) > 8 })
	if now := r.awaitState(v1alpha1.ServiceUnhealthy); now.ResourceVersion != faulty.ResourceVersion || metric("reports_total") != 0 {
		t.Fatalf("the report was written again: %+v, then %+v", faulty.Status, now.Status)
	}

	r.do(r.BreakCheck())
	if findings := r.awaitState(v1alpha1.ServiceUnknown).Status.Findings; !slices.Equal(findings, faulty.Status.Findings) {
		t.Fatalf("a broken check changed the findings to %+v", findings)
	}
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionReboot)), task.NotStarted, "cannot tell")
	r.do(r.Heal())
	if findings := r.awaitState(v1alpha1.ServiceHealthy).Status.Findings; len(findings) > 0 {
		t.Fatalf("a healed host has the findings %+v", findings)
	}
}

func TestTheReportIsMadeAgainAndFollowsARecreatedNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{NoService: true})
	first := r.awaitState(v1alpha1.ServiceNone)
	r.do(cluster.Delete(t.Context(), &first))
	r.awaitState(v1alpha1.ServiceNone)

	r.do(cluster.Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name()}}))
	node := r.createNode()
	eventually(t, "the new owner", func() bool { return r.awaitState(v1alpha1.ServiceNone).OwnerReferences[0].UID == node.UID })
}

func TestThePeriodicProbeFindsALostGPUAndARebootClearsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{ProbeInterval: 300 * time.Millisecond})
	r.do(r.LoseGPU(1))
	lost := r.awaitReport("a finding", func(s v1alpha1.NodeHealthStatus) bool { return len(s.Findings) > 0 }).Status
	if f := lost.Findings[0]; f.Code != v1alpha1.FindingGPULost || f.Device != "0000:0a:00" || lost.GPUCount != 1 {
		t.Fatalf("got %+v", lost)
	}
	r.do(r.Reboot())
	if s := r.awaitState(v1alpha1.ServiceUnknown).Status; len(s.Findings) > 0 || s.GPUCount != 2 {
		t.Fatalf("a host whose service awaits its start reports %+v", s)
	}
}

func TestTheAgentPollsOnlyWhileItIsWanted(t *testing.T) {
	t.Parallel()
	args, metric := withMetrics()
	r := newRig(t, simhost.Options{Args: args})
	for range 2 {
		r.mark("annotations", v1alpha1.AnnotationAgentWanted, "null")
		eventually(t, "polling to stop", func() bool { return metric("polling") == 0 })
		began, run := time.Now(), call(r, task.InspectHost, task.Inspection{})
		r.mark("annotations", v1alpha1.AnnotationAgentWanted, `"true"`)
		if result[task.Reading](r, run); time.Since(began) >= task.HostHeartbeat {
			t.Fatalf("the task was lost to a dead poll: it took %v", time.Since(began))
		}
	}
}

func TestAnAgentStartedDuringAnOutageWorksOnceItEnds(t *testing.T) {
	args, metric := withMetrics()
	r := newRig(t, simhost.Options{Args: args})
	r.KillAgent()
	servers.StopTemporal()
	servers.StopAPIServer()
	r.do(r.StartAgent())
	r.do(r.RemoveBinary())
	eventually(t, "a finding", func() bool { return metric("findings") == 1 })

	r.do(servers.StartAPIServer(t.Context()))
	if f := r.awaitState(v1alpha1.ServiceUnhealthy).Status.Findings[0]; f.Code != v1alpha1.FindingServiceMissing {
		t.Fatalf("got %+v", f)
	}
	r.do(servers.StartTemporal(t.Context()))
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionReinstall)), task.Finished, "")
}

const parentCommand = "simulate"

// runParent leaves a service, a blocked attempt's command and an agent running, until it is killed.
func runParent(name, dir string) error {
	host, err := simhost.New(simhost.Options{Name: name, Dir: dir, Binary: must(os.Executable()), Env: os.Environ()})
	if err != nil {
		return err
	}
	must(host.Block(v1alpha1.ActionRestart))
	if err := host.Start(); err != nil {
		return err
	}
	<-time.After(time.Hour)
	return host.Stop()
}

func TestNothingOutlivesAKilledSimulator(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := rig{must(simhost.New(simhost.Options{Name: newName(), Dir: dir, Binary: "unused"})), t} // only to look on
	r.createNode()
	parent := must(proc.Start(proc.Spec{
		Path: must(os.Executable()), Args: []string{parentCommand, r.Name(), dir}, Env: servers.Env(), Log: filepath.Join(dir, "parent.log"),
	}))
	defer parent.Kill()
	bootID := r.awaitReport("a report", func(v1alpha1.NodeHealthStatus) bool { return true }).Status.BootID
	call(r, task.RunOnHost, task.HostRun{Attempt: "1", Action: v1alpha1.ActionRestart, BootID: bootID, EvenIfHealthy: true})
	r.awaitOperations(v1alpha1.ActionRestart)
	if running := r.Processes(); len(running) < 4 {
		t.Fatalf("only %v run", running)
	}
	parent.Kill()
	eventually(t, "every process to end", func() bool { return len(r.Processes()) == 0 })
}
