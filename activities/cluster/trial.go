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

	"github.com/gpuward/gpuward/internal/jobs"
	"github.com/gpuward/gpuward/internal/nvcre"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
)

// verdict returns how a started trial has ended, or "" while it runs.
func (c *Cluster) verdict(ctx context.Context, f *plan.Facts, t *record.Trial, useLive bool) (record.Verdict, string, error) {
	const deleted = "it was deleted before it ended"
	if !t.Job {
		entry, ok := c.Certifications.Get(t.Namespace, t.Name)
		if !ok {
			return record.NoVerdict, deleted, nil
		}
		verdict, message := entry.Result.Verdict(f.Node.Name, f.Now)
		return verdict, text.Line(message, record.MaxMessage), nil
	}
	var job batchv1.Job
	if err := c.reader(useLive).Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: t.Name}, &job); err != nil {
		return record.NoVerdict, deleted, client.IgnoreNotFound(err)
	}
	verdict, message := jobs.Verdict(&job)
	return verdict, message, nil
}

func (c *Cluster) manageTrial(ctx context.Context, turn task.Turn) (task.Assessment, error) {
	return c.follow(ctx, turn, func(ctx context.Context, e edited) (func(*plan.Facts), error) {
		if e.step.Do == task.ConcludeTrial {
			return c.concludeTrial(ctx, e)
		}
		object, err := c.buildTrial(e)
		if err == nil {
			if err = c.create(ctx, e, object); err != nil && !refusedForGood(err) {
				return nil, err
			}
		}
		if err == nil {
			return (*plan.Facts).TrialCreated, nil
		}
		return func(f *plan.Facts) {
			f.TrialVerdict, f.TrialMessage = record.NoVerdict, text.Line("it could not be created: "+err.Error(), record.MaxMessage)
			f.ConcludeTrial()
		}, nil
	})
}

// concludeTrial first stops a test that still runs, since it would keep the GPUs.
func (c *Cluster) concludeTrial(ctx context.Context, e edited) (func(*plan.Facts), error) {
	t := e.Record.Trial
	if e.TrialVerdict == "" {
		object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: t.Name}}
		object.SetGroupVersionKind(trialKind(t))
		err := c.Live.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if err != nil && !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return func(f *plan.Facts) {
		f.TrialVerdict, f.TrialMessage = e.TrialVerdict, e.TrialMessage // not what the deletion has made of it
		f.ConcludeTrial()
	}, nil
}

func trialKind(t *record.Trial) schema.GroupVersionKind {
	if t.Job {
		return batchv1.SchemeGroupVersion.WithKind("Job")
	}
	return nvcre.Kind
}

func (c *Cluster) buildTrial(e edited) (client.Object, error) {
	t, taints := e.Record.Trial, testTaints(e.Node)
	if t.Job {
		job, err := jobs.Proof(e.Pool.Spec.Proof.Job, e.Node.Name, taints)
		if err != nil {
			return nil, err
		}
		job.Namespace, job.Name = t.Namespace, t.Name
		return job, nil
	}
	spec, err := c.trialSpec(e)
	if err != nil {
		return nil, err
	}
	return nvcre.New(t.Namespace, t.Name, spec, []string{e.Node.Name}, taints)
}

// trialSpec never makes options up: without the failed run's thresholds, any result would pass.
func (c *Cluster) trialSpec(e edited) (nvcre.Spec, error) {
	variant := e.Record.Trial.Variant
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
