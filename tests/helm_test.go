package tests

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/gateway"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// runWith runs a program that ends by itself, as the administrator unless the variables say otherwise.
func (f *fixture) runWith(env []string, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(f.ctx, program, args...)
	cmd.Env = f.Env(env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (f *fixture) kubectl(args ...string) string {
	f.t.Helper()
	output, err := f.runWith(nil, f.Tools["kubectl"], args...)
	f.must(err)
	return output
}

// bareCluster has nothing of gpuward's, and one node on which the pods of Jobs really run.
func bareCluster(t *testing.T) *fixture {
	t.Parallel()
	dir := filepath.Join(scratch, t.Name())
	lab, err := dev.StartLab(t.Context(), binary, dev.Servers{Dir: dir, Helm: true, NoTemporal: true, Scheduler: true, ControllerManager: true})
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{Lab: lab, release: &release{dir: filepath.Join(dir, "release")}}
	t.Cleanup(c.Stop)
	f := newFixture(t, c)
	f.kubectl("delete", "crd", "--all")
	var ran sync.Map
	f.register(dev.Registration{Name: "system", BootID: "boot-1"}).OnJob(func(pod *corev1.Pod) dev.JobResult {
		result, _ := ran.LoadOrStore(pod.UID, sync.OnceValue(func() dev.JobResult { return f.runJob(pod) }))
		return result.(func() dev.JobResult)()
	})
	return f
}

func (f *fixture) runJob(pod *corev1.Pod) dev.JobResult {
	args, env, err := f.play(f.ctx, pod)
	if err == nil {
		_, err = f.runWith(env, binary, args...)
	}
	if err != nil {
		f.t.Errorf("pod %s: %v", pod.Name, err)
		return dev.JobFails
	}
	return dev.JobSucceeds
}

func (f *fixture) helm(args ...string) string {
	f.t.Helper()
	output, err := helm(f.ctx, f.Lab, args...)
	f.must(err)
	return output
}

func (f *fixture) installed(name string, object client.Object) {
	f.t.Helper()
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: home, Name: name}, object))
}

// startBundled runs the StatefulSet's command on loopback, at the address that the lab has kept for Temporal.
func (f *fixture) startBundled() {
	f.t.Helper()
	var set appsv1.StatefulSet
	f.installed("gpuward-temporal", &set)
	ports, err := dev.FreePorts(1)
	f.must(err)
	host, port, _ := strings.Cut(f.TemporalAddress, ":")
	flags, err := override(set.Spec.Template.Spec.Containers[0].Args, "server", map[string]string{
		"--ip": host, "--port": port, "--ui-port": fmt.Sprint(ports[0]), "--db-filename": filepath.Join(f.t.TempDir(), "temporal.db"),
	})
	f.must(err)
	server, err := dev.StartProcess(dev.Process{
		Path: f.Tools["temporal"], Args: append([]string{"server"}, flags...), Env: f.Env(), Log: filepath.Join(f.release.dir, "temporal.log"),
	})
	f.must(err)
	f.t.Cleanup(server.Kill)
	f.await("the bundled server answers", func() bool {
		_, err := f.Temporal.WorkflowService().DescribeNamespace(f.ctx, &workflowservice.DescribeNamespaceRequest{Namespace: "default"})
		return err == nil
	})
}

func (f *fixture) gatewayKeys() []byte {
	f.t.Helper()
	var secret corev1.Secret
	f.installed(gateway.KeysName, &secret)
	return slices.Concat(secret.Data[corev1.TLSCertKey], secret.Data["task-signing.key"])
}

