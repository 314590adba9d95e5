package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	yamlv3 "go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/host/profile"
)

type schemaNode struct {
	Properties, Definitions map[string]json.RawMessage
	AdditionalProperties    any
}

func parseSchema(t *testing.T, data []byte) (s schemaNode) {
	t.Helper()
	if err := json.Unmarshal(data, &s); err != nil {
		t.Fatalf("%v: %s", err, data)
	}
	return s
}

func chartFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(chartDir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryValueHasACommentAndAnEntryInAClosedSchema(t *testing.T) {
	var check func(path string, values *yamlv3.Node, schema schemaNode)
	check = func(path string, values *yamlv3.Node, schema schemaNode) {
		if schema.Properties != nil && schema.AdditionalProperties != false {
			t.Errorf("%s accepts any key", path)
		}
		for pair := range slices.Chunk(values.Content, 2) {
			name, value := pair[0].Value, pair[1]
			if pair[0].HeadComment == "" {
				t.Errorf("%s.%s has no comment", path, name)
			}
			if schema.Properties != nil && value.Kind == yamlv3.MappingNode && value.Style != yamlv3.FlowStyle {
				check(path+"."+name, value, parseSchema(t, schema.Properties[name]))
			}
		}
	}
	var values yamlv3.Node
	if err := yamlv3.Unmarshal(chartFile(t, "values.yaml"), &values); err != nil {
		t.Fatal(err)
	}
	check("values", values.Content[0], parseSchema(t, chartFile(t, "values.schema.json")))
}

func TestTheSchemaHasExactlyTheFieldsOfTheAgentsConfiguration(t *testing.T) {
	var check func(kind reflect.Type, schema schemaNode)
	check = func(kind reflect.Type, schema schemaNode) {
		var names []string
		for field := range kind.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, name)
			if field.Type.Kind() == reflect.Struct && field.Type != reflect.TypeFor[metav1.Duration]() {
				check(field.Type, parseSchema(t, schema.Properties[name]))
			}
		}
		equal(t, "the schema of "+kind.Name(), slices.Sorted(maps.Keys(schema.Properties)), slices.Sorted(slices.Values(names)))
	}
	check(reflect.TypeFor[profile.Config](), parseSchema(t, parseSchema(t, chartFile(t, "values.schema.json")).Definitions["agentConfig"]))
}

func TestAMisspeltOrWrongValueIsRefused(t *testing.T) {
	f := common(t)
	for value, want := range map[string]string{
		"controler.replicas=1":                                                    "controler",
		"controller.replicas=two":                                                 "replicas",
		"image.repository=":                                                       "no image is published",
		"pool.mode=enforce":                                                       "mode",
		"agent.maxUnavailable=0%":                                                 "maxUnavailable",
		"agent.config.service.profil=systemd":                                     "profil",
		"agent.tolerations[0].efect=NoSchedule":                                   "efect",
		"controller.extraEnv[0].valueFrom.secret=a":                               "secret",
		"controller.resources.limits.memroy=1Gi":                                  "memroy",
		"temporal.address=https://temporal.internal":                              "address",
		"extraPools.h100.mode=Enforce":                                            "hardware",
		"extraPools.default.hardware={a}":                                         "has the name of pool.name",
		"extraPools.a.hardware={x},extraPools.b.hardware={x}":                     "both a and b list the hardware x",
		"agent.extraConfigs.a.hardware={x},agent.extraConfigs.a.config.rebot={x}": "rebot",
		"temporal.apiKey.secretName=key":                                          "need temporal.address",
	} {
		_, err := template(f.ctx, f.Lab, "--set", value)
		_, complaint, _ := strings.Cut(fmt.Sprint(err), "\n")
		contains(t, "the answer to "+value, complaint, want)
	}
}

func (f *fixture) rendered(values string) manifests {
	f.t.Helper()
	objects, err := template(f.ctx, f.Lab, "--values", f.valuesFile(values))
	f.must(err)
	return objects
}

func (f *fixture) valuesFile(values string) string {
	f.t.Helper()
	file := filepath.Join(f.t.TempDir(), "values.yaml")
	f.must(os.WriteFile(file, []byte(values), 0o600))
	return file
}

// reaches checks that an address in one pod's arguments or variables leads, through a Service, to a port of another pod.
func (f *fixture) reaches(objects manifests, from corev1.PodSpec, name string, to corev1.PodTemplateSpec, flag string) {
	f.t.Helper()
	var service corev1.Service
	f.must(objects.decode("Service/"+name, &service))
	port, server := service.Spec.Ports[0], to.Spec.Containers[0]
	contains(f.t, "the client", fmt.Sprint(from.Containers[0].Args, from.Containers[0].Env), fmt.Sprintf("%s.%s.svc:%d", name, home, port.Port))
	equal(f.t, name+" selects its pods", labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(to.Labels)), true)
	f.listens(server, port.TargetPort.StrVal, flag)
}

func (f *fixture) listens(container corev1.Container, port, flag string) {
	f.t.Helper()
	i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port })
	if i < 0 || !slices.Contains(container.Args, fmt.Sprint(flag, container.Ports[i].ContainerPort)) {
		f.t.Fatalf("port %s of %v is not the one in %v", port, container.Ports, container.Args)
	}
}

