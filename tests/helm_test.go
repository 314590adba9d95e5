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
	"github.com/gpuward/gpuward/internal/gateway"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// runWith runs a program that ends by itself, as the administrator unless the variables say otherwise.
func (w *world) runWith(env []string, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(w.ctx, program, args...)
	cmd.Env = w.Env(env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (w *world) kubectl(args ...string) string {
	w.t.Helper()
	output, err := w.runWith(nil, w.Tools["kubectl"], args...)
	w.must(err)
	return output
}

// bareCluster has nothing of gpuward's, and one node on which the pods of Jobs really run.
func bareCluster(t *testing.T) *world {
	t.Parallel()
	dir := filepath.Join(scratch, t.Name())
	lab, err := dev.StartLab(t.Context(), binary, dev.Servers{Dir: dir, Helm: true, NoTemporal: true, Scheduler: true, ControllerManager: true})
	if err != nil {
		t.Fatal(err)
	}
	s := &site{Lab: lab, release: &release{dir: filepath.Join(dir, "release")}}
	t.Cleanup(s.Stop)
	w := newWorld(t, s)
	w.kubectl("delete", "crd", "--all")
	var ran sync.Map
	w.register(dev.Registration{Name: "system", BootID: "boot-1"}).OnJob(func(pod *corev1.Pod) dev.JobResult {
		result, _ := ran.LoadOrStore(pod.UID, sync.OnceValue(func() dev.JobResult { return w.runJob(pod) }))
		return result.(func() dev.JobResult)()
	})
	return w
}

func (w *world) runJob(pod *corev1.Pod) dev.JobResult {
	args, env, err := w.play(w.ctx, pod)
	if err == nil {
		_, err = w.runWith(env, binary, args...)
	}
	if err != nil {
		w.t.Errorf("pod %s: %v", pod.Name, err)
		return dev.JobFails
	}
	return dev.JobSucceeds
}

func (w *world) helm(args ...string) string {
	w.t.Helper()
	output, err := helm(w.ctx, w.Lab, args...)
	w.must(err)
	return output
}

func (w *world) installed(name string, object client.Object) {
	w.t.Helper()
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: home, Name: name}, object))
}

// startBundled runs the StatefulSet's command on loopback, at the address that the lab has kept for Temporal.
func (w *world) startBundled() {
	w.t.Helper()
	var set appsv1.StatefulSet
	w.installed("gpuward-temporal", &set)
	ports, err := dev.FreePorts(1)
	w.must(err)
	host, port, _ := strings.Cut(w.TemporalAddress, ":")
	flags, err := override(set.Spec.Template.Spec.Containers[0].Args, "server", map[string]string{
		"--ip": host, "--port": port, "--ui-port": fmt.Sprint(ports[0]), "--db-filename": filepath.Join(w.t.TempDir(), "temporal.db"),
	})
	w.must(err)
	server, err := dev.StartProcess(dev.Process{
		Path: w.Tools["temporal"], Args: append([]string{"server"}, flags...), Env: w.Env(), Log: filepath.Join(w.release.dir, "temporal.log"),
	})
	w.must(err)
	w.t.Cleanup(server.Kill)
	w.await("the bundled server answers", func() bool {
		_, err := w.Temporal.WorkflowService().DescribeNamespace(w.ctx, &workflowservice.DescribeNamespaceRequest{Namespace: "default"})
		return err == nil
	})
}

func (w *world) gatewayKeys() []byte {
	w.t.Helper()
	var secret corev1.Secret
	w.installed(gateway.KeysName, &secret)
	return slices.Concat(secret.Data[corev1.TLSCertKey], secret.Data["task-signing.key"])
}

