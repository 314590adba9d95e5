package tests

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// lost returns the paths at which a JSON value does not have what was stored. It may have more.
func lost(path string, stored, now any) (paths []string) {
	fields, isObject := stored.(map[string]any)
	items, isList := stored.([]any)
	nowFields, _ := now.(map[string]any)
	nowItems, _ := now.([]any)
	switch {
	case isObject:
		for key, value := range fields {
			paths = append(paths, lost(path+"."+key, value, nowFields[key])...)
		}
	case isList && len(items) == len(nowItems):
		for i := range items {
			paths = append(paths, lost(fmt.Sprint(path, ".", i), items[i], nowItems[i])...)
		}
	case !reflect.DeepEqual(stored, now):
		paths = append(paths, path)
	}
	return paths
}

func (f *fixture) asJSON(value any) (plain map[string]any) {
	data, err := json.Marshal(value)
	f.must(err)
	f.must(json.Unmarshal(data, &plain))
	return plain
}

// Each folder has what a release has stored. Never change one: add another for a new format.
func TestAReleasedPoolAndSettingsOpenWhole(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/version-*")
	equal(t, "there is a folder", len(folders) > 0, true)
	for _, folder := range folders {
		f := alone(t, dev.Servers{NoTemporal: true})
		manifest, settings := readFile(t, folder+"/pool.yaml"), readFile(t, folder+"/settings.yaml")
		var stored map[string]any
		f.must(yaml.Unmarshal([]byte(manifest), &stored))
		object := &unstructured.Unstructured{Object: f.asJSON(stored)}
		f.must(f.Kube.Create(f.ctx, object, kube.FieldValidation("Strict")))
		object.Object["status"] = stored["status"]
		f.must(f.Kube.Status().Update(f.ctx, object, kube.FieldValidation("Strict")))
		f.id = object.GetName()
		pool := f.pool()
		pool.APIVersion, pool.Kind = object.GetAPIVersion(), object.GetKind()
		equal(t, folder+": fields of the pool that are lost", lost("", stored, f.asJSON(pool)), nil)

		var secret corev1.Secret
		f.must(yaml.Unmarshal([]byte(settings), &secret))
		secret.StringData["of-a-later-release"] = "kept"
		values := secret.DeepCopy().StringData
		f.must(f.Kube.Create(f.ctx, &secret))
		f.must(f.Kube.Status().Patch(f.ctx, pool, kube.RawPatch("application/merge-patch+json", []byte(`{"status":{"conditions":null}}`))))
		f.startController()
		f.awaitPoolSeen()
		equal(t, folder+": what the controller refuses of the pool", f.pool().Status.Conditions[0].Message, "")
		f.must(f.Kube.Get(f.ctx, kube.ObjectKeyFromObject(&secret), &secret))
		for name, value := range values {
			equal(t, folder+": "+name, string(secret.Data[name]), value)
		}
		equal(t, folder+": a setting is refused", strings.Contains(f.controller.Output(), "not valid"), false)
	}
}

func TestWhatALaterReleaseAddsIsKeptOrIgnored(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	f.awaitClosed(m.Name())
	f.must(f.editNode(m.Name(), func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationRecord] = `{"later":{"field":[1]},` + node.Annotations[v1alpha1.AnnotationRecord][1:]
	}))
	run, err := f.Temporal.ExecuteWorkflow(f.ctx, client.StartWorkflowOptions{ID: contract.NodeWorkflowID(m.Name()), TaskQueue: contract.TaskQueue},
		contract.WorkflowNode, map[string]string{"node": m.Name(), "later": "field"})
	f.must(err)
	equal(t, "outcome", f.outcome(run).Result, contract.Ready)
	contains(t, "the record, which needed no change", f.node(m.Name()).Annotations[v1alpha1.AnnotationRecord], `"later"`)
	f.must(m.Break(restart))
	f.awaitRecovery(m, restart)

	// A verification that cannot end keeps the agent polling.
	f.must(m.Kubelet.Post(f.ctx, dev.Status{GPUs: new(7)}))
	f.start("", contract.WorkflowReboot, m.Name())
	later := worker.New(f.Temporal, f.id, worker.Options{})
	later.RegisterWorkflow(laterInspection)
	f.must(later.Start())
	defer later.Stop()
	run, err = f.Temporal.ExecuteWorkflow(f.ctx, client.StartWorkflowOptions{TaskQueue: f.id}, laterInspection, m.Name())
	f.must(err)
	var reading task.Reading
	f.must(run.Get(f.ctx, &reading))
	equal(t, "the boot that the agent has read", reading.BootID, m.BootID())
}

// laterInspection asks an agent as the controller of a later release might.
func laterInspection(ctx workflow.Context, node string) (reading task.Reading, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{TaskQueue: contract.HostQueue(node), ScheduleToCloseTimeout: patience})
	input := map[string]string{"node": node, "run": workflow.GetInfo(ctx).OriginalRunID, "later": "field"}
	err = workflow.ExecuteActivity(ctx, string(task.InspectHost), input).Get(ctx, &reading)
	return reading, err
}

func TestANodeThatWaitsContinuesAsNewAndLosesNoSignal(t *testing.T) {
	f := own(t, dev.Servers{TemporalArgs: []string{"--dynamic-config-value=limit.historyCount.suggestContinueAsNew=25"}})
	f.must(f.installNVCRE())
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.publish(f.failed("run", 10, name))
	f.awaitStatus(name, loopback)
	applied := func() []string {
		return regexp.MustCompile(`signal \d+: (paused|resumed)`).FindAllString(f.controller.Output(), -1)
	}
	var sent []string
	for i := range 60 {
		signal := []string{contract.Pause, contract.Resume}[i%2]
		f.must(f.Temporal.SignalWorkflow(f.ctx, contract.NodeWorkflowID(name), "", signal, contract.Command{Reason: fmt.Sprint("signal ", i)}))
		// The next signal then comes just as the run, whose inbox is empty, hands over.
		if sent = append(sent, fmt.Sprintf("signal %d: %sd", i, signal)); i%3 == 2 {
			f.await("the signals so far are applied", func() bool { return len(applied()) >= len(sent) }, name)
		}
	}
	equal(t, "the signals, in the order of their effects", applied(), sent)
	equal(t, "holds", len(f.settle(name).Holds), 1)
	f.await("the run has continued as new several times", func() bool {
		return len(slices.DeleteFunc(f.runs(), func(run *workflowpb.WorkflowExecutionInfo) bool { return run.Status.String() != "ContinuedAsNew" })) >= 3
	})
	f.signal(name, contract.Clear)
	f.awaitServing(name)
}
