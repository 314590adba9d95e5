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
	"github.com/gpuward/gpuward/internal/cli/doctor"
)

// diagnosis has, by check, the result and the problems that name something of this fixture. Other tests have their own.
func (f *fixture) diagnosis() map[string]string {
	f.t.Helper()
	stdout, stderr, _ := f.typed("", "doctor", "-o", "json", "-n", f.id)
	var report doctor.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		f.t.Fatalf("%v: %s", err, stderr)
	}
	found := map[string]string{}
	for _, check := range report.Checks {
		for _, problem := range check.Problems {
			if regexp.MustCompile(` ` + f.id + `\b`).MatchString(problem) {
				found[check.Name] += fmt.Sprintf("%s: %s\n", check.Result, problem)
			}
		}
	}
	return found
}

const karpenterCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: nodepools.karpenter.sh},
	spec: {group: karpenter.sh, scope: Cluster, names: {kind: NodePool, plural: nodepools}, versions: [
	{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func (f *fixture) createWorkload(kind, name, spec, pod string) {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %[3]s},
		spec: {%[4]s selector: {matchLabels: {app: %[3]s}}, template: {metadata: {labels: {app: %[3]s}}, spec: {%[5]s}}}}`, kind, f.id, name, spec, pod)))
}

func TestDoctorNamesWhatIsWrongUntilItIsMended(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	silent, stray := f.registration("silent"), f.registration("stray")
	silent.Labels["karpenter.sh/nodepool"], stray.Labels["pool"] = f.id+"-gpus", "none"
	f.register(silent)
	f.register(stray)
	f.must(f.editNode(stray.Name, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, noSchedule(gate)) }))
	const container = `containers: [{name: c, image: example.com/c}]`
	f.createWorkload("DaemonSet", "driver", "", `nodeSelector: {pool: `+f.id+`}, tolerations: [{key: `+gate+`, operator: Exists}], `+container)
	f.createWorkload("DaemonSet", "elsewhere", "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {
		nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [nowhere]}]}]}}}, `+container)
	f.createWorkload("Deployment", "scaler", "replicas: 0,", `containers: [{name: c, image: example.com/cluster-autoscaler, args: [--startup-taint, `+gate+`]}]`)
	f.must(f.Create(f.ctx, `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: `+f.id+`, name: gpuward-controller}}`))
	f.must(client.IgnoreAlreadyExists(f.Create(f.ctx, karpenterCRD)))
	f.await("NodePools are served", func() bool {
		return f.Create(f.ctx, `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: `+f.id+`-gpus}}`) == nil
	})

	found := f.diagnosis()
	contains(t, "agents", found["agents"], "failed: the agent of node "+silent.Name)
	contains(t, "stranded nodes", found["stranded-nodes"], "failed: node "+stray.Name)
	contains(t, "unwatched nodes", found["unwatched-nodes"], "warning: node "+stray.Name+" has GPUs")
	contains(t, "DaemonSets", found["daemonsets"], "warning: DaemonSet "+f.id+"/driver does not tolerate "+quarantine+";")
	contains(t, "Karpenter", found["karpenter"], "add "+gate+" to its startupTaints")
	contains(t, "the autoscaler", found["cluster-autoscaler"], "--status-taint="+quarantine)
	contains(t, "permissions", found["controller-permissions"], "may not create pods/eviction")
	equal(t, "a flag that is there is asked for", strings.Contains(found["cluster-autoscaler"]+" ", "--startup-taint="+gate+" "), false)
	f.refused("a check has failed", "doctor")

	nodePool := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "karpenter.sh/v1", "kind": "NodePool"}}
	nodePool.SetName(f.id + "-gpus")
	f.patch(nodePool, `{spec: {template: {spec: {startupTaints: [{key: `+gate+`, effect: NoSchedule}]}}}}`)
	f.patch(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: "driver"}}, `{spec: {template: {spec: {tolerations: [`+tolerateAll+`]}}}}`)
	f.must(f.Kube.Delete(f.ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: "scaler"}}))
	f.must(f.Create(f.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+f.id+`-doctor},
		roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: `+f.id+`, name: gpuward-controller}]}`))
	f.patch(f.node(stray.Name), `{metadata: {labels: {gpuward.io/managed: "false"}}, spec: {taints: null}}`)
	f.changePool(`{agent: None, certification: {namespaces: [nvcre]}}`)
	equal(t, "what is left", f.diagnosis(), map[string]string{})
}

