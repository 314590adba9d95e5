package notify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// Ledger is the ConfigMap with the keys of the open matters that have been told.
	Ledger    = "gpuward-notifications"
	ledgerKey = "told"
	// rest gathers many changes into one look at the fleet.
	rest         = 500 * time.Millisecond
	maxRetry     = time.Minute
	mayWaitIndex = "mayWait"
)

// Notifier sends each pending action once, or again if it is killed between a delivery and its ledger's write.
type Notifier struct {
	Live      client.Client
	Cache     cache.Cache
	Namespace string
	Settings  *settings.Store
	Metrics   *metrics.Metrics
	Log       *zap.Logger
	// Untold gets a value when an incident has ended that is to be told of.
	Untold <-chan struct{}

	// ledger is nil until it has been read, and after a write that failed.
	ledger *corev1.ConfigMap
	// since is when the news that is still to be told began, and due when the next look is needed.
	since, due time.Time
	// retry is the pause after a failure. The receiver gets no other try before retryAt.
	retry    time.Duration
	retryAt  time.Time
	receiver string
	gauged   []string
	// untold is true while there may be such incidents.
	untold bool
}

// Run works until ctx ends. Only the leader runs it; two at once may both send a message.
func (n *Notifier) Run(ctx context.Context) error {
	n.untold = true
	changed := make(chan struct{}, 1)
	if err := n.watch(ctx, changed); err != nil {
		return fmt.Errorf("cannot watch for what to notify of: %w", err)
	}
	for sleep.For(ctx, rest) {
		if err := n.look(ctx); err != nil && ctx.Err() == nil {
			pause := n.backOff(err)
			n.Metrics.Notifications.WithLabelValues(metrics.Failed).Inc()
			n.Log.Warn("cannot notify; trying again", zap.Error(err), zap.Duration("in", pause))
		}
		var timer <-chan time.Time
		if !n.due.IsZero() {
			timer = time.After(time.Until(n.due))
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-n.Untold:
			n.untold = true
		case <-timer:
		}
	}
	return nil
}

// backOff puts the next try off, for at least as long as the receiver has asked.
func (n *Notifier) backOff(failure error) time.Duration {
	n.retry = min(max(2*n.retry, rest), maxRetry)
	pause := n.retry
	if refused, ok := errors.AsType[*refusal](failure); ok {
		pause = max(pause, refused.retryAfter)
	}
	n.retryAt = later(n.retryAt, time.Now().Add(pause))
	n.due = n.retryAt
	return pause
}

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func (n *Notifier) watch(ctx context.Context, changed chan<- struct{}) error {
	poke := func(object any) {
		if node, ok := object.(*corev1.Node); ok && !mayWait(node) {
			return
		}
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	handler := toolscache.ResourceEventHandlerFuncs{AddFunc: poke, DeleteFunc: poke, UpdateFunc: func(before, after any) { poke(before); poke(after) }}
	for _, kind := range []client.Object{&corev1.Node{}, &v1alpha1.GPUPool{}, &corev1.Secret{}} {
		informer, err := n.Cache.GetInformer(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(handler)
		}
		if err != nil {
			return err
		}
	}
	return n.Cache.IndexField(ctx, &corev1.Node{}, mayWaitIndex, func(node client.Object) []string {
		if mayWait(node.(*corev1.Node)) {
			return []string{"true"}
		}
		return nil
	})
}

func (n *Notifier) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var pools v1alpha1.GPUPoolList
	var nodes corev1.NodeList
	var secret corev1.Secret
	if err := errors.Join(
		n.Cache.List(ctx, &pools, client.UnsafeDisableDeepCopy),
		informer.Reader{Cache: n.Cache}.List(ctx, &nodes, client.UnsafeDisableDeepCopy, client.MatchingFields{mayWaitIndex: "true"}),
		client.IgnoreNotFound(n.Cache.Get(ctx, client.ObjectKey{Namespace: n.Namespace, Name: settings.Secret}, &secret)),
	); err != nil {
		return err
	}
	open, to := PendingActions(pools.Items, nodes.Items), n.Settings.Read(secret.Data)
	n.measure(pools.Items, open)
	if to.NotificationURL != n.receiver {
		n.receiver, n.retryAt = to.NotificationURL, time.Time{}
	}
	if to.NotificationURL == "" {
		n.settle()
		return nil
	}
	if err := n.tell(ctx, open, to); err != nil {
		return err
	}
	return n.tellIncidents(ctx, to)
}

