package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/doctor"
)

// diagnosis has, by check, the result and the problems that name something of this world. Other tests have their own.
func (w *world) diagnosis() map[string]string {
	w.t.Helper()
	stdout, stderr, _ := w.typed("", "doctor", "-o", "json", "-n", w.id)
	var report doctor.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		w.t.Fatalf("%v: %s", err, stderr)
	}
	found := map[string]string{}
	for _, check := range report.Checks {
		for _, problem := range check.Problems {
			if regexp.MustCompile(` ` + w.id + `\b`).MatchString(problem) {
				found[check.Name] += fmt.Sprintf("%s: %s\n", check.Result, problem)
			}
		}
	}
	return found
}

const karpenterCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: nodepools.karpenter.sh},
	spec: {group: karpenter.sh, scope: Cluster, names: {kind: NodePool, plural: nodepools}, versions: [
	{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func (w *world) createWorkload(kind, name, spec, pod string) {
	w.t.Helper()
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %[3]s},
		spec: {%[4]s selector: {matchLabels: {app: %[3]s}}, template: {metadata: {labels: {app: %[3]s}}, spec: {%[5]s}}}}`, kind, w.id, name, spec, pod)))
}

func TestDoctorNamesWhatIsWrongUntilItIsMended(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	silent, stray := w.registration("silent"), w.registration("stray")
	silent.Labels["karpenter.sh/nodepool"], stray.Labels["pool"] = w.id+"-gpus", "none"
	w.register(silent)
	w.register(stray)
	w.must(w.editNode(stray.Name, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, noSchedule(gate)) }))
	const container = `containers: [{name: c, image: example.com/c}]`
	w.createWorkload("DaemonSet", "driver", "", `nodeSelector: {pool: `+w.id+`}, tolerations: [{key: `+gate+`, operator: Exists}], `+container)
	w.createWorkload("DaemonSet", "elsewhere", "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {
		nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [nowhere]}]}]}}}, `+container)
	w.createWorkload("Deployment", "scaler", "replicas: 0,", `containers: [{name: c, image: example.com/cluster-autoscaler, args: [--startup-taint, `+gate+`]}]`)
	w.must(w.Create(w.ctx, `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: `+w.id+`, name: gpuward-controller}}`))
	w.must(client.IgnoreAlreadyExists(w.Create(w.ctx, karpenterCRD)))
	w.await("NodePools are served", func() bool {
		return w.Create(w.ctx, `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: `+w.id+`-gpus}}`) == nil
	})

	found := w.diagnosis()
	contains(t, "agents", found["agents"], "failed: the agent of node "+silent.Name)
	contains(t, "stranded nodes", found["stranded-nodes"], "failed: node "+stray.Name)
	contains(t, "unwatched nodes", found["unwatched-nodes"], "warning: node "+stray.Name+" has GPUs")
	contains(t, "DaemonSets", found["daemonsets"], "warning: DaemonSet "+w.id+"/driver does not tolerate "+quarantine+";")
	contains(t, "Karpenter", found["karpenter"], "add "+gate+" to its startupTaints")
	contains(t, "the autoscaler", found["cluster-autoscaler"], "--status-taint="+quarantine)
	contains(t, "permissions", found["controller-permissions"], "may not create pods/eviction")
	equal(t, "a flag that is there is asked for", strings.Contains(found["cluster-autoscaler"]+" ", "--startup-taint="+gate+" "), false)
	w.refused("a check has failed", "doctor")

	nodePool := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "karpenter.sh/v1", "kind": "NodePool"}}
	nodePool.SetName(w.id + "-gpus")
	w.patch(nodePool, `{spec: {template: {spec: {startupTaints: [{key: `+gate+`, effect: NoSchedule}]}}}}`)
	w.patch(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: w.id, Name: "driver"}}, `{spec: {template: {spec: {tolerations: [`+tolerateAll+`]}}}}`)
	w.must(w.Kube.Delete(w.ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: w.id, Name: "scaler"}}))
	w.must(w.Create(w.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+w.id+`-doctor},
		roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: `+w.id+`, name: gpuward-controller}]}`))
	w.patch(w.node(stray.Name), `{metadata: {labels: {gpuward.io/managed: "false"}}, spec: {taints: null}}`)
	w.changePool(`{agent: None}`)
	equal(t, "what is left", w.diagnosis(), map[string]string{})
}

