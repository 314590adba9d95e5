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

	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/pool/ownership"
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
func (f *fixture) podsOf(objects manifests) map[string]corev1.PodTemplateSpec {
	pods := map[string]corev1.PodTemplateSpec{}
	for _, key := range objects.keysOf("Deployment", "DaemonSet", "StatefulSet", "Job") {
		var pod corev1.PodTemplateSpec
		fields, _, _ := unstructured.NestedMap(objects[key].Object, "spec", "template")
		f.must(runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &pod))
		pods[key] = pod
	}
	return pods
}

// poolFor returns the one pool that selects the node, with the API server's defaults.
func (f *fixture) poolFor(objects manifests, node *corev1.Node) (pool v1alpha1.GPUPool) {
	f.t.Helper()
	keys := slices.DeleteFunc(objects.keysOf("GPUPool"), func(key string) bool {
		var candidate v1alpha1.GPUPool
		f.must(objects.decode(key, &candidate))
		return !ownership.Matches(&candidate, node)
	})
	equal(f.t, fmt.Sprint("the number of the pools ", keys), len(keys), 1)
	f.must(f.Kube.Create(f.ctx, objects[keys[0]], client.DryRunAll))
	f.must(objects.decode(keys[0], &pool))
	return pool
}

// agentConfigFor returns the configuration of the one DaemonSet that wants a pod on the node.
func (f *fixture) agentConfigFor(objects manifests, node *corev1.Node) *profile.Config {
	f.t.Helper()
	var names []string
	for _, key := range objects.keysOf("DaemonSet") {
		pod := f.podsOf(objects)[key].Spec
		wanted := &metav1.LabelSelector{MatchLabels: pod.NodeSelector}
		if affinity := pod.Affinity.NodeAffinity; affinity != nil {
			for _, e := range affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions {
				wanted.MatchExpressions = append(wanted.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: e.Key, Operator: metav1.LabelSelectorOperator(e.Operator), Values: e.Values})
			}
		}
		selector, err := metav1.LabelSelectorAsSelector(wanted)
		f.must(err)
		if selector.Matches(labels.Set(node.Labels)) {
			names = append(names, pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == "config" })].ConfigMap.Name)
		}
	}
	equal(f.t, fmt.Sprint("the number of the agents ", names), len(names), 1)
	var configMap corev1.ConfigMap
	f.must(objects.decode("ConfigMap/"+names[0], &configMap))
	config, err := profile.Parse([]byte(configMap.Data["agent.yaml"]))
	f.must(err)
	return config
}

func TestEachExampleGivesEveryNodeOnePoolThatCountsItsGPUsAndOneAgentThatOffersItsRungs(t *testing.T) {
	f := common(t)
	gpusByLabels := map[string]map[string]int32{
		"gpu-operator.yaml":  {"node.example.com/gpu=h100": 8},
		"managed-cloud.yaml": {"node.kubernetes.io/instance-type=p5.48xlarge": 8},
		"bare-metal.yaml":    {"node.example.com/gpu=true,node.example.com/board=hgx": 8, "node.example.com/gpu=true,node.example.com/board=pcie": 4},
	}
	examples, _ := filepath.Glob(chartDir + "/examples/*")
	equal(t, "examples", len(examples), len(gpusByLabels))
	for name, nodes := range gpusByLabels {
		objects := f.rendered(string(chartFile(t, "examples/"+name)))
		f.expectAccepted(objects)
		for text, gpus := range nodes {
			set, err := labels.ConvertSelectorToLabelsMap(text)
			f.must(err)
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: set}}
			spec, config := f.poolFor(objects, node).Spec, f.agentConfigFor(objects, node)
			equal(t, name+": the GPUs of "+text, spec.Verification.GPUs, gpus)
			equal(t, name+": the last rung", spec.Repair.Ladder[len(spec.Repair.Ladder)-1].Action, reboot)
			for _, rung := range spec.Repair.Ladder {
				service := v1alpha1.Service{Profile: config.Service.Profile, Actions: config.Actions(profile.ResetTarget{})}
				equal(t, fmt.Sprint(name, ": ", text, " offers ", rung.Action), ladder.Offered(spec.Repair, service, rung.Action), true)
			}
		}
	}
}

