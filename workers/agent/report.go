package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const reports = "nodehealths"

// errTooEarly needs no retry: the Node's arrival and the host's first look each ask for a Publish.
var errTooEarly = errors.New("the agent has not seen both its Node and its host yet")

func (c *cluster) ReportChanged() { c.reportStale.send() }

func (c *cluster) keepPublished(ctx context.Context) {
	fresh := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Cap: 5 * time.Second, Steps: math.MaxInt}
	var again <-chan time.Time
	for backoff := fresh; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.reportStale:
		case <-again:
		}
		if _, err := c.Publish(ctx); err == nil || errors.Is(err, errTooEarly) || ctx.Err() != nil {
			again, backoff = nil, fresh
		} else {
			c.log.Warn("cannot publish the report; trying again", zap.Error(err), zap.Duration("in", backoff.Duration))
			again = time.After(backoff.Step())
		}
	}
}

// Publish takes the report while it holds the lock, so that an older one never overwrites a newer.
func (c *cluster) Publish(ctx context.Context) (v1alpha1.NodeHealthStatus, error) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	status, looked := c.host.Report()
	node := c.node.Load()
	if !looked || node == nil {
		return status, errTooEarly
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, raced, func() error { return c.store(ctx, status, owner) }); err != nil {
		return status, fmt.Errorf("cannot write NodeHealth %s: %w", c.name, err)
	}
	return status, nil
}

func (c *cluster) store(ctx context.Context, status v1alpha1.NodeHealthStatus, owner metav1.OwnerReference) error {
	live, write := &v1alpha1.NodeHealth{}, c.group.Put().Name(c.name)
	err := c.group.Get().Resource(reports).Name(c.name).Timeout(requestTimeout).Do(ctx).Into(live)
	if apierrors.IsNotFound(err) {
		live.Name, write = c.name, c.group.Post()
	} else if err != nil {
		return err
	}
	wanted := live.DeepCopy()
	wanted.Status, wanted.OwnerReferences = status, []metav1.OwnerReference{owner}
	if !equality.Semantic.DeepEqual(live, wanted) {
		if err := write.Resource(reports).Body(wanted).Timeout(requestTimeout).Do(ctx).Into(live); err != nil {
			return err
		}
		c.writes.Inc()
	}
	c.published.Store(&live.ResourceVersion)
	return nil
}
