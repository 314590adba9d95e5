package nvcre

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// pollInterval is how soon a hung test, a blocked pod or a failed request is tried again.
const pollInterval = 100 * time.Millisecond

// Verdict is how one test goes on one node. The zero value passes.
type Verdict struct {
	outcome         outcome
	reason, message string
}

type outcome int

const (
	passed outcome = iota
	failed
	skipped
	hung
)

// Pass puts the node in the succeeded list.
func Pass() Verdict { return Verdict{outcome: passed} }

// Fail puts the node in the failed list.
func Fail(reason, message string) Verdict {
	return Verdict{outcome: failed, reason: reason, message: message}
}

// Skip puts the node in neither list.
func Skip() Verdict { return Verdict{outcome: skipped} }

// Hang keeps the test running. The Judge is asked again until it says something else.
func Hang() Verdict { return Verdict{outcome: hung} }

// Judge decides a test. It is called from one goroutine for each Certification, and must not block.
type Judge func(node, variant string) Verdict

// Engine runs each Certification that has no status and did not come from a Writer. It also removes
// the lists of any Certification that is deleted, so that no garbage collector is needed.
type Engine struct {
	writer  *Writer
	judge   Judge
	cancel  context.CancelFunc
	running sync.WaitGroup

	// deleted has a function for each Certification. Only the informer's handler uses it.
	deleted map[types.UID]context.CancelFunc
}

// StartEngine watches all namespaces until the context ends or Stop is called. The CRD must be installed.
func StartEngine(ctx context.Context, config *rest.Config, judge Judge) (*Engine, error) {
	writer, err := NewWriter(config)
	if err != nil {
		return nil, err
	}
	// An informer would wait for a missing CRD in silence.
	if _, err := writer.certifications(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, fmt.Errorf("list Certifications (has InstallCRD run?): %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	e := &Engine{writer: writer, judge: judge, cancel: cancel, deleted: map[types.UID]context.CancelFunc{}}
	informer := dynamicinformer.NewFilteredDynamicInformer(writer.dynamic, Resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { e.follow(ctx, certification(object)) },
		DeleteFunc: func(object any) { e.forget(certification(object)) },
		UpdateFunc: func(before, after any) {
			// After a broken watch, a deletion and a creation arrive as one update.
			if certification(before).GetUID() != certification(after).GetUID() {
				e.forget(certification(before))
				e.follow(ctx, certification(after))
			}
		},
	})
	if err != nil {
		cancel()
		return nil, err
	}
	e.running.Go(func() { informer.RunWithContext(ctx) })
	return e, nil
}

// Stop leaves unfinished Certifications in progress. Once it returns, the Judge is not called again.
func (e *Engine) Stop() {
	e.cancel()
	e.running.Wait()
}

func (e *Engine) follow(ctx context.Context, object *unstructured.Unstructured) {
	exists, deleted := context.WithCancel(ctx)
	e.deleted[object.GetUID()] = deleted
	e.running.Go(func() {
		if object.Object["status"] == nil && object.GetAnnotations()[publishedAnnotation] == "" {
			newRun(e, object).walk(exists)
		}
		<-exists.Done()
		persist(ctx, func() bool { return e.writer.deleteLists(ctx, object.GetNamespace(), object.GetUID()) == nil })
	})
}

func (e *Engine) forget(object *unstructured.Unstructured) {
	if deleted, ok := e.deleted[object.GetUID()]; ok {
		deleted()
		delete(e.deleted, object.GetUID())
	}
}

func certification(object any) *unstructured.Unstructured {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	return object.(*unstructured.Unstructured)
}

// persist repeats a step until it is done or the context ends, and so outlasts an outage of the API server.
func persist(ctx context.Context, done func() bool) {
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		return ctx.Err() != nil || done(), nil
	})
}
