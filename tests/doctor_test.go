package tests

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
			if strings.Contains(problem, " "+w.id+"-") || strings.Contains(problem, " "+w.id+"/") {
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
	w.patch(w.node(stray.Name), `{spec: {taints: null}}`)
	w.changePool(`{agent: None}`)
	equal(t, "what is left", w.diagnosis(), map[string]string{})
}

func TestSomeoneWhoMayOnlyReadGetsTheStatusAndLearnsFromDoctorWhatIsMissing(t *testing.T) {
	w := common(t)
	w.must(w.Create(w.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+w.id+`-reader},
		rules: [{apiGroups: ["", gpuward.io], resources: [nodes, gpupools, nodehealths], verbs: [get, list, watch]}]}`))
	w.must(w.Create(w.ctx, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+w.id+`-reader},
		roleRef: {kind: ClusterRole, name: `+w.id+`-reader}, subjects: [{kind: User, name: `+w.id+`}]}`))
	config, err := clientcmd.LoadFromFile(w.Kubeconfig)
	w.must(err)
	admin := config.Contexts[config.CurrentContext]
	config.AuthInfos["reader"], config.Contexts["reader"] = config.AuthInfos[admin.AuthInfo].DeepCopy(), admin.DeepCopy()
	config.AuthInfos["reader"].Impersonate, config.Contexts["reader"].AuthInfo = w.id, "reader"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	w.must(clientcmd.WriteToFile(*config, path))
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
