package tests

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/internal/profile"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// keysOf lists the objects of these kinds.
func (m manifests) keysOf(kinds ...string) (keys []string) {
	for key, object := range m {
		if slices.Contains(kinds, object.GetKind()) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// podsOf has the pod template of each workload.
func (w *world) podsOf(objects manifests) map[string]corev1.PodTemplateSpec {
	pods := map[string]corev1.PodTemplateSpec{}
	for _, key := range objects.keysOf("Deployment", "DaemonSet", "StatefulSet", "Job") {
		var pod corev1.PodTemplateSpec
		fields, _, _ := unstructured.NestedMap(objects[key].Object, "spec", "template")
		w.must(runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &pod))
		pods[key] = pod
	}
	return pods
}

// poolFor returns the one pool that selects the node, with the API server's defaults.
func (w *world) poolFor(objects manifests, node *corev1.Node) (pool v1alpha1.GPUPool) {
	w.t.Helper()
	keys := slices.DeleteFunc(objects.keysOf("GPUPool"), func(key string) bool {
		var candidate v1alpha1.GPUPool
		w.must(objects.decode(key, &candidate))
		return !ownership.Matches(&candidate, node)
	})
	equal(w.t, fmt.Sprint("the number of the pools ", keys), len(keys), 1)
	w.must(w.Kube.Create(w.ctx, objects[keys[0]], client.DryRunAll))
	w.must(objects.decode(keys[0], &pool))
	return pool
}

// agentConfigFor returns the configuration of the one DaemonSet that wants a pod on the node.
func (w *world) agentConfigFor(objects manifests, node *corev1.Node) *profile.Config {
	w.t.Helper()
	var names []string
	for _, key := range objects.keysOf("DaemonSet") {
		pod := w.podsOf(objects)[key].Spec
		wanted := &metav1.LabelSelector{MatchLabels: pod.NodeSelector}
		if affinity := pod.Affinity.NodeAffinity; affinity != nil {
			for _, e := range affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions {
				wanted.MatchExpressions = append(wanted.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: e.Key, Operator: metav1.LabelSelectorOperator(e.Operator), Values: e.Values})
			}
		}
		selector, err := metav1.LabelSelectorAsSelector(wanted)
		w.must(err)
		if selector.Matches(labels.Set(node.Labels)) {
			names = append(names, pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == "config" })].ConfigMap.Name)
		}
	}
	equal(w.t, fmt.Sprint("the number of the agents ", names), len(names), 1)
	var configMap corev1.ConfigMap
	w.must(objects.decode("ConfigMap/"+names[0], &configMap))
	config, err := profile.Parse([]byte(configMap.Data["agent.yaml"]))
	w.must(err)
	return config
}

func TestEachExampleGivesEveryNodeOnePoolThatCountsItsGPUsAndOneAgentThatOffersItsRungs(t *testing.T) {
	w := common(t)
	gpusByLabels := map[string]map[string]int32{
		"gpu-operator.yaml":  {"node.example.com/gpu=h100": 8},
		"managed-cloud.yaml": {"node.kubernetes.io/instance-type=p5.48xlarge": 8},
		"bare-metal.yaml":    {"node.example.com/gpu=true,node.example.com/board=hgx": 8, "node.example.com/gpu=true,node.example.com/board=pcie": 4},
	}
	examples, _ := filepath.Glob(chartDir + "/examples/*")
	equal(t, "examples", len(examples), len(gpusByLabels))
	for name, nodes := range gpusByLabels {
		objects := w.rendered(string(chartFile(t, "examples/"+name)))
		w.expectAccepted(objects)
		for text, gpus := range nodes {
			set, err := labels.ConvertSelectorToLabelsMap(text)
			w.must(err)
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: set}}
			spec, config := w.poolFor(objects, node).Spec, w.agentConfigFor(objects, node)
			equal(t, name+": the GPUs of "+text, spec.Verification.GPUs, gpus)
			equal(t, name+": the last rung", spec.Repair.Ladder[len(spec.Repair.Ladder)-1].Action, reboot)
			for _, rung := range spec.Repair.Ladder {
				service := v1alpha1.Service{Profile: config.Service.Profile, Actions: config.Actions()}
				equal(t, fmt.Sprint(name, ": ", text, " offers ", rung.Action), ladder.Offered(spec.Repair, service, rung.Action), true)
			}
		}
	}
}

func TestEveryPodToleratesEveryPoolsTaintsAndHasAPriorityThatTheQuotaAllows(t *testing.T) {
	w := common(t)
	objects := w.rendered(`{agent: {skipDownNodes: true}, extraPools: {a: {hardware: [a], spec: {taints: {quarantined: example.com/out}}}}}`)
	var quota corev1.ResourceQuota
	w.must(objects.decode("ResourceQuota/gpuward-priority", &quota))
	equal(t, "the quota's classes", quota.Spec.ScopeSelector.MatchExpressions[0].Values, []string{"system-cluster-critical", "system-node-critical"})
	classes := map[string]string{}
	for key, pod := range w.podsOf(objects) {
		classes[key] = pod.Spec.PriorityClassName
		for _, name := range []string{gate, quarantine, "example.com/out"} {
			tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), new(noSchedule(name)), false) }
			equal(t, key+" tolerates "+name, slices.ContainsFunc(pod.Spec.Tolerations, tolerates), true)
		}
	}
	// A hook runs before the quota exists.
	equal(t, "the classes", classes, map[string]string{
		"DaemonSet/gpuward-agent": "system-node-critical", "Deployment/gpuward-controller": "system-cluster-critical",
		"StatefulSet/gpuward-temporal": "system-cluster-critical", "Job/gpuward-crds": "", "Job/gpuward-uninstall": "",
	})
}

