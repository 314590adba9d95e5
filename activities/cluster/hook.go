package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// hookClient follows no redirect, which would turn the POST into a GET or carry the token elsewhere.
var hookClient = &http.Client{
	Timeout:       30 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (c *Cluster) runHook(ctx context.Context, in task.StepResult, e edit.Result) (*task.RunResult, error) {
	a := e.Record.Incident.Attempt
	hook := e.RungOf(a).Hook
	call := contract.HookCall{
		Node: e.Node.Name, ProviderID: e.Node.Spec.ProviderID, Pool: e.Pool.Name,
		Incident: e.Record.Incident.ID, Attempt: a.ID, Holds: e.Record.HoldIDs(),
	}
	switch {
	case hook != nil && hook.Job != nil:
		return c.runHookJob(ctx, in, e, hook, call)
	case a.Subject != "":
		// A second power cycle is worse than a missed one, so a call that may have been made is not made again.
		return ended(task.Finished, "")
	case hook == nil || e.Step.Attempt.AttachOnly:
		return lapsed()
	}
	s, err := c.editor().ReadSettings(ctx, false)
	if err != nil {
		return nil, err
	}
	if claimed, err := c.claimSubject(ctx, in, "call"); !claimed {
		return nil, err
	}
	return post(context.WithoutCancel(ctx), hook.URL, s.HookToken, call)
}

func post(ctx context.Context, address, token string, call contract.HookCall) (*task.RunResult, error) {
	body, _ := json.Marshal(call) // plain data
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return ended(task.Unavailable, "the hook's URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := hookClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return ended(task.Failed, "the hook gave no answer: %v", failure.Err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return ended(task.Failed, "the hook answered with status %d", response.StatusCode)
	}
	return ended(task.Finished, "")
}

func (c *Cluster) runHookJob(
	ctx context.Context,
	in task.StepResult,
	e edit.Result,
	hook *v1alpha1.Hook,
	call contract.HookCall,
) (*task.RunResult, error) {
	a, job := e.Record.Incident.Attempt, &batchv1.Job{}
	key := client.ObjectKey{Namespace: c.Namespace, Name: "gpuward-hook-" + a.ID}
	switch err := c.Live.Get(ctx, key, job); {
	case err == nil && !objects.MadeFor(e.Node.Name, job):
		return ended(task.Failed, "Job %s was not made for this node", key)
	case err == nil:
	case !apierrors.IsNotFound(err):
		return nil, err
	case a.Subject != "":
		return ended(task.Failed, "Job %s was deleted", key)
	case e.Step.Attempt.AttachOnly:
		return lapsed()
	default:
		if job, err = objects.HookJob(hook.Job, call); err != nil {
			return ended(task.Unavailable, "%v", err)
		}
		job.Namespace, job.Name = key.Namespace, key.Name
		if err := c.create(ctx, e, job); refusedForGood(err) {
			return ended(task.Unavailable, "Job %s was refused: %v", key, err)
		} else if err != nil {
			return nil, err
		}
	}
	if a.Subject == "" {
		_, err := c.claimSubject(ctx, in, key.Name)
		return nil, err
	}
	switch verdict, message := objects.JobVerdict(job); {
	case verdict == record.Passed:
		return ended(task.Finished, "")
	case verdict != "":
		return ended(task.Failed, "Job %s failed: %s", key, message)
	case e.Now.Before(a.Deadline):
		return nil, nil
	}
	if err := c.Live.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return ended(task.Failed, "Job %s passed the rung's timeout, and was deleted", key)
}