func unmarked(node *corev1.Node) bool {
	return len(node.Spec.Taints) == 0 && !strings.Contains(fmt.Sprint(node.Labels, node.Annotations), "gpuward.io")
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	w := bareCluster(t)
	values := []string{"gpuward", chartDir, anyImage, "--set=pool.name=" + w.id, "--set=gpuNodes.pool=" + w.id}
	contains(t, "the notes", w.helm(append([]string{"install"}, values...)...), "FOR EVALUATION", "Observe")
	var controller appsv1.Deployment
	var agents, changed appsv1.DaemonSet
	w.installed("gpuward-controller", &controller)
	w.installed("gpuward-agent", &agents)
	w.must(w.release.open(controller.Spec.Template.Spec, agents.Spec.Template.Spec))
	w.startBundled()
	var replicas []*dev.Controller
	for range *controller.Spec.Replicas {
		replica, err := w.StartController(w.ctx, "TEMPORAL_ADDRESS="+w.TemporalAddress)
		w.must(err)
		replicas = append(replicas, replica)
	}
	adopted := w.boot(w.registration("adopted"), dev.Hardware{})
	w.awaitAdmission("NotEnforcing")
	w.await("the agent reports", func() bool { return len(w.health(adopted.Name()).GPUs) == 8 })
	equal(t, "a node is unmarked after the install", unmarked(w.node(adopted.Name())), true)
	keys := w.gatewayKeys()

	_, err := helm(w.ctx, w.Lab, slices.Concat([]string{"upgrade"}, values, []string{"--no-hooks", "--set=pool.spec.budgit.max=1"})...)
	contains(t, "the answer to a misspelt field of the pool", fmt.Sprint(err), "budgit", "not declared")
	crd := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
	crd.Name = "gpupools.gpuward.io"
	w.must(w.Kube.Patch(w.ctx, crd, client.RawPatch(types.JSONPatchType,
		[]byte(`[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/admission"}]`))))
	w.helm(slices.Concat([]string{"upgrade"}, values, []string{"--set=pool.mode=Enforce", "--set=agent.config.checks.failures=5"})...)
	contains(t, "the CRD", w.kubectl("get", "crd", crd.Name, "--output=json"), "evictSlipped")
	equal(t, "the gateway's keys are the same", len(keys) > 0 && bytes.Equal(w.gatewayKeys(), keys), true)
	w.installed("gpuward-agent", &changed)
	equal(t, "a new configuration leaves the pods as they are", equality.Semantic.DeepEqual(agents.Spec.Template, changed.Spec.Template), false)
	_, err = helm(w.ctx, w.Lab, append([]string{"upgrade"}, values...)...)
	contains(t, "the answer to an upgrade that forgets the mode", fmt.Sprint(err), "drops all its holds")
	w.helm(slices.Concat([]string{"upgrade"}, values, []string{"--dry-run=server", "--set=pool.confirmObserve=true"})...)
	w.awaitAdmission("Installed")
	w.awaitServing(adopted.Name())
	w.await("the policy is in force", func() bool { return len(w.admitted(w.registration("").Labels)) == 1 })
	enrolled := w.machine("enrolled")
	equal(t, "the new node began with", w.record(enrolled.Name()).History[0].Reason, "Gated")

	// The hook must not need a controller, and this node has a gate that no controller has seen.
	for _, replica := range replicas {
		replica.Kill()
	}
	equal(t, "gated", w.tainted(w.register(w.registration("unseen")).Name(), gate), true)
	w.helm("uninstall", "gpuward")
	for _, node := range w.nodes() {
		equal(t, node.Name+" is unmarked", unmarked(&node), true)
	}
	left := w.kubectl("get", "--output=name", "--namespace", home, "gpupools,mutatingadmissionpolicies,mutatingadmissionpolicybindings,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings,serviceaccounts,jobs,deployments,daemonsets")
	equal(t, "what is left", slices.DeleteFunc(strings.Fields(left), func(name string) bool { return !strings.Contains(name, "gpuward") }), nil)
}

func TestUninstallNeedsOnlyKubernetesAndReleasesAHeldNodeOnlyWhenTold(t *testing.T) {
	w := own(t, dev.Servers{NoTemporal: true})
	healthy, held := w.register(w.registration("healthy")).Name(), w.register(w.registration("held")).Name()
	w.createPool(`{agent: None, admission: null}`)
	w.awaitServing(healthy)
	w.awaitServing(held)
	w.awaitAdmission("Installed")
	w.patch(w.node(held), `{metadata: {annotations: {`+v1alpha1.AnnotationReport+`: smoke}}}`)
	w.awaitTaint(held, quarantine)
	w.controller.Kill()

	_, err := w.runWith(nil, binary, "uninstall")
	contains(t, "the answer without --yes", fmt.Sprint(err), "["+w.id+"]", w.Config.Host, "pass --yes")
	equal(t, "the pool is deleted without --yes", w.pool().DeletionTimestamp != nil, false)

	output, err := w.runWith(nil, binary, "uninstall", "--yes")
	w.must(err)
	contains(t, "the output", output, "keep their taints and records: "+held+"\n")
	w.awaitEvent(held, "HoldKept", "gpuward uninstall --yes --release-held")
	equal(t, "pools", w.kubectl("get", "gpupools", "--output=name"), "")
	equal(t, "policies and bindings", w.admissionObjects(), 0)
	equal(t, "the healthy node is unmarked", unmarked(w.node(healthy)), true)
	equal(t, "the held node is quarantined", w.tainted(held, quarantine), true)

	w.kubectl("delete", "crd", "gpupools.gpuward.io", "nodehealths.gpuward.io")
	output, err = w.runWith(nil, binary, "uninstall", "--yes", "--release-held")
	w.must(err)
	contains(t, "the output", output, "no node has a record")
	equal(t, "taints", len(w.node(held).Spec.Taints), 0)
}
