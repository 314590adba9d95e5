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
	"github.com/gpuward/gpuward/internal/task"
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

func (w *world) asJSON(value any) (plain map[string]any) {
	data, err := json.Marshal(value)
	w.must(err)
	w.must(json.Unmarshal(data, &plain))
	return plain
}

// Each folder has what a release has stored. Never change one: add another for a new format.
func TestAReleasedPoolAndSettingsOpenWhole(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/version-*")
	equal(t, "there is a folder", len(folders) > 0, true)
	for _, folder := range folders {
		w := alone(t, dev.Servers{NoTemporal: true})
		manifest, settings := readFile(t, folder+"/pool.yaml"), readFile(t, folder+"/settings.yaml")
		var stored map[string]any
		w.must(yaml.Unmarshal([]byte(manifest), &stored))
		object := &unstructured.Unstructured{Object: w.asJSON(stored)}
		w.must(w.Kube.Create(w.ctx, object, kube.FieldValidation("Strict")))
		object.Object["status"] = stored["status"]
		w.must(w.Kube.Status().Update(w.ctx, object, kube.FieldValidation("Strict")))
		w.id = object.GetName()
		pool := w.pool()
		pool.APIVersion, pool.Kind = object.GetAPIVersion(), object.GetKind()
		equal(t, folder+": fields of the pool that are lost", lost("", stored, w.asJSON(pool)), nil)

		var secret corev1.Secret
		w.must(yaml.Unmarshal([]byte(settings), &secret))
		secret.StringData["of-a-later-release"] = "kept"
		values := secret.DeepCopy().StringData
		w.must(w.Kube.Create(w.ctx, &secret))
		w.must(w.Kube.Status().Patch(w.ctx, pool, kube.RawPatch("application/merge-patch+json", []byte(`{"status":{"conditions":null}}`))))
		w.startController()
		w.awaitPoolSeen()
		equal(t, folder+": what the controller refuses of the pool", w.pool().Status.Conditions[0].Message, "")
		w.must(w.Kube.Get(w.ctx, kube.ObjectKeyFromObject(&secret), &secret))
		for name, value := range values {
			equal(t, folder+": "+name, string(secret.Data[name]), value)
		}
		equal(t, folder+": a setting is refused", strings.Contains(w.controller.Output(), "not valid"), false)
	}
}

func TestWhatALaterReleaseAddsIsKeptOrIgnored(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	w.awaitClosed(m.Name())
	w.must(w.editNode(m.Name(), func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationRecord] = `{"later":{"field":[1]},` + node.Annotations[v1alpha1.AnnotationRecord][1:]
	}))
	run, err := w.Temporal.ExecuteWorkflow(w.ctx, client.StartWorkflowOptions{ID: contract.NodeWorkflowID(m.Name()), TaskQueue: contract.TaskQueue},
		contract.WorkflowNode, map[string]string{"node": m.Name(), "later": "field"})
	w.must(err)
	equal(t, "outcome", w.outcome(run).Result, contract.Ready)
	contains(t, "the record, which needed no change", w.node(m.Name()).Annotations[v1alpha1.AnnotationRecord], `"later"`)
	w.must(m.Break(restart))
	w.awaitRecovery(m, restart)

	// A verification that cannot end keeps the agent polling.
	w.must(m.Kubelet.Post(w.ctx, dev.Status{GPUs: new(7)}))
	w.start("", contract.WorkflowReboot, m.Name())
	later := worker.New(w.Temporal, w.id, worker.Options{})
	later.RegisterWorkflow(laterInspection)
	w.must(later.Start())
	defer later.Stop()
	run, err = w.Temporal.ExecuteWorkflow(w.ctx, client.StartWorkflowOptions{TaskQueue: w.id}, laterInspection, m.Name())
	w.must(err)
	var reading task.Reading
	w.must(run.Get(w.ctx, &reading))
	equal(t, "the boot that the agent has read", reading.BootID, m.BootID())
}

// laterInspection asks an agent as the controller of a later release might.
func laterInspection(ctx workflow.Context, node string) (reading task.Reading, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{TaskQueue: contract.HostQueue(node), ScheduleToCloseTimeout: patience})
	input := map[string]string{"node": node, "run": workflow.GetInfo(ctx).OriginalRunID, "later": "field"}
	err = workflow.ExecuteActivity(ctx, task.InspectHost, input).Get(ctx, &reading)
	return reading, err
}

func TestANodeThatWaitsContinuesAsNewAndLosesNoSignal(t *testing.T) {
	w := own(t, dev.Servers{TemporalArgs: []string{"--dynamic-config-value=limit.historyCount.suggestContinueAsNew=25"}})
	w.must(w.installNVCRE())
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.publish(w.failed("run", 10, name))
	w.awaitStatus(name, loopback)
	applied := func() []string {
		return regexp.MustCompile(`signal \d+: (paused|resumed)`).FindAllString(w.controller.Output(), -1)
	}
	var sent []string
	for i := range 60 {
		signal := []string{contract.Pause, contract.Resume}[i%2]
		w.must(w.Temporal.SignalWorkflow(w.ctx, contract.NodeWorkflowID(name), "", signal, contract.Command{Reason: fmt.Sprint("signal ", i)}))
		// The next signal then comes just as the run, whose inbox is empty, hands over.
		if sent = append(sent, fmt.Sprintf("signal %d: %sd", i, signal)); i%3 == 2 {
			w.await("the signals so far are applied", func() bool { return len(applied()) >= len(sent) }, name)
		}
	}
	equal(t, "the signals, in the order of their effects", applied(), sent)
	equal(t, "holds", len(w.settle(name).Holds), 1)
	w.await("the run has continued as new several times", func() bool {
		return len(slices.DeleteFunc(w.runs(), func(run *workflowpb.WorkflowExecutionInfo) bool { return run.Status.String() != "ContinuedAsNew" })) >= 3
	})
	w.signal(name, contract.Clear)
	w.awaitServing(name)
}