func unmarked(node *corev1.Node) bool {
	return len(node.Spec.Taints) == 0 && !strings.Contains(fmt.Sprint(node.Labels, node.Annotations), "gpuward.io")
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	f := bareCluster(t)
	values := []string{"gpuward", chartDir, anyImage, "--set=pool.name=" + f.id, "--set=gpuNodes.pool=" + f.id}
	contains(t, "the notes", f.helm(append([]string{"install"}, values...)...), "FOR EVALUATION", "Observe")
	var controller appsv1.Deployment
	var agents, changed appsv1.DaemonSet
	f.installed("gpuward-controller", &controller)
	f.installed("gpuward-agent", &agents)
	f.must(f.release.open(controller.Spec.Template.Spec, agents.Spec.Template.Spec))
	f.startBundled()
	var replicas []*dev.Controller
	for range *controller.Spec.Replicas {
		replica, err := f.StartController(f.ctx, "TEMPORAL_ADDRESS="+f.TemporalAddress)
		f.must(err)
		replicas = append(replicas, replica)
	}
	adopted := f.boot(f.registration("adopted"), dev.Hardware{})
	f.awaitAdmission("NotEnforcing")
	f.await("the agent reports", func() bool { return len(f.health(adopted.Name()).GPUs) == 8 })
	equal(t, "a node is unmarked after the install", unmarked(f.node(adopted.Name())), true)
	keys := f.gatewayKeys()

	_, err := helm(f.ctx, f.Lab, slices.Concat([]string{"upgrade"}, values, []string{"--no-hooks", "--set=pool.spec.budgit.max=1"})...)
	contains(t, "the answer to a misspelt field of the pool", fmt.Sprint(err), "budgit", "not declared")
	crd := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
	crd.Name = "gpupools.gpuward.io"
	f.must(f.Kube.Patch(f.ctx, crd, client.RawPatch(types.JSONPatchType,
		[]byte(`[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/admission"}]`))))
	f.helm(slices.Concat([]string{"upgrade"}, values, []string{"--set=pool.mode=Enforce", "--set=agent.config.checks.failures=5"})...)
	contains(t, "the CRD", f.kubectl("get", "crd", crd.Name, "--output=json"), "evictSlipped")
	equal(t, "the gateway's keys are the same", len(keys) > 0 && bytes.Equal(f.gatewayKeys(), keys), true)
	f.installed("gpuward-agent", &changed)
	equal(t, "a new configuration leaves the pods as they are", equality.Semantic.DeepEqual(agents.Spec.Template, changed.Spec.Template), false)
	_, err = helm(f.ctx, f.Lab, append([]string{"upgrade"}, values...)...)
	contains(t, "the answer to an upgrade that forgets the mode", fmt.Sprint(err), "drops all its holds")
	f.helm(slices.Concat([]string{"upgrade"}, values, []string{"--dry-run=server", "--set=pool.confirmObserve=true"})...)
	f.awaitAdmission("Installed")
	f.awaitServing(adopted.Name())
	f.await("the policy is in force", func() bool { return len(f.admitted(f.registration("").Labels)) == 1 })
	enrolled := f.machine("enrolled")
	equal(t, "the new node began with", f.record(enrolled.Name()).History[0].Reason, "Gated")

	// The hook must not need a controller, and this node has a gate that no controller has seen.
	for _, replica := range replicas {
		replica.Kill()
	}
	equal(t, "gated", f.tainted(f.register(f.registration("unseen")).Name(), gate), true)
	f.helm("uninstall", "gpuward")
	for _, node := range f.nodes() {
		equal(t, node.Name+" is unmarked", unmarked(&node), true)
	}
	left := f.kubectl("get", "--output=name", "--namespace", home, "gpupools,mutatingadmissionpolicies,mutatingadmissionpolicybindings,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings,serviceaccounts,jobs,deployments,daemonsets")
	equal(t, "what is left", slices.DeleteFunc(strings.Fields(left), func(name string) bool { return !strings.Contains(name, "gpuward") }), nil)
}

func TestUninstallNeedsOnlyKubernetesAndReleasesAHeldNodeOnlyWhenTold(t *testing.T) {
	f := own(t, dev.Servers{NoTemporal: true})
	healthy, held := f.register(f.registration("healthy")).Name(), f.register(f.registration("held")).Name()
	f.createPool(`{agent: None, admission: null}`)
	f.awaitServing(healthy)
	f.awaitServing(held)
	f.awaitAdmission("Installed")
	f.patch(f.node(held), `{metadata: {annotations: {`+v1alpha1.AnnotationReport+`: smoke}}}`)
	f.awaitTaint(held, quarantine)
	f.controller.Kill()

	_, err := f.runWith(nil, binary, "uninstall")
	contains(t, "the answer without --yes", fmt.Sprint(err), "["+f.id+"]", f.Config.Host, "pass --yes")
	equal(t, "the pool is deleted without --yes", f.pool().DeletionTimestamp != nil, false)

	output, err := f.runWith(nil, binary, "uninstall", "--yes")
	f.must(err)
	contains(t, "the output", output, "keep their taints and records: "+held+"\n")
	f.awaitEvent(held, "HoldKept", "gpuward uninstall --yes --release-held")
	equal(t, "pools", f.kubectl("get", "gpupools", "--output=name"), "")
	equal(t, "policies and bindings", f.admissionObjects(), 0)
	equal(t, "the healthy node is unmarked", unmarked(f.node(healthy)), true)
	equal(t, "the held node is quarantined", f.tainted(held, quarantine), true)

	f.kubectl("delete", "crd", "gpupools.gpuward.io", "nodehealths.gpuward.io")
	output, err = f.runWith(nil, binary, "uninstall", "--yes", "--release-held")
	f.must(err)
	contains(t, "the output", output, "no node has a record")
	equal(t, "taints", len(f.node(held).Spec.Taints), 0)
}