func TestEveryPodToleratesEveryPoolsTaintsAndHasAPriorityThatTheQuotaAllows(t *testing.T) {
	f := common(t)
	objects := f.rendered(`{agent: {skipDownNodes: true}, extraPools: {a: {hardware: [a], spec: {taints: {quarantined: example.com/out}}}}}`)
	var quota corev1.ResourceQuota
	f.must(objects.decode("ResourceQuota/gpuward-priority", &quota))
	equal(t, "the quota's classes", quota.Spec.ScopeSelector.MatchExpressions[0].Values, []string{"system-cluster-critical", "system-node-critical"})
	classes := map[string]string{}
	for key, pod := range f.podsOf(objects) {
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
	f := common(t)
	objects := f.rendered(`{openshift: {enabled: true}, temporal: {bundled: {persistent: false}}, priorityQuota: false, uninstall: {hook: false}}`)
	f.expectAccepted(objects)
	for key, pod := range f.podsOf(objects) {
		if ids := pod.Spec.SecurityContext; ids != nil && (ids.RunAsUser != nil || ids.RunAsGroup != nil || ids.FSGroup != nil) {
			t.Errorf("%s has fixed ids, which the SCC restricted-v2 refuses", key)
		}
	}
	contains(t, "the agents' role", fmt.Sprint(objects["ClusterRole/gpuward-agent"].Object), "resourceNames:[privileged] resources:[securitycontextconstraints] verbs:[use]")
	var temporal appsv1.StatefulSet
	f.must(objects.decode("StatefulSet/gpuward-temporal", &temporal))
	equal(t, "claims", len(temporal.Spec.VolumeClaimTemplates), 0)
	equal(t, "quotas and Jobs", objects.keysOf("ResourceQuota", "Job"), []string{"Job/gpuward-crds"})
}

// With --reuse-values, Helm renders a new chart with the values of the old one in place of its own.
func TestTheValuesOfTheFirstReleaseStillRender(t *testing.T) {
	f := common(t)
	old := f.copyOfChart("values.yaml", string(chartFile(t, "values.yaml")), readFile(t, "testdata/version-1/chart/values.yaml"))
	contains(t, "the objects", f.helm("template", "gpuward", old, anyImage), "name: gpuward-uninstall", "volumeClaimTemplates", "name: gpuward-pool-guard")
}

func TestTheMonitorScrapesBothProcessesAndTheRulesAreRoutedByNamespace(t *testing.T) {
	f := common(t)
	equal(t, "the defaults", len(f.rendered("{}").keysOf("PodMonitor", "PrometheusRule")), 0)
	objects := f.rendered(`monitoring: {podMonitor: {enabled: true, labels: {release: a}}, rules: {enabled: true, runbookURL: "https://example.com/runbooks"}}`)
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
		f.must(err)
		f.must(yaml.Unmarshal(data, spec))
	}
	equal(t, "the monitor's label", objects["PodMonitor/gpuward"].GetLabels()["release"], "a")
	selector, err := metav1.LabelSelectorAsSelector(&monitor.Selector)
	f.must(err)
	for key, pod := range f.podsOf(objects) {
		scraped := selector.Matches(labels.Set(pod.Labels))
		if equal(t, key+" is scraped", scraped, strings.HasPrefix(key, "D")); scraped {
			f.listens(pod.Spec.Containers[0], monitor.PodMetricsEndpoints[0].Port, "--metrics-addr=:")
		}
	}
	for i, want := range alertRules(t) {
		rule := rules.Groups[0].Rules[i]
		equal(t, "the rule", []string{rule.Expr, rule.Labels["namespace"], rule.Annotations["runbook_url"]},
			[]string{want.Expr, home, "https://example.com/runbooks#" + strings.ToLower(want.Alert)})
	}
}

func TestTheOnCallRoleRunsTheCommandsAndCannotChangeAPoolsSpec(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	// A pool with no node has no BMC, so doctor has no use for credentials that the role may not read.
	newFixture(t, f.cluster).createPool(`{repair: {ladder: [{action: power-cycle, redfish: {secretName: bmcs}}]}}`)
	objects := f.rendered(`onCall: {subjects: [{kind: User, name: ` + f.id + `}]}`)
	f.must(f.Kube.Create(f.ctx, objects["ClusterRoleBinding/gpuward-on-call"]))
	f.must(f.Kube.Create(f.ctx, objects["RoleBinding/gpuward-on-call"]))
	user := []string{"--kubeconfig", f.kubeconfigOfUser(), "--context", "reader"}
	var report string
	defer func() { t.Log(report) }()
	f.await("doctor can make every check, and misses no right", func() bool {
		report, _, _ = f.typed("", append(user, "doctor", "-o", "wide")...)
		return strings.Contains(report, "gpu-count") && !strings.Contains(report, "cannot tell") && !strings.Contains(report, "you may not")
	})
	for _, command := range []string{"status", "explain " + name, "pause --pool " + f.id, "resume --pool " + f.id, "pause " + name, "resume " + name} {
		_, warning, err := f.typed("", append(strings.Fields(command), user...)...)
		equal(t, "the complaints of "+command, fmt.Sprint(err, warning), "<nil>")
	}
	f.awaitEvent(name, "Paused", "")
	for _, patch := range []string{`{"spec": {"mode": "Observe"}}`, `{"metadata": {"finalizers": null}}`} {
		_, err := f.runWith(nil, f.Tools["kubectl"], append(user, "patch", "gpupool", f.id, "--type=merge", "--patch="+patch)...)
		contains(t, "the answer to "+patch, fmt.Sprint(err), "the on-call role may change only")
	}
}

func TestAMemoryLimitReachesGoUnlessThePersonSetsItsVariable(t *testing.T) {
	f := common(t)
	for values, want := range map[string][]string{
		`{}`: nil,
		`{controller: {resources: {limits: {memory: 1Gi}}}}`:                                                {"limits.memory"},
		`{controller: {resources: {limits: {memory: 1Gi}}, extraEnv: [{name: GOMEMLIMIT, value: 800MiB}]}}`: {"800MiB"},
	} {
		var got []string
		for _, variable := range f.podsOf(f.rendered(values))["Deployment/gpuward-controller"].Spec.Containers[0].Env {
			if variable.Name == "GOMEMLIMIT" && variable.ValueFrom != nil {
				got = append(got, variable.ValueFrom.ResourceFieldRef.Resource)
			} else if variable.Name == "GOMEMLIMIT" {
				got = append(got, variable.Value)
			}
		}
		equal(t, values, got, want)
	}
}