// kubeconfigOfUser has a second context, reader, for a user who is named after the fixture.
func (f *fixture) kubeconfigOfUser() string {
	f.t.Helper()
	config, err := clientcmd.LoadFromFile(f.Kubeconfig)
	f.must(err)
	admin := config.Contexts[config.CurrentContext]
	config.AuthInfos["reader"], config.Contexts["reader"] = config.AuthInfos[admin.AuthInfo].DeepCopy(), admin.DeepCopy()
	config.AuthInfos["reader"].Impersonate, config.Contexts["reader"].AuthInfo = f.id, "reader"
	path := filepath.Join(f.t.TempDir(), "kubeconfig")
	f.must(clientcmd.WriteToFile(*config, path))
	return path
}

func TestSomeoneWhoMayOnlyReadGetsTheStatusAndLearnsFromDoctorWhatIsMissing(t *testing.T) {
	f := common(t)
	f.must(f.Create(f.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+f.id+`-reader},
		rules: [{apiGroups: ["", gpuward.io], resources: [nodes, gpupools, nodehealths], verbs: [get, list, watch]}]}`))
	f.must(f.Create(f.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+f.id+`-reader},
		roleRef: {kind: ClusterRole, name: `+f.id+`-reader}, subjects: [{kind: User, name: `+f.id+`}]}`))
	path := f.kubeconfigOfUser()
	_, warning, err := f.typed("", "status", "--kubeconfig", path, "--context", "reader")
	f.must(err)
	contains(t, "the warning", warning, "cannot tell whether all pools are paused")

	_, err = f.cli("operator", "namespace", "create", "-n", f.id)
	f.must(err)
	var printed string
	f.await("Temporal serves the namespace that no controller uses", func() bool {
		cmd := exec.CommandContext(f.ctx, binary, "doctor", "--kubeconfig", path, "--context", "reader", "-o", "wide")
		cmd.Env = append(f.Env(), "TEMPORAL_NAMESPACE="+f.id)
		output, _ := cmd.Output() // it fails, as it should
		printed = strings.Join(strings.Fields(string(output)), " ")
		return strings.Contains(printed, "temporal ok") && !strings.Contains(printed, "controller unknown") && !strings.Contains(printed, "attributes unknown")
	})
	contains(t, "the report", printed, "you may not patch nodes", "controller failed no controller polls",
		"search-attributes warning runs cannot be filtered by GpuwardNode", "daemonsets unknown cannot tell")
}