func (n *Notifier) tell(ctx context.Context, open []PendingAction, to settings.Values) error {
	if err := n.loadLedger(ctx); err != nil {
		return err
	}
	told, news := n.split(open)
	var ended []PendingAction
	if to.NotifyResolved {
		ended = n.resolved(open)
	}
	if n.since.IsZero() {
		n.since = time.Now()
	}
	n.due = later(n.since.Add(to.NotificationDelay), n.retryAt)
	// What has ended leaves the told keys at once, so that its return is news.
	if err := n.storeLedger(ctx, told, ended); err != nil || (len(news)+len(ended) > 0 && time.Now().Before(n.due)) {
		return err
	}
	if err := n.deliver(ctx, message{kind: kindResolved, matters: ended}, to, told); err != nil {
		return err
	}
	if err := n.deliver(ctx, message{matters: news}, to, open); err != nil {
		return err
	}
	n.settle()
	return nil
}

// deliver sends a message, unless it is empty, and stores what has been told then.
func (n *Notifier) deliver(ctx context.Context, m message, to settings.Values, told []PendingAction) error {
	if len(m.matters) == 0 {
		return nil
	}
	// A retry has the same id, and an action that has come back has another.
	m.id = text.Digest(m.kind, keysOf(m.matters), n.ledger.ResourceVersion)
	if err := n.send(ctx, m, to); err != nil {
		return err
	}
	return n.storeLedger(ctx, told, nil)
}

func (n *Notifier) send(ctx context.Context, m message, to settings.Values) error {
	if err := m.post(ctx, to, n.Namespace); err != nil {
		return err
	}
	n.Metrics.Notifications.WithLabelValues(metrics.Succeeded).Inc()
	n.Log.Info("sent a notification", zap.String("id", m.id), zap.String("summary", m.summary()))
	return nil
}

func (n *Notifier) settle() {
	n.since, n.due, n.retry = time.Time{}, time.Time{}, 0
}

func (n *Notifier) split(open []PendingAction) (told, news []PendingAction) {
	known := map[string]bool{}
	for key := range strings.FieldsSeq(n.ledger.Data[ledgerKey]) {
		known[key] = true
	}
	for _, m := range open {
		if known[m.key] {
			told = append(told, m)
		} else {
			news = append(news, m)
		}
	}
	return told, news
}

func keysOf(matters []PendingAction) string {
	keys := make([]string, len(matters))
	for i, m := range matters {
		keys[i] = m.key
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

func (n *Notifier) loadLedger(ctx context.Context) error {
	if n.ledger != nil {
		return nil
	}
	ledger := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: n.Namespace, Name: Ledger}}
	if err := n.Live.Get(ctx, client.ObjectKeyFromObject(ledger), ledger); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("cannot read ConfigMap %s/%s: %w", n.Namespace, Ledger, err)
	}
	n.ledger = ledger
	return nil
}

func (n *Notifier) storeLedger(ctx context.Context, told, ended []PendingAction) (err error) {
	keys, subjects := keysOf(told), encodeSubjects(slices.Concat(told, ended))
	if keys == n.ledger.Data[ledgerKey] && subjects == n.ledger.Data[subjectsKey] {
		return nil
	}
	n.ledger.Data = map[string]string{ledgerKey: keys, subjectsKey: subjects}
	if n.ledger.ResourceVersion == "" {
		err = n.Live.Create(ctx, n.ledger)
	} else {
		err = n.Live.Update(ctx, n.ledger)
	}
	if err != nil {
		n.ledger = nil
		return fmt.Errorf("cannot write ConfigMap %s/%s: %w", n.Namespace, Ledger, err)
	}
	return nil
}

func (n *Notifier) measure(pools []v1alpha1.GPUPool, open []PendingAction) {
	counts := map[[2]string]int{}
	for _, m := range open {
		counts[[2]string{m.Pool, m.Reason}]++
	}
	var names []string
	for i := range pools {
		names = append(names, pools[i].Name)
		for _, reason := range reasons {
			n.Metrics.Waiting.WithLabelValues(pools[i].Name, reason).Set(float64(counts[[2]string{pools[i].Name, reason}]))
		}
	}
	for _, pool := range n.gauged {
		if !slices.Contains(names, pool) {
			n.Metrics.Waiting.DeletePartialMatch(map[string]string{"pool": pool})
		}
	}
	n.gauged = names
}
