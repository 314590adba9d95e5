package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
)

func (c *Cluster) manageTest(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edit.Result) (plan.Transition, error) {
		if e.Step.Do == task.DoConcludeTest {
			return c.concludeTest(ctx, e)
		}
		if user, err := c.takesBurnIn(ctx, e); user != nil || err != nil {
			return user, err
		}
		object, err := c.buildTest(ctx, e)
		if errors.Is(err, errNoPartner) {
			return nil, nil
		}
		if err == nil {
			if err = c.create(ctx, e, object); err != nil && !refusedForGood(err) {
				return nil, err
			}
		}
		if err == nil {
			return (*plan.NodeState).TestCreated, nil
		}
		return func(s *plan.NodeState) {
			s.ConcludeTest(record.NoVerdict, text.Line("it could not be created: "+err.Error(), record.MaxMessage))
		}, nil
	})
}

// concludeTest first stops a test that still runs, since it would keep the GPUs.
func (c *Cluster) concludeTest(ctx context.Context, e edit.Result) (plan.Transition, error) {
	if e.TestVerdict == "" {
		if err := c.deleteTest(ctx, e); err != nil && !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	if e.TestVerdict == record.Failed && !e.Record.TestRun.Job {
		if user, err := c.takesBurnIn(ctx, e); user != nil || err != nil {
			return user, err
		}
	}
	own, outlier, err := c.scoresOf(ctx, e)
	// The verdict is the one from before the deletion.
	return func(s *plan.NodeState) {
		s.ConcludeTest(e.TestVerdict, e.TestMessage)
		s.Score(own, outlier)
	}, err
}

// takesBurnIn ends a burn-in with no verdict if real work has the GPUs of a node in service, and is otherwise nil.
func (c *Cluster) takesBurnIn(ctx context.Context, e edit.Result) (plan.Transition, error) {
	if !e.Record.TestRun.BurnIn || len(e.Record.Holds) > 0 {
		return nil, nil
	}
	pod, err := c.gpuUser(ctx, e.Node.Name, e.Resource(), e.Record.TestRun)
	if pod == "" {
		return nil, err
	}
	return func(s *plan.NodeState) { s.ConcludeTest(record.NoVerdict, "pod "+pod+" uses the GPUs") }, nil
}

// deleteTest leaves an object that gpuward has not made for this node, whatever the record says.
func (c *Cluster) deleteTest(ctx context.Context, e edit.Result) error {
	t, object := e.Record.TestRun, &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(testKind(t))
	if err := c.Live.Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: t.Name}, object); err != nil || !objects.MadeFor(e.Node.Name, object) {
		return err
	}
	return c.Live.Delete(ctx, object, client.Preconditions{UID: &object.UID}, client.PropagationPolicy(metav1.DeletePropagationBackground))
}

func testKind(t *record.TestRun) schema.GroupVersionKind {
	if t.Job {
		return batchv1.SchemeGroupVersion.WithKind("Job")
	}
	return nvcre.Kind
}

func (c *Cluster) buildTest(ctx context.Context, e edit.Result) (client.Object, error) {
	t, taints := e.Record.TestRun, testTaints(e.Node)
	if !e.TestFits(c.Namespace) {
		return nil, errors.New("neither the pool nor a failed Certification calls for it in that namespace")
	}
	if t.BurnIn {
		return c.buildBurnIn(ctx, e)
	}
	if t.Job {
		job, err := objects.ProofJob(e.Pool.Spec.Proof.Job, e.Node.Name, taints)
		if err != nil {
			return nil, err
		}
		job.Namespace, job.Name = t.Namespace, t.Name
		return job, nil
	}
	spec, err := c.testSpec(e)
	if err != nil {
		return nil, err
	}
	if i := e.Record.Isolation; i != nil && i.Blamed && i.Variant == t.Variant {
		return c.buildRetest(ctx, e, spec)
	}
	return nvcre.New(t.Namespace, t.Name, spec, []string{e.Node.Name}, taints)
}

// testSpec never makes options up: without the failed run's thresholds, any result would pass.
func (c *Cluster) testSpec(e edit.Result) (nvcre.Spec, error) {
	variant := e.Record.TestRun.Variant
	if variant == "" {
		return nvcre.ParseSpec(e.Pool.Spec.Proof.Certification)
	}
	var newest *record.Source
	var spec nvcre.Spec
	err := errors.New("the failed Certification is gone, and its options with it")
	for _, h := range e.Record.HoldsOf(record.Certification) {
		for _, source := range h.Sources {
			entry, ok := c.Certifications.Get(source.Namespace, source.Name)
			if h.Variant == variant && ok && entry.Result.Run.UID == source.UID && (newest == nil || source.At.After(newest.At)) {
				newest = &source
				spec, err = nvcre.SpecOf(entry.Object, variant)
			}
		}
	}
	return spec, err
}

// testTaints are those that a test must tolerate. Kubernetes' own say that nothing should run, and come and go.
func testTaints(node *corev1.Node) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectPreferNoSchedule || strings.HasPrefix(t.Key, "node.kubernetes.io/")
	})
}