// kubeconfigOfUser has a second context, reader, for a user who is named after the world.
func (w *world) kubeconfigOfUser() string {
	w.t.Helper()
	config, err := clientcmd.LoadFromFile(w.Kubeconfig)
	w.must(err)
	admin := config.Contexts[config.CurrentContext]
	config.AuthInfos["reader"], config.Contexts["reader"] = config.AuthInfos[admin.AuthInfo].DeepCopy(), admin.DeepCopy()
	config.AuthInfos["reader"].Impersonate, config.Contexts["reader"].AuthInfo = w.id, "reader"
	path := filepath.Join(w.t.TempDir(), "kubeconfig")
	w.must(clientcmd.WriteToFile(*config, path))
	return path
}

func TestSomeoneWhoMayOnlyReadGetsTheStatusAndLearnsFromDoctorWhatIsMissing(t *testing.T) {
	w := common(t)
	w.must(w.Create(w.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+w.id+`-reader},
		rules: [{apiGroups: ["", gpuward.io], resources: [nodes, gpupools, nodehealths], verbs: [get, list, watch]}]}`))
	w.must(w.Create(w.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+w.id+`-reader},
		roleRef: {kind: ClusterRole, name: `+w.id+`-reader}, subjects: [{kind: User, name: `+w.id+`}]}`))
	path := w.kubeconfigOfUser()
	_, warning, err := w.typed("", "status", "--kubeconfig", path, "--context", "reader")
	w.must(err)
	contains(t, "the warning", warning, "cannot tell whether all pools are paused")

	_, err = w.cli("operator", "namespace", "create", "-n", w.id)
	w.must(err)
	var printed string
	w.await("Temporal serves the namespace that no controller uses", func() bool {
		cmd := exec.CommandContext(w.ctx, binary, "doctor", "--kubeconfig", path, "--context", "reader", "-o", "wide")
		cmd.Env = append(w.Env(), "TEMPORAL_NAMESPACE="+w.id)
		output, _ := cmd.Output() // it fails, as it should
		printed = strings.Join(strings.Fields(string(output)), " ")
		return strings.Contains(printed, "temporal ok") && !strings.Contains(printed, "controller unknown") && !strings.Contains(printed, "attributes unknown")
	})
	contains(t, "the report", printed, "you may not patch nodes", "controller failed no controller polls",
		"search-attributes warning runs cannot be filtered by GpuwardNode", "daemonsets unknown cannot tell")
}