func TestDoctorFindsADeadAgentALostLeaderAndARefusedSpec(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	m.KillAgent()
	equal(t, "what shows of an idle agent", f.diagnosis()["agents"], "")
	f.must(f.Create(f.ctx, `{apiVersion: v1, kind: Pod, metadata: {namespace: `+f.id+`, name: agent,
		labels: {app.kubernetes.io/name: gpuward, app.kubernetes.io/component: agent}}, spec: {nodeName: `+m.Name()+`, containers: [{name: c, image: c}]}}`))
	f.await("the pod runs", func() bool { return f.pod("agent").Status.Phase == corev1.PodRunning })
	equal(t, "what shows of a pod that is Ready", f.diagnosis()["agents"], "")
	f.must(f.Kube.Status().Patch(f.ctx, f.pod("agent"), client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))))
	f.must(f.Create(f.ctx, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: `+f.id+`, name: gpuward},
		spec: {renewTime: "2020-01-01T00:00:00.000000Z"}}`))
	found := f.diagnosis()
	contains(t, "agents", found["agents"], "failed: the agent of node "+m.Name()+" is not Ready")
	contains(t, "the leader", found["leader"], "failed: no controller renews Lease")

	f.changePool(`{faults: {rules: [{name: typo, match: finding.cod == "x", action: none}]}}`)
	stdout, _, _ := f.typed("", "doctor", "-o", "wide")
	contains(t, "the report", stdout, "pool "+f.id+" is refused in part", "typo")
	_, warning, _ := f.typed("", "status", "-n", f.id)
	contains(t, "the warning in a namespace without a controller", warning, "pass the controller's --namespace")
}

func TestDoctorSaysWhatThePoolCannotRepairOrWouldLetPass(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	for suffix, actions := range map[string]string{"a": "[restart, reboot]", "b": "[restart]"} {
		f.must(f.Create(f.ctx, `{apiVersion: gpuward.io/v1alpha1, kind: NodeHealth, metadata: {name: `+f.register(f.registration(suffix)).Name()+`},
			status: {bootID: boot-1, gpuCount: 8, service: {state: Healthy, actions: `+actions+`}}}`))
	}
	found := f.diagnosis()
	contains(t, "rungs", found["rungs"], "no agent offers reinstall, rollback, reset-gpu;", "1 of 2 agents do not offer reboot, such as that of node "+f.id+"-b")
	contains(t, "the count", found["gpu-count"], "expects 1 of the 8 GPUs that 2 of its nodes have", "verification.gpus to 8")

	f.changePool(`{verification: {gpus: 8}, repair: {ladder: [{action: restart}]}}`)
	found = f.diagnosis()
	equal(t, "what is left", found["rungs"]+found["gpu-count"], "")
}

func TestDoctorFindsPodsThatHaveNoPlaceOrAWrongOne(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	tainted, unselected, system := f.registration("tainted"), f.registration("unselected"), f.registration("system")
	tainted.Labels["agents"], tainted.Taints = f.id, []corev1.Taint{noSchedule("example.com/reserved")}
	system.GPUs, system.Labels = 0, map[string]string{"role": f.id, "node-restriction.kubernetes.io/role": f.id}
	for _, r := range []dev.Registration{tainted, unselected, system} {
		f.register(r)
	}
	t.Cleanup(func() { f.must(f.Kubelets.Node(system.Name).Delete(context.Background())) })
	install := func(values string, keys ...string) {
		objects := f.rendered(values)
		for _, key := range keys {
			objects[key].SetNamespace(f.id)
			f.must(f.Kube.Apply(f.ctx, client.ApplyConfigurationFromUnstructured(objects[key]), client.FieldOwner("test")))
		}
	}
	const controller = "Deployment/gpuward-controller"
	install(`{agent: {nodeSelector: {agents: `+f.id+`}, skipDownNodes: true}, controller: {nodeSelector: {role: nowhere}}}`, "DaemonSet/gpuward-agent", controller)
	f.createWorkload("Deployment", "dns", "replicas: 0,", `nodeSelector: {pool: `+f.id+`}, containers: [{name: c, image: example.com/coredns}]`)

	var found map[string]string
	f.await("the scheduler has given up on the controllers", func() bool {
		found = f.diagnosis()
		return strings.Contains(found["controller-pods"], "give it a node: 0/")
	})
	contains(t, "agents", found["agents"], tainted.Name+" has no agent: it has the taint example.com/reserved", unselected.Name+" has no agent: no DaemonSet")
	contains(t, "DNS", found["deployments"], "/dns can run only on GPU nodes, and does not tolerate "+gate+", "+quarantine)
	contains(t, "the placement", found["controller-placement"], "node-restriction.kubernetes.io/")

	install(`{controller: {nodeSelector: {node-restriction.kubernetes.io/role: `+f.id+`}}}`, controller)
	f.patch(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: "dns"}}, `{spec: {template: {spec: {nodeSelector: {pool: null, role: `+f.id+`}}}}}`)
	f.await("a controller runs", func() bool {
		found = f.diagnosis()
		return found["controller-pods"] == ""
	})
	equal(t, "what is left", found["deployments"]+found["controller-placement"], "")
}