// The other tests replace every address, so only this one would notice a wrong one.
func TestTheDefaultsFitTogether(t *testing.T) {
	f := common(t)
	var (
		controller appsv1.Deployment
		agent      appsv1.DaemonSet
		temporal   appsv1.StatefulSet
		fence      networkingv1.NetworkPolicy
	)
	objects := f.rendered("{}")
	f.must(objects.decode("Deployment/gpuward-controller", &controller))
	f.must(objects.decode("DaemonSet/gpuward-agent", &agent))
	f.must(objects.decode("StatefulSet/gpuward-temporal", &temporal))
	f.must(objects.decode("NetworkPolicy/gpuward-temporal", &fence))
	f.reaches(objects, agent.Spec.Template.Spec, "gpuward-gateway", controller.Spec.Template, "--gateway-addr=:")
	f.reaches(objects, controller.Spec.Template.Spec, "gpuward-temporal", temporal.Spec.Template, "--port=")
	for _, pod := range []corev1.PodTemplateSpec{controller.Spec.Template, agent.Spec.Template} {
		container := pod.Spec.Containers[0]
		f.listens(container, container.ReadinessProbe.HTTPGet.Port.StrVal, "--metrics-addr=:")
		admitted := labels.SelectorFromSet(fence.Spec.Ingress[0].From[0].PodSelector.MatchLabels).Matches(labels.Set(pod.Labels))
		equal(t, container.Name+" may reach Temporal", admitted, container.Name == "controller")
	}
	equal(t, "the fence is round Temporal", labels.SelectorFromSet(fence.Spec.PodSelector.MatchLabels).Matches(labels.Set(temporal.Spec.Template.Labels)), true)
	equal(t, "the agent has a Secret", slices.ContainsFunc(agent.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Secret != nil }), false)
	equal(t, "replicas", *controller.Spec.Replicas, 2)
	equal(t, "agents that restart at a time", agent.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable.String(), "10%")
}

// expectAccepted leaves out the Prometheus Operator's kinds, which this API server lacks.
func (f *fixture) expectAccepted(objects manifests) {
	f.t.Helper()
	for key, object := range objects {
		if object.GroupVersionKind().Group == "monitoring.coreos.com" {
			continue
		}
		if err := f.Kube.Create(f.ctx, object.DeepCopy(), client.DryRunAll, client.FieldValidation("Strict")); client.IgnoreAlreadyExists(err) != nil {
			f.t.Errorf("%s: %v", key, err)
		}
	}
}

func TestTheOptionalValuesMakeObjectsThatTheAPIServerAccepts(t *testing.T) {
	f := common(t)
	objects := f.rendered(`
image: {tag: "1.2", pullSecrets: [pull]}
gpuNodes: {accelerator: h100}
pool: {name: h100, spec: {taints: {unverified: example.com/gate}}}
temporal:
  address: temporal.example.com:7233
  apiKey: {secretName: key}
  tls: {clientSecretName: client, caSecretName: ca, serverName: frontend}
controller:
  extraEnv: [{name: GPUWARD_HOOK_TOKEN, valueFrom: {secretKeyRef: {name: hook, key: token}}}]
  tolerations: [{key: system, operator: Exists}]
  resources: {limits: {memory: 1Gi}}
  livenessProbe: {periodSeconds: 30}
agent:
  extraEnv: [{name: GPUWARD_HOST_ENV_A, value: b}]`)
	f.expectAccepted(objects)
	equal(t, "the bundled server", objects["StatefulSet/gpuward-temporal"] != nil, false)
	for key, wanted := range map[string][]string{
		"GPUPool/h100":            {`"matchLabels":{"accelerator":"h100"}`, `"mode":"Observe"`},
		"DaemonSet/gpuward-agent": {`"nodeSelector":{"accelerator":"h100"}`, "GPUWARD_HOST_ENV_A", `"gpuward:1.2"`},
		"Deployment/gpuward-controller": {
			`"secretKeyRef":{"key":"token","name":"hook"}`, `"key":"system"`, `"key":"example.com/gate"`, `"memory":"1Gi"`, `"periodSeconds":30`,
			`{"key":"accelerator","operator":"NotIn"`, `{"name":"TEMPORAL_API_KEY_PATH","value":"/etc/gpuward/temporal/api-key/api-key"}`,
			`"mountPath":"/etc/gpuward/temporal/api-key"`, `"secretName":"client"`, `"secretName":"ca"`,
		},
	} {
		data, err := objects[key].MarshalJSON()
		f.must(err)
		contains(t, key, string(data), wanted...)
	}
	bare := f.rendered(`{agent: {enabled: false}, admission: {mutatingPolicies: false}}`)
	equal(t, "an agent", bare["DaemonSet/gpuward-agent"] != nil, false)
	contains(t, "the pool", fmt.Sprint(bare["GPUPool/default"].Object), "agent:None")
	equal(t, "rights to admission policies", strings.Contains(fmt.Sprint(bare["ClusterRole/gpuward-controller"].Object), "mutating"), false)
}
