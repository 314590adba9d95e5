// Package events writes Kubernetes Events in the background. Unlike client-go's recorder it does not
// thin out an object's Events, and it gives way to more urgent writes.
package events

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	backlog = 20_000
	// repeatAfter is shorter than the hour after which the API server drops an Event.
	repeatAfter = 30 * time.Minute
)

// Event is one thing that happened to an object.
type Event struct {
	Object          corev1.ObjectReference
	Reason, Message string
	Warning         bool
}

// Recorder logs each Event at once, and writes it when Run gets to it.
type Recorder struct {
	client client.Client
	log    *zap.Logger
	queue  chan *corev1.Event
	said   *cache.LRUExpireCache
}

// New returns a Recorder.
func New(c client.Client, log *zap.Logger) *Recorder {
	return &Recorder{client: c, log: log, queue: make(chan *corev1.Event, backlog), said: cache.NewLRUExpireCache(backlog)}
}

// About refers to an object.
func About(apiVersion, kind string, object metav1.Object) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}

// Resource is the Event as Kubernetes stores it, dated now.
func (e Event) Resource() *corev1.Event {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(e.Object.Namespace, metav1.NamespaceDefault),
			Name:      fmt.Sprintf("%s.%x", contract.Shorten(e.Object.Name, 200), now.UnixNano()),
		},
		InvolvedObject: e.Object, Reason: e.Reason, Message: text.Line(e.Message, 1024), Type: corev1.EventTypeNormal,
		Source: corev1.EventSource{Component: "gpuward"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	return event
}

// Record never blocks. Events are no source of truth, so one that finds the backlog full is only logged.
func (r *Recorder) Record(e Event) {
	event, level := e.Resource(), zap.InfoLevel
	if e.Warning {
		level = zap.WarnLevel
	}
	r.log.Log(level, event.Message, zap.String("kind", e.Object.Kind), zap.String("name", e.Object.Name), zap.String("reason", e.Reason))
	select {
	case r.queue <- event:
	default:
	}
}

// RecordOnce records a state that is noticed again and again, unless it has just been recorded. It reports whether it did.
func (r *Recorder) RecordOnce(e Event) bool {
	first := r.First(text.Digest(string(e.Object.UID), e.Reason, e.Message), time.Now())
	if first {
		r.Record(e)
	}
	return first
}

// First reports whether something that began at since is recent, and has not been asked about yet.
func (r *Recorder) First(key string, since time.Time) bool {
	if _, said := r.said.Get(key); said || time.Since(since) >= repeatAfter {
		return false
	}
	r.said.Add(key, true, repeatAfter)
	return true
}

// Run writes Events until ctx ends, calling yield before each. It then takes a moment to write those that are left.
func (r *Recorder) Run(ctx context.Context, yield func(context.Context)) {
	writing, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, stop) })
	for writing.Err() == nil && (ctx.Err() == nil || len(r.queue) > 0) {
		select {
		case <-ctx.Done():
		case event := <-r.queue:
			yield(ctx)
			if err := r.client.Create(writing, event); err != nil {
				r.log.Warn("cannot write an Event", zap.String("reason", event.Reason), zap.Error(err))
			}
		}
	}
}