func TestDoctorFindsADeadAgentALostLeaderAndARefusedSpec(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	m.KillAgent()
	equal(t, "what shows of an idle agent", w.diagnosis()["agents"], "")
	w.must(w.Create(w.ctx, `{apiVersion: v1, kind: Pod, metadata: {namespace: `+w.id+`, name: agent,
		labels: {app.kubernetes.io/name: gpuward, app.kubernetes.io/component: agent}}, spec: {nodeName: `+m.Name()+`, containers: [{name: c, image: c}]}}`))
	w.await("the pod runs", func() bool { return w.pod("agent").Status.Phase == corev1.PodRunning })
	equal(t, "what shows of a pod that is Ready", w.diagnosis()["agents"], "")
	w.must(w.Kube.Status().Patch(w.ctx, w.pod("agent"), client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))))
	w.must(w.Create(w.ctx, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: `+w.id+`, name: gpuward},
		spec: {renewTime: "2020-01-01T00:00:00.000000Z"}}`))
	found := w.diagnosis()
	contains(t, "agents", found["agents"], "failed: the agent of node "+m.Name()+" is not Ready")
	contains(t, "the leader", found["leader"], "failed: no controller renews Lease")

	w.changePool(`{faults: {rules: [{name: typo, match: finding.cod == "x", action: none}]}}`)
	stdout, _, _ := w.typed("", "doctor", "-o", "wide")
	contains(t, "the report", stdout, "pool "+w.id+" is refused in part", "typo")
	_, warning, _ := w.typed("", "status", "-n", w.id)
	contains(t, "the warning in a namespace without a controller", warning, "pass the controller's --namespace")
}

func TestDoctorSaysWhatThePoolCannotRepairOrWouldLetPass(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	for suffix, actions := range map[string]string{"a": "[restart, reboot]", "b": "[restart]"} {
		w.must(w.Create(w.ctx, `{apiVersion: gpuward.io/v1alpha1, kind: NodeHealth, metadata: {name: `+w.register(w.registration(suffix)).Name()+`},
			status: {bootID: boot-1, gpuCount: 8, service: {state: Healthy, actions: `+actions+`}}}`))
	}
	found := w.diagnosis()
	contains(t, "rungs", found["rungs"], "no agent offers reinstall, rollback, reset-gpu;", "1 of 2 agents do not offer reboot, such as that of node "+w.id+"-b")
	contains(t, "the count", found["gpu-count"], "expects 1 of the 8 GPUs that 2 of its nodes have", "verification.gpus to 8")

	w.changePool(`{verification: {gpus: 8}, repair: {ladder: [{action: restart}]}}`)
	found = w.diagnosis()
	equal(t, "what is left", found["rungs"]+found["gpu-count"], "")
}

func TestDoctorFindsPodsThatHaveNoPlaceOrAWrongOne(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	tainted, unselected, system := w.registration("tainted"), w.registration("unselected"), w.registration("system")
	tainted.Labels["agents"], tainted.Taints = w.id, []corev1.Taint{noSchedule("example.com/reserved")}
	system.GPUs, system.Labels = 0, map[string]string{"role": w.id, "node-restriction.kubernetes.io/role": w.id}
	for _, r := range []dev.Registration{tainted, unselected, system} {
		w.register(r)
	}
	t.Cleanup(func() { w.must(w.Kubelets.Node(system.Name).Delete(context.Background())) })
	install := func(values string, keys ...string) {
		objects := w.rendered(values)
		for _, key := range keys {
			objects[key].SetNamespace(w.id)
			w.must(w.Kube.Apply(w.ctx, client.ApplyConfigurationFromUnstructured(objects[key]), client.FieldOwner("test")))
		}
	}
	const controller = "Deployment/gpuward-controller"
	install(`{agent: {nodeSelector: {agents: `+w.id+`}, skipDownNodes: true}, controller: {nodeSelector: {role: nowhere}}}`, "DaemonSet/gpuward-agent", controller)
	w.createWorkload("Deployment", "dns", "replicas: 0,", `nodeSelector: {pool: `+w.id+`}, containers: [{name: c, image: example.com/coredns}]`)

	var found map[string]string
	w.await("the scheduler has given up on the controllers", func() bool {
		found = w.diagnosis()
		return strings.Contains(found["controller-pods"], "give it a node: 0/")
	})
	contains(t, "agents", found["agents"], tainted.Name+" has no agent: it has the taint example.com/reserved", unselected.Name+" has no agent: no DaemonSet")
	contains(t, "DNS", found["deployments"], "/dns can run only on GPU nodes, and does not tolerate "+gate+", "+quarantine)
	contains(t, "the placement", found["controller-placement"], "node-restriction.kubernetes.io/")

	install(`{controller: {nodeSelector: {node-restriction.kubernetes.io/role: `+w.id+`}}}`, controller)
	w.patch(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: w.id, Name: "dns"}}, `{spec: {template: {spec: {nodeSelector: {pool: null, role: `+w.id+`}}}}}`)
	w.await("a controller runs", func() bool {
		found = w.diagnosis()
		return found["controller-pods"] == ""
	})
	equal(t, "what is left", found["deployments"]+found["controller-placement"], "")
}