func TestOpenShiftNoStorageClassNoQuotaAndNoHookEachHaveAValue(t *testing.T) {
	w := common(t)
	objects := w.rendered(`{openshift: {enabled: true}, temporal: {bundled: {persistent: false}}, priorityQuota: false, uninstall: {hook: false}}`)
	w.expectAccepted(objects)
	for key, pod := range w.podsOf(objects) {
		if ids := pod.Spec.SecurityContext; ids != nil && (ids.RunAsUser != nil || ids.RunAsGroup != nil || ids.FSGroup != nil) {
			t.Errorf("%s has fixed ids, which the SCC restricted-v2 refuses", key)
		}
	}
	contains(t, "the agents' role", fmt.Sprint(objects["ClusterRole/gpuward-agent"].Object), "resourceNames:[privileged] resources:[securitycontextconstraints] verbs:[use]")
	var temporal appsv1.StatefulSet
	w.must(objects.decode("StatefulSet/gpuward-temporal", &temporal))
	equal(t, "claims", len(temporal.Spec.VolumeClaimTemplates), 0)
	equal(t, "quotas and Jobs", objects.keysOf("ResourceQuota", "Job"), []string{"Job/gpuward-crds"})
}

// With --reuse-values, Helm renders a new chart with the values of the old one in place of its own.
func TestTheValuesOfTheFirstReleaseStillRender(t *testing.T) {
	w := common(t)
	old := w.copyOfChart("values.yaml", string(chartFile(t, "values.yaml")), readFile(t, "testdata/version-1/chart/values.yaml"))
	contains(t, "the objects", w.helm("template", "gpuward", old, anyImage), "name: gpuward-uninstall", "volumeClaimTemplates", "name: gpuward-pool-guard")
}

func TestTheMonitorScrapesBothProcessesAndTheRulesAreRoutedByNamespace(t *testing.T) {
	w := common(t)
	equal(t, "the defaults", len(w.rendered("{}").keysOf("PodMonitor", "PrometheusRule")), 0)
	objects := w.rendered(`monitoring: {podMonitor: {enabled: true, labels: {release: a}}, rules: {enabled: true, runbookURL: "https://example.com/runbooks"}}`)
	var monitor struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct{ Port string }
	}
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr         string
				Labels, Annotations map[string]string
			}
		}
	}
	for key, spec := range map[string]any{"PodMonitor/gpuward": &monitor, "PrometheusRule/gpuward": &rules} {
		data, err := yaml.Marshal(objects[key].Object["spec"])
		w.must(err)
		w.must(yaml.Unmarshal(data, spec))
	}
	equal(t, "the monitor's label", objects["PodMonitor/gpuward"].GetLabels()["release"], "a")
	selector, err := metav1.LabelSelectorAsSelector(&monitor.Selector)
	w.must(err)
	for key, pod := range w.podsOf(objects) {
		scraped := selector.Matches(labels.Set(pod.Labels))
		if equal(t, key+" is scraped", scraped, strings.HasPrefix(key, "D")); scraped {
			w.listens(pod.Spec.Containers[0], monitor.PodMetricsEndpoints[0].Port, "--metrics-addr=:")
		}
	}
	for i, want := range alertRules(t) {
		rule := rules.Groups[0].Rules[i]
		equal(t, "the rule", []string{rule.Expr, rule.Labels["namespace"], rule.Annotations["runbook_url"]},
			[]string{want.Expr, home, "https://example.com/runbooks#" + strings.ToLower(want.Alert)})
	}
}

func TestTheOnCallRoleRunsTheCommandsAndCannotChangeAPoolsSpec(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	objects := w.rendered(`onCall: {subjects: [{kind: User, name: ` + w.id + `}]}`)
	w.must(w.Kube.Create(w.ctx, objects["ClusterRoleBinding/gpuward-on-call"]))
	w.must(w.Kube.Create(w.ctx, objects["RoleBinding/gpuward-on-call"]))
	user := []string{"--kubeconfig", w.kubeconfigOfUser(), "--context", "reader"}
	w.await("doctor can make every check, and misses no right", func() bool {
		report, _, _ := w.typed("", append(user, "doctor", "-o", "wide")...)
		return strings.Contains(report, "gpu-count") && !strings.Contains(report, "cannot tell") && !strings.Contains(report, "you may not")
	})
	for _, command := range []string{"status", "explain " + name, "pause --pool " + w.id, "resume --pool " + w.id, "pause " + name, "resume " + name} {
		_, warning, err := w.typed("", append(strings.Fields(command), user...)...)
		equal(t, "the complaints of "+command, fmt.Sprint(err, warning), "<nil>")
	}
	w.awaitEvent(name, "Paused", "")
	for _, patch := range []string{`{"spec": {"mode": "Observe"}}`, `{"metadata": {"finalizers": null}}`} {
		_, err := w.runWith(nil, w.Tools["kubectl"], append(user, "patch", "gpupool", w.id, "--type=merge", "--patch="+patch)...)
		contains(t, "the answer to "+patch, fmt.Sprint(err), "the on-call role may change only")
	}
}
