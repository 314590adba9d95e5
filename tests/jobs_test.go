package tests

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	corev1 "k8s.io/api/core/v1"
)

// runTraining has the real Job controller run one pod on each of so many nodes, each with all their GPUs.
func (f *fixture) runTraining(name string, pods int, spec string) *batchv1.Job {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: %[1]s, name: %[2]s},
spec: {parallelism: %[3]d, completions: %[3]d, %[4]s template: {spec: {restartPolicy: Never, nodeSelector: {pool: %[1]s},
containers: [{name: c, image: example.com/c, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}`, f.id, name, pods, spec)))
	job := &batchv1.Job{}
	f.await("the job runs", func() bool {
		f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, job))
		return ptr.Deref(job.Status.Ready, 0) == int32(pods)
	})
	return job
}

func TestAnApprovalNamesTheJobWhichThenSpendsNoRetry(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: reboot}]}}`)
	m, other := f.machine("a"), f.machine("b")
	var crash atomic.Bool
	other.Kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobRuns })
	m.Kubelet.OnJob(func(*corev1.Pod) dev.JobResult {
		if crash.CompareAndSwap(true, false) {
			return dev.JobFails
		}
		return dev.JobRuns
	})
	manual, err := os.ReadFile("../docs/jobs.md")
	f.must(err)
	policy := regexp.MustCompile(`podFailurePolicy: \{.*`).Find(manual)
	job := f.runTraining("train", 2, fmt.Sprintf("backoffLimit: 0, %s,", policy))

	f.must(m.Xid(0, 79))
	contains(t, "the explanation", f.awaitWaitsFor(m.Name(), task.Approval).WillEvict, f.id+"/train-", "(Job/train, ", "old, on 2 nodes)")
	f.awaitEvent(m.Name(), "ApprovalNeeded", "Will evict: "+f.id+"/train-")
	contains(t, "the notification", fmt.Sprint(notify.PendingActions([]v1alpha1.GPUPool{*f.pool()}, f.nodes())), "Will evict", "Job/train")
	f.await("the pod has the condition", func() bool {
		return slices.ContainsFunc(f.pods(nil), func(pod corev1.Pod) bool { return drain.HasCondition(&pod, v1alpha1.PodConditionNodeFault) })
	})

	crash.Store(true)
	f.await("the Job has made another pod", func() bool { return len(f.pods(nil)) == 3 })
	contains(t, "the answer", f.operate("approve", m.Name()), "Will evict")
	f.awaitRecovery(m, reboot, dev.Start)
	f.await("the job runs on both nodes again", func() bool {
		f.must(f.Kube.Get(f.ctx, client.ObjectKeyFromObject(job), job))
		return ptr.Deref(job.Status.Ready, 0) == 2
	})
	equal(t, "failures that count", job.Status.Failed, 0)
}

func TestSlurmIsToldOfAQuarantineAndItsJobsMayFinish(t *testing.T) {
	f := own(t, dev.Servers{}) // with no garbage collector, since the pods' owner is made up
	f.createPool(`{repair: {` + drainingRestart + `, drain: {rules: [{podSelector: {matchLabels: {keep: "yes"}}, mode: Ignore}, {mode: Finish}]}}}`)
	m := f.machine("a")
	const worker = `ownerReferences: [{apiVersion: slinky.slurm.net/v1beta1, kind: NodeSet, name: slurm, uid: "1", controller: true}]`
	f.runPod(m.Name(), "slurmd", 8, worker)
	f.runPod(m.Name(), "theirs", 0, worker+`, labels: {keep: "yes"}, annotations: {`+drain.SlurmCordon+`: "true"}`)
	cordoned := func(pod string) bool { return f.pod(pod).Annotations[drain.SlurmCordon] == "true" }

	f.operate("report", m.Name(), "--reason", "slow")
	f.await("the worker is cordoned", func() bool { return cordoned("slurmd") })
	f.operate("clear", m.Name())
	f.await("the worker takes jobs again", func() bool { return !cordoned("slurmd") })
	equal(t, "somebody else's cordon", cordoned("theirs"), true)

	f.must(m.Break(restart))
	f.awaitStatus(m.Name(), "letting jobs finish", "slurmd")
	pod := f.pod("slurmd")
	f.must(f.Kube.Status().Patch(f.ctx, pod, client.RawPatch(types.StrategicMergePatchType,
		[]byte(`{"status": {"conditions": [{"type": "SlurmNodeStateDrain", "status": "True"}]}}`))))
	f.awaitRecovery(m, restart)
	equal(t, "the pods that are left", f.pod("slurmd").Name+f.pod("theirs").Name, "theirs")
}
